"""The HTTP faces of `operations`."""
