"""Messages from files, and fields from arguments."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from orchestrator.model.messages import JSON, XML, Message
from orchestrator.model.problems import Refusal

MESSAGE_FILE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)


def message_from(path: Path, queue: str = "", message_id: str | None = None) -> Message:
    with click.open_file(path, "rb") as file:
        body = file.read()
    is_json = path.suffix.lower() == ".json" or body.lstrip().startswith(b"{")
    return Message(queue, body, JSON if is_json else XML, message_id)


def fields_from(assignments: Sequence[str]) -> dict[str, Any]:
    from orchestrator.actions.paths import fields_from_paths

    for assignment in assignments:
        if "=" not in assignment or assignment.encode(errors="replace").decode() != assignment:
            raise click.UsageError(f"{assignment!r} is not FIELD=VALUE, as in StartDate=2027-01-31")
    try:
        return fields_from_paths([each.partition("=")[::2] for each in assignments])
    except Refusal as refusal:
        raise click.UsageError(str(refusal)) from None
