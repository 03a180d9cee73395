"""The templates, and the few words and signs that they share. Every value is escaped."""

import json
import secrets
from collections.abc import Sequence
from datetime import datetime
from functools import partial
from itertools import chain, repeat
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

from jinja2 import Environment, FileSystemLoader, StrictUndefined, pass_context
from markupsafe import Markup, escape

from orchestrator.features import FEATURES
from orchestrator.model.lengths import length_in_words
from orchestrator.model.problems import counted
from orchestrator.web.console import charts
from orchestrator.web.console.visits import Visit
from orchestrator.web.console.wording import for_the_console, with_local_firings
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
        "held": "hold paused waiting deferred brought_forward",
        "past": "skipped undone",
        "off": "cancelled disabled stopped",
    }.items()
    for word in words.split()
}


def _tone(state: str) -> str:
    return _TONES[state.lower().replace(" ", "_")]


def _with_headings(row: str, headings: Sequence[str]) -> Markup:
    """Gives each cell of a rendered row its column's heading, which a narrow screen shows beside it."""
    before, *cells = str(row).split("<td")
    plain = ("" if isinstance(each, Markup) else escape(each) for each in chain(headings, repeat("")))
    return Markup(
        before + "".join(f'<td data-label="{heading}"{cell}' for heading, cell in zip(plain, cells, strict=False))
    )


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
    "in_words": length_in_words,
    "said": pass_context(lambda page, text: with_local_firings(for_the_console(text), page["visit"].zone)),
    "with_headings": _with_headings,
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
        return moment.astimezone(zone).strftime(f"{layout} %Z") if moment else ""

    shared = {"visit": visit, "at": at, "now": visit.store.clock.now(), "form_token": form_token(visit.request)}
    return _TEMPLATES.get_template(f"{template}.html").render(**shared, **values)
