"""Writes the command line's reference page from the commands: `make generated`."""

import inspect
import re
from collections.abc import Iterator
from pathlib import Path

import click

from orchestrator.cli import main

PAGE = "docs/cli.md"

_SHARED = ("config", "db", "broker")

_HEAD = """\
# Command reference

Every command of `orchestrator`. [Operating](operating.md) groups them by task, and has their JSON keys and exit
statuses. `make generated` writes this page from the commands in the source.

`--help` works after any command, and `orchestrator --version` prints the release. Every command but `demo` also takes
these after its name:
"""


def as_markdown() -> str:
    root = click.Context(main, info_name="orchestrator")
    commands = list(_commands_under(root))
    index = [f"[`{name}`](#{name})" for name in main.list_commands(root)]
    shared = [option for option in main.commands["check"].params if option.name in _SHARED]
    parts = [_HEAD.rstrip(), _table(shared, root), "The commands are " + ",\n".join(index) + "."]
    for context in commands:
        parts += _section(context)
    return "\n\n".join(filter(None, parts)) + "\n"


def _commands_under(parent: click.Context) -> Iterator[click.Context]:
    if isinstance(parent.command, click.Group):
        for name, command in sorted(parent.command.commands.items()):
            context = click.Context(command, parent, name)
            yield context
            yield from _commands_under(context)


def _section(context: click.Context) -> list[str]:
    command = context.command
    words = context.command_path.split()
    usage = " ".join([*words, *command.collect_usage_pieces(context)])
    has_shared = set(_SHARED) <= {option.name for option in command.params}
    own = [option for option in command.params if not (has_shared and option.name in _SHARED)]
    return [
        f"{'#' * len(words)} {' '.join(words[1:])}",
        f"`{usage}`",
        _escaped(inspect.cleandoc(command.help or "")),
        _table(own, context),
    ]


def _table(parameters: list[click.Parameter], context: click.Context) -> str:
    rows = []
    for option in parameters:
        if isinstance(option, click.Option) and (record := option.get_help_record(context)):
            cells = f"`{record[0]}`", _escaped(" ".join(record[1].split()))
            rows.append("| " + " | ".join(cell.replace("|", r"\|") for cell in cells) + " |")
    return "\n".join(["| Option | Meaning |", "|---|---|", *rows]) if rows else ""


def _escaped(text: str) -> str:
    """Escapes < and * outside code spans, because Markdown would hide an <Element> or a ***."""
    return re.sub(r"(`[^`]*`)|[<*]", lambda found: found[1] or "\\" + found[0], text)


if __name__ == "__main__":
    Path(PAGE).write_text(as_markdown(), encoding="utf-8")
