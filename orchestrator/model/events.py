"""Something that happened in a transaction, to be logged once it is committed."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, slots=True)
class Event:
    name: str
    level: int
    values: Mapping[str, object]
