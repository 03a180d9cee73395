"""Checks that a column's `format` reads a whole value. strptime silently makes up what a format lacks."""

import re
from functools import lru_cache

_SHORTHANDS = {"F": "%Y-%m-%d", "T": "%H:%M:%S", "R": "%H:%M", "D": "%m/%d/%y", "e": "%d"}
OF_DAY, OF_TIME = frozenset("YyGmbBdjUWV"), frozenset("HIMS")


@lru_cache(maxsize=256)
def for_strptime(layout: str) -> str:
    """Rewrites a format without strftime's shorthands and flags, which strptime lacks."""
    return re.sub(r"%[-_]?(.)", lambda found: _SHORTHANDS.get(found[1], f"%{found[1]}"), layout)


def directives_in(layout: str) -> list[str]:
    return [each for each in re.findall("%(.)", for_strptime(layout)) if each != "%"]


def flaw_in(layout: str) -> str | None:
    found = set(listed := directives_in(layout))
    if len(found) < len(listed):
        return "has a part twice"
    for given, needed, name in (
        (OF_DAY, "YyG", "year"),
        ("d", "mbB", "month, which is %m"),
        ("UWV", "aAuw", "day of the week"),
        ("M", "HI", "hour"),
        ("I", "p", "%p for AM or PM"),
        ("p", "I", "%I, which is the hour that goes with %p"),
    ):
        if found & set(given) and not found & set(needed):
            return f"has no {name}"
    return None
