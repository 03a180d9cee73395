"""What a person can see of a batch, and do to it."""
