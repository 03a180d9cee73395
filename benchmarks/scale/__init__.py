"""Every feature through every face, at one size and at ten times that size."""
