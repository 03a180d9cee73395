"""Something that happened in a transaction, to be logged once it is committed."""

from collections.abc import Mapping

from orchestrator.model.values import Value


class Event(Value, frozen=True):
    name: str
    level: int
    values: Mapping[str, object]
