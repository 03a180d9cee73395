"""Timers: their plans, their firings, and what a person can do to them."""
