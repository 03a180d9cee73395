"""The loops of a node, and their I/O. What they decide is in `rules`."""
