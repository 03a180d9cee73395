"""The two classes that a Python flow works with."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from orchestrator.model.lists import as_list


class Request:
    """Asks for a run of an orchestration. Keyword arguments, or a mapping, give its fields.

    Requests with the same `message_id` and the same fields start one run, however often they are yielded.
    """

    def __init__(
        self, identifier: str, fields: Mapping[str, Any] | None = None, /, message_id: str | None = None, **named: Any
    ) -> None:
        self.identifier = identifier
        self.fields = {**(fields or {}), **named}
        self.message_id = message_id

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Request) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"Request({self.identifier!r}, {self.fields!r}, message_id={self.message_id!r})"


class Log:
    """Lines that are kept with the run: `log.info("loaded", rows=12)`."""

    def __init__(self, keep: Callable[[str], None] = print) -> None:
        self._keep = keep

    def debug(self, event: object, /, *arguments: object, **values: object) -> None:
        self._write("debug", event, arguments, values)

    def info(self, event: object, /, *arguments: object, **values: object) -> None:
        self._write("info", event, arguments, values)

    def warning(self, event: object, /, *arguments: object, **values: object) -> None:
        self._write("warning", event, arguments, values)

    def error(self, event: object, /, *arguments: object, **values: object) -> None:
        self._write("error", event, arguments, values)

    def _write(self, level: str, event: object, arguments: tuple[object, ...], values: dict[str, object]) -> None:
        text = str(event) % arguments if arguments else str(event)
        self._keep(" ".join([f"{level}:", text, *(f"{name}={value}" for name, value in values.items())]))


@dataclass(frozen=True)
class Context:
    identifier: str
    run_id: int
    due_at: datetime
    """When the run was due, in the orchestration's time zone, so that `due_at.date()` is the operator's day."""
    parameters: Mapping[str, Any]
    fields: Mapping[str, Any]
    log: Log

    def list(self, name: str) -> list[Any]:
        """Returns a field as a list, whether the Request has it once, several times or not at all.

        A path such as `Order/Line` reads a field within others.
        """
        found: list[Any] = [self.fields]
        for step in name.split("/"):
            values = [each.get(step) for each in found if isinstance(each, Mapping)]
            found = [each for value in values if value is not None for each in as_list(value)]
        return found
