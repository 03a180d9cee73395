"""Seeing and steering batch schedules."""
