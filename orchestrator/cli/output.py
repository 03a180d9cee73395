"""Tables for people, and JSON for scripts."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import is_dataclass
from datetime import date, datetime, tzinfo
from typing import Any

import click

_COLOURS = {
    "succeeded": "green",
    "failed": "red",
    "unknown": "magenta",
    "queued": "yellow",
    "sending": "cyan",
    "running": "cyan",
    "completed": "green",
    "error": "red",
    "system held": "magenta",
    "hold": "yellow",
    "waiting": "yellow",
    "undo failed": "red",
}
_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def print_json(value: object, zone: tzinfo | None = None) -> None:
    def plain(other: Any) -> Any:
        if isinstance(other, datetime):
            return (other.astimezone(zone) if zone else other).isoformat()
        if isinstance(other, date):
            return other.isoformat()
        if is_dataclass(other):
            return vars(other)
        raise TypeError(type(other))

    sys.stdout.write(json.dumps(value, default=plain) + "\n")


def harmless(text: str) -> str:
    """Escapes control characters, so that text from a message or a reply cannot control the terminal."""
    return _CONTROLS.sub(lambda match: repr(match[0])[1:-1], text.replace("\r\n", "\n"))


def local(moment: datetime | None, zone: tzinfo | None) -> str:
    return f"{moment.astimezone(zone):%Y-%m-%d %H:%M:%S %Z}" if moment else ""


def in_own_zone(moment: datetime | None) -> str:
    return local(moment, moment.tzinfo) if moment else "never"


def print_further_tables(*tables: tuple[Sequence[str], Sequence[Sequence[object]]]) -> None:
    """Prints the tables that have rows, each after a blank line."""
    for head, rows in tables:
        if rows:
            click.echo()
            print_table(head, rows)


def print_table(head: Sequence[str], rows: Iterable[Sequence[object]], if_empty: str = "") -> None:
    """Prints each row whole on one line, so that it can be searched. Only on a terminal is the last column wrapped."""
    from rich.cells import cell_len

    lines = [[" ".join(harmless("" if cell is None else str(cell)).split()) for cell in row] for row in rows]
    if not lines:
        if if_empty:
            click.echo(if_empty, err=True)
        return
    widths = [max(cell_len(line[column]) for line in [head, *lines]) + 2 for column in range(len(head) - 1)]
    room = _terminal_width() - sum(widths)
    for line in [[name.upper() for name in head], *lines]:
        cells = [_coloured(cell) + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=False)]
        last = _folded(line[-1], room) if room >= 30 else [line[-1]]
        click.echo(("".join(cells) + ("\n" + " " * sum(widths)).join(last)).rstrip())


def print_rows(
    found: Iterable[object], columns: Mapping[str, str], zone: tzinfo | None, as_json: bool, if_empty: str = ""
) -> None:
    """Prints objects as JSON or as a table. `columns` maps each heading to an attribute's name."""
    if as_json:
        for each in found:
            print_json(each, zone)
        return
    rows = ([getattr(each, name) for name in columns.values()] for each in found)
    shown = ([local(cell, zone) if isinstance(cell, datetime) else cell for cell in row] for row in rows)
    print_table(list(columns), shown, if_empty)


def report(as_json: bool, values: Mapping[str, object], text: str) -> None:
    if as_json:
        print_json(values)
    else:
        click.echo(harmless(text))


def _terminal_width() -> int:
    import shutil

    return shutil.get_terminal_size().columns if sys.stdout.isatty() else 0


def _folded(text: str, width: int) -> list[str]:
    import textwrap

    return textwrap.wrap(text, width, break_on_hyphens=False)


def _coloured(cell: str) -> str:
    return click.style(cell, fg=_COLOURS[cell.lower()]) if cell.lower() in _COLOURS else cell


def print_facts(facts: dict[str, object], indent: str = "") -> None:
    shown = {name: harmless(str(value)) for name, value in facts.items() if value not in (None, "")}
    width = max(map(len, shown), default=0) + 2
    for name, value in shown.items():
        click.echo(indent + name.ljust(width) + _coloured(value.replace("\n", "\n" + indent + " " * width)))
