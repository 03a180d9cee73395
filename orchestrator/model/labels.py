"""What tells the runs of one orchestration apart in a list."""

import re
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from typing import Any

from orchestrator.model.fields import named_values

_PLACEHOLDER = re.compile(r"\{([^{}]*)\}")
_LONGEST, _LONGEST_VALUE, _MOST_VALUES = 200, 60, 3


def checked_label(text: str) -> str:
    if any(brace in _PLACEHOLDER.sub("", text) for brace in "{}") or not all(
        map(str.strip, _PLACEHOLDER.findall(text))
    ):
        raise ValueError("has a brace without its partner or without a name; write a field as in Order {Order}")
    return " ".join(text.split())


def label_of(template: str | None, fields: Mapping[str, Any], more: Mapping[str, Any]) -> str | None:
    """Fills in the template from the fields, or else from `more`. If that gives nothing, it names the first fields."""
    if template:
        values = {name: _lookup(name, fields) or _lookup(name, more) for name in _PLACEHOLDER.findall(template)}
        if any(values.values()) or not values:
            return _cut(_PLACEHOLDER.sub(lambda match: values[match[1]] or "?", template), _LONGEST)
    first = islice(((path, text) for path, text in named_values(fields) if text.strip()), _MOST_VALUES)
    return ", ".join(f"{_cut(path[-1], _LONGEST_VALUE)}={_cut(text, _LONGEST_VALUE)}" for path, text in first) or None


def fields_meant_by(text: str, templates: Iterable[str]) -> Iterator[list[tuple[str, str]]]:
    """Yields each way of reading the text as a label, or as the start of one."""
    pairs = [each.partition("=") for each in text.split(", ")]
    if all(name.strip() and equals for name, equals, _ in pairs):
        yield [(name.strip(), value) for name, _, value in pairs[:_MOST_VALUES]]
    for template in templates:
        lead, *parts = _PLACEHOLDER.split(template)
        if parts and text.lower().startswith(lead.lower()) and (lead or parts[1] in text):
            found, rest = [], text[len(lead) :]
            for name, between in zip(parts[::2], parts[1::2], strict=True):
                value, _, rest = rest.partition(between) if between else (rest, "", "")
                found += [(name.strip(), value)] if value not in ("", "?") else []
            if found:
                yield found[:_MOST_VALUES]


def _lookup(name: str, values: Mapping[str, Any]) -> str:
    wanted = tuple(part.strip() for part in name.split("/"))
    found = (text for path, text in named_values(values.get(wanted[0]), wanted[:1]) if path == wanted)
    return ", ".join(_cut(text, _LONGEST_VALUE) for text in islice(found, _MOST_VALUES))


def _cut(text: str, most: int) -> str:
    """It keeps both ends, since long values often differ only at one."""
    return text if len(text) <= most else f"{text[: most // 2]}…{text[1 - most // 2 :]}"
