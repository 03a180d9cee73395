"""What is wrong, where, and the way out."""

import os
from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from itertools import chain, islice

_ALIKE = 60
_SHORT_LIST, _MOST_COMPARED = 100, 1_000_000


class Refusal(Exception):
    """Something that cannot be done. Its text is written for the person who asked."""

    exit_status = 1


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
        self.is_stored = is_stored
        self._found: set[Problem] = set()
        self.errors = 0
        self.hints = Hints()

    def error(self, at: Position, text: str) -> None:
        self._found.add(Problem(at, text))
        self.errors += 1

    def error_unless_stored(self, at: Position, text: str) -> None:
        """Is for what an earlier release accepted: its stored revisions must still compile, or their jobs are lost."""
        (self.warn if self.is_stored else self.error)(at, text)

    def warn(self, at: Position, text: str) -> None:
        self._found.add(Problem(at, text, is_error=False))

    def hint(self, name: str, *known: Collection[str]) -> str:
        return self.hints.hint(name, *known)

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


class KnownNames:
    """Names that are prepared once, to be searched many times."""

    def __init__(self, names: Iterable[str]) -> None:
        self._names = sorted(names)
        self._folded = [each.casefold() for each in self._names]

    def nearest(self, name: str, at_least: int = _ALIKE) -> str | None:
        """`at_least` is how alike the two have to be, out of 100."""
        from rapidfuzz import fuzz, process

        close = process.extractOne(name[:100].casefold(), self._folded, scorer=fuzz.ratio, score_cutoff=at_least)
        return self._names[close[2]] if close else None


class Hints:
    """Gives the hints of one report, which may have thousands of wrong names.

    Each search reads every known name, so long lists are searched only up to a total. Short ones always are.
    """

    def __init__(self) -> None:
        self._compared = 0

    def nearest(self, name: str, *known: Collection[str], at_least: int = _ALIKE) -> str | None:
        if (count := sum(map(len, known))) > _SHORT_LIST:
            if self._compared >= _MOST_COMPARED:
                return None
            self._compared += count
        return KnownNames(chain(*known)).nearest(name, at_least)

    def did_you_mean(self, name: str, *known: Collection[str]) -> str:
        close = self.nearest(name, *known)
        return f'; did you mean "{close}"?' if close else ""

    def hint(self, name: str, *known: Collection[str]) -> str:
        """The end of a sentence about an unknown name: the nearest known one, or else the first few."""
        if question := self.did_you_mean(name, *known):
            return question
        if not (names := list(islice(chain(*known), 13))):
            return ""
        return f"; known: {', '.join(names[:12])}{', ...' if len(names) > 12 else ''}"


def nearest(name: str, known: Iterable[str]) -> str | None:
    return KnownNames(known).nearest(name)


def hint(name: str, known: Iterable[str]) -> str:
    """For one wrong name, or a fixed list of known ones. Where both can be many, keep a `Hints`."""
    return Hints().hint(name, list(known))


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
