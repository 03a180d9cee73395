"""One process of the daemon: its loops and their I/O."""
