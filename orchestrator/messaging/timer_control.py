"""Reads the eight fields of a TimeoutRequest that sets or cancels a timer."""

import re
from collections.abc import Callable
from datetime import date, time
from typing import TypeVar

from orchestrator.model.fields import Fields
from orchestrator.model.messages import TimerControl
from orchestrator.model.problems import Refusal, quoted

T = TypeVar("T")

_OWN = ("Action", "StartDate", "StartTime", "Interval", "Count", "IgnoreMissed", "AllowOverwrite")
_CENTURY = 36_525 * 86_400


def read_control(identifier: str, fields: Fields) -> TimerControl:
    def take(name: str, parse: Callable[[str], T], wanted: str, default: str = "") -> T:
        text = fields.get(name) or default
        try:
            return parse(text.strip().upper())
        except (ValueError, LookupError, AttributeError):
            raise Refusal(f"the TimeoutRequest has {quoted(str(text))} as its {name}; it must be {wanted}") from None

    for name in fields:
        if meant := next((own for own in _OWN if name != own and name.replace("_", "").lower() == own.lower()), None):
            raise Refusal(f"the TimeoutRequest has <{name}>, which would be passed on as a field; write <{meant}>")
    if take("Action", {"SET": False, "CANCEL": True}.__getitem__, "SET or CANCEL"):
        return TimerControl(identifier, is_cancel=True)
    truth = {"TRUE": True, "1": True, "FALSE": False, "0": False}.__getitem__
    control = TimerControl(
        identifier,
        False,
        take("StartDate", _date, "TODAY or yyyy-mm-dd", "TODAY"),
        take("StartTime", _time, "NOW or a local hh:mm:ss", "NOW"),
        take("Interval", lambda text: range(_CENTURY).index(int(text)), "a whole number of seconds", "0"),
        take("Count", _count, "a number of firings from 1 up, or -1 for no end", "1"),
        take("IgnoreMissed", truth, "TRUE or FALSE", "TRUE"),
        take("AllowOverwrite", truth, "TRUE or FALSE", "TRUE"),
        {name: value for name, value in fields.items() if name not in _OWN and not name.startswith("@")},
    )
    if control.count != 1 and not control.interval:
        raise Refusal(f"the TimeoutRequest has the Count {control.count} but no Interval between the firings; add one")
    return control


def _date(text: str) -> date | None:
    if text == "TODAY":
        return None
    if not re.fullmatch(r"(19[7-9]\d|2\d{3})-\d\d-\d\d", text):
        raise ValueError
    return date.fromisoformat(text)


def _time(text: str) -> time | None:
    if text == "NOW":
        return None
    if not (match := re.fullmatch(r"(\d\d?):(\d\d)(?::(\d\d)(?:\.\d+)?)?", text)):
        raise ValueError
    return time(int(match[1]), int(match[2]), int(match[3] or 0))


def _count(text: str) -> int:
    if not (int(text) == -1 or 0 < int(text) < 2**31):
        raise ValueError
    return int(text)
