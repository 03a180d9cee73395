"""The state of the whole system, across all features."""
