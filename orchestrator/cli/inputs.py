"""Messages from files, and fields from arguments."""

import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import click

from orchestrator.model.messages import JSON, LARGEST_CARRIED, Message, apparent_type
from orchestrator.model.problems import Refusal

MESSAGE_FILE = click.Path(exists=True, dir_okay=False, allow_dash=True, path_type=Path)


def message_from(path: Path, queue: str = "", message_id: str | None = None) -> Message:
    with click.open_file(path, "rb") as file:
        body = file.read(LARGEST_CARRIED + 1)
    if len(body) > LARGEST_CARRIED:
        raise Refusal(f"nothing was done: {path} is past {LARGEST_CARRIED >> 20} MiB, which no message may be")
    return Message(queue, body, JSON if path.suffix.lower() == ".json" else apparent_type(body), message_id)


def secret_from_stdin() -> str:
    return sys.stdin.buffer.read(1 << 20).decode("utf-8-sig", "surrogateescape").rstrip("\r\n")


def pairs_from(assignments: Sequence[str]) -> list[tuple[str, str]]:
    for assignment in assignments:
        if "=" not in assignment or assignment.encode(errors="replace").decode() != assignment:
            raise click.UsageError(f"{assignment!r} is not FIELD=VALUE, as in StartDate=2027-01-31")
    return [each.partition("=")[::2] for each in assignments]


def fields_from(assignments: Sequence[str]) -> dict[str, Any]:
    from orchestrator.actions.paths import fields_from_paths

    try:
        return fields_from_paths(pairs_from(assignments))
    except Refusal as refusal:
        raise click.UsageError(str(refusal)) from None


def typed_fields_from(assignments: Sequence[str], document: str | None) -> dict[str, Any]:
    """`FIELD=VALUE` gives text. Numbers and lists come as one JSON object."""
    from orchestrator.messaging.formats import json_fields

    return (json_fields(document.encode(errors="replace")) if document else {}) | fields_from(assignments)
