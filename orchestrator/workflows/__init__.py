"""The dependency engine, and the workflows and user exits that run on it."""
