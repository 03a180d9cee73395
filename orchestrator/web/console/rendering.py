"""The templates, and the few words and signs that they share. Every value is escaped."""

import json
import secrets
from datetime import datetime, timedelta
from functools import partial
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from orchestrator.features import FEATURES
from orchestrator.model.problems import counted
from orchestrator.web.console import charts
from orchestrator.web.console.visits import Visit
from orchestrator.web.sessions import form_token

# Each tone has a sign of its own, so that no state is told by its colour alone.
_SIGNS = {"good": "✓", "bad": "✕", "doubt": "?", "busy": "▶", "waiting": "○", "held": "‖", "past": "↷", "off": "⊘"}
_TONES = {
    word: tone
    for tone, words in {
        "good": "succeeded completed done",
        "bad": "failed error undo_failed",
        "doubt": "unknown system_held",
        "busy": "sending running committing written undoing",
        "waiting": "queued pending loaded",
        "held": "hold paused waiting",
        "past": "skipped undone",
        "off": "cancelled disabled stopped",
    }.items()
    for word in words.split()
}
_UNITS = ((86_400, "d"), (3600, "h"), (60, "min"), (1, "s"))


def _tone(state: str) -> str:
    return _TONES[state.lower().replace(" ", "_")]


def _length(span: timedelta | int) -> str:
    seconds = span.total_seconds() if isinstance(span, timedelta) else span
    if seconds < 10:
        return f"{round(seconds, 3):.2g} s"
    parts: list[str] = []
    for size, unit in _UNITS:
        if seconds >= size or parts:
            count, seconds = divmod(seconds, size)
            parts.append(f"{count:.0f} {unit}")
    return " ".join(part for part in parts[:2] if not part.startswith("0 "))


def address(*parts: object, **query: object) -> str:
    path = "/" + "/".join(quote(str(part), safe="") for part in parts)
    given = {name: value for name, value in query.items() if value not in (None, "", [])}
    return f"{path}?{urlencode(given, doseq=True)}" if given else path


_TEMPLATES = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: "" if value is None else value,
)
_TEMPLATES.filters |= {
    "tone": _tone,
    "sign": lambda state: _SIGNS[_tone(state)],
    "in_words": _length,
    "number": "{:,}".format,
}
_TEMPLATES.filters["as_json"] = partial(json.dumps, indent=2, ensure_ascii=False)
_TEMPLATES.globals |= {
    "address": address,
    "features": FEATURES,
    "counted": counted,
    "charts": charts,
    "new_key": lambda: secrets.token_hex(12),
}


def render(visit: Visit, template: str, **values: Any) -> str:
    zone = visit.zone

    def at(moment: datetime | None, layout: str = "%Y-%m-%d %H:%M:%S") -> str:
        return moment.astimezone(zone).strftime(layout) if moment else ""

    shared = {"visit": visit, "at": at, "now": visit.store.clock.now(), "form_token": form_token(visit.request)}
    return _TEMPLATES.get_template(f"{template}.html").render(**shared, **values)
