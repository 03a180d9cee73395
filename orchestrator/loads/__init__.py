"""Sliced loads: each slice is a run, and the rows that record the slices prove what is loaded."""
