"""Messages from files, and fields from arguments."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from orchestrator.model.messages import JSON, XML, Message

MESSAGE_FILE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)


def message_from(path: Path, queue: str = "", message_id: str | None = None) -> Message:
    with click.open_file(path, "rb") as file:
        body = file.read()
    is_json = path.suffix.lower() == ".json" or body.lstrip().startswith(b"{")
    return Message(queue, body, JSON if is_json else XML, message_id)


def fields_from(assignments: Sequence[str]) -> dict[str, Any]:
    """`a/b=1` nests, and a name that is given twice makes a list."""
    from orchestrator.actions import paths

    values: dict[paths.Path, list[str]] = {}
    for assignment in assignments:
        name, equals, value = assignment.partition("=")
        try:
            value.encode()
            path = paths.parse_path(name)
            if not equals or not path or isinstance(path[0], int):
                raise ValueError
        except ValueError:
            raise click.UsageError(f"{assignment!r} is not FIELD=VALUE, as in StartDate=2027-01-31") from None
        values.setdefault(path, []).append(value)
    for number, text in paths.clashes(list(values)):
        raise click.UsageError(f'the field "{paths.show_path(list(values)[number])}" {text}')
    fields: dict[str, Any] = paths.nest((path, given if given[1:] else given[0]) for path, given in values.items())
    return fields
