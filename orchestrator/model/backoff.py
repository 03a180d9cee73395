"""Exponential back-off."""


def backoff(tries: int, first: float, longest: float, factor: float = 2) -> float:
    """The wait after this many tries, counted from 1."""
    return float(min(first * factor ** min(max(tries, 1) - 1, 40), longest))
