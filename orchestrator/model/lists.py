"""XML cannot tell one value from a list of one, so whatever reads a list takes both."""

from typing import Any


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]
