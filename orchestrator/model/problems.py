"""What is wrong, where, and the way out."""

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace


class Refusal(Exception):
    """Something that cannot be done. Its text is written for the person who asked."""


class NotFound(Refusal):
    """What was named does not exist."""


@dataclass(frozen=True, slots=True, order=True)
class Position:
    file: str
    line: int

    @property
    def short_file(self) -> str:
        relative = os.path.relpath(self.file)
        return os.path.normpath(self.file) if relative.startswith("..") else relative

    def __str__(self) -> str:
        return f"{self.short_file}:{self.line}"


@dataclass(frozen=True, slots=True, order=True)
class Problem:
    at: Position
    text: str
    is_error: bool = True

    def __str__(self) -> str:
        return f"{self.at}: {'' if self.is_error else 'warning: '}{self.text}"


class Problems:
    """Gathers every problem of a configuration, so that one look shows them all."""

    def __init__(self, *, is_stored: bool = False) -> None:
        self._is_stored = is_stored
        self._found: set[Problem] = set()
        self.errors = 0

    def error(self, at: Position, text: str) -> None:
        self._found.add(Problem(at, text))
        self.errors += 1

    def error_unless_stored(self, at: Position, text: str) -> None:
        """Is for what an earlier release accepted: its stored revisions must still compile, or their jobs are lost."""
        (self.warn if self._is_stored else self.error)(at, text)

    def warn(self, at: Position, text: str) -> None:
        self._found.add(Problem(at, text, is_error=False))

    @contextmanager
    def collecting(self) -> Iterator[set[Problem]]:
        """What is reported meanwhile goes to the yielded set, for the caller to add."""
        kept, self._found = self._found, set()
        try:
            yield self._found
        finally:
            self._found = kept

    def add_shifted(self, problems: Iterable[Problem], lines: int) -> None:
        self._found.update(replace(each, at=Position(each.at.file, each.at.line + lines)) for each in problems)

    def __iter__(self) -> Iterator[Problem]:
        return iter(sorted(self._found))


def nearest(name: str, known: Iterable[str], at_least: int = 60) -> str | None:
    """`at_least` is how alike the two have to be, out of 100."""
    from rapidfuzz import fuzz, process

    close = process.extractOne(
        name[:100], sorted(known), scorer=fuzz.ratio, processor=str.casefold, score_cutoff=at_least
    )
    return close[0] if close else None


def hint(name: str, known: Iterable[str]) -> str:
    """The end of a sentence about an unknown name: the nearest known one, or else the first few."""
    names = list(known)
    if close := nearest(name, names):
        return f'; did you mean "{close}"?'
    if not names:
        return ""
    return f"; known: {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}"


def quoted(text: str) -> str:
    """Someone's text, cut to fit on one line of a message."""
    shown = "".join(each if each.isprintable() else repr(each)[1:-1] for each in text[:120])
    return f'"{shown}{"..." if len(text) > 120 else ""}"'


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


@dataclass(frozen=True)
class Concern:
    """Something that needs a person."""

    subject: str
    reason: str
