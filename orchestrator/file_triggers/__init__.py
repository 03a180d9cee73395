"""`<on_file>`: a file that arrives starts a run."""
