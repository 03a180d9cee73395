"""Splits many values into portions, so that each statement or commit stays small."""

from collections.abc import Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def in_portions(values: Iterable[T], size: int) -> Iterator[list[T]]:
    """Reads all the values at once, so the caller may change their source meanwhile."""
    listed = list(values)
    return (listed[start : start + size] for start in range(0, len(listed), size))
