"""Time arithmetic. Nothing here reads a clock: the instant is always an argument."""
