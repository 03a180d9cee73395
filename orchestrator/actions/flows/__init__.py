"""Python flows, and the worker processes that run them."""
