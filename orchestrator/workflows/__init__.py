"""The dependency engine, and the user exits that run on it."""
