"""Python flows."""
