"""Sliced loads: each slice is a run, and the rows that record them prove what is loaded."""
