"""First steps: the starter files, and the example against a simulated job server."""
