"""`<concurrency>` of an orchestration."""

from dataclasses import dataclass
from functools import cached_property

from orchestrator.actions.paths import Path, parse_path, show_path
from orchestrator.config.elements import Element, attribute, text
from orchestrator.config.values import ValueKind, whole_number


def _field(written: str) -> str:
    if not (path := parse_path(written)):
        raise ValueError("names no field; write one, such as Customer")
    return show_path(path)


@dataclass(frozen=True, kw_only=True)
class Concurrency(Element):
    """How many runs of an orchestration may be unfinished at once. See [Limits](limits.md)."""

    most: int = text(whole_number(1, 1_000_000), "")
    field: str | None = attribute(
        ValueKind("field", _field),
        "The limit then applies to each value of this field, whose runs begin in the order of their arrival.",
        None,
        "per",
    )

    @cached_property
    def per(self) -> Path | None:
        return parse_path(self.field) if self.field else None
