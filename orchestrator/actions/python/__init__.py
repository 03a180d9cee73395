"""`<flow>`, `<before>` and `<after>`: Python functions that a worker process runs."""
