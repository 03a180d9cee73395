"""Builds each part of a configuration once, and carries it into the next revision while what it read is unchanged."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any, TypeVar

from orchestrator.config.sources import Question, Sources

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class _Entry:
    value: Any
    read: tuple[tuple[Question, bytes], ...]
    """What it asked, with the digest of each answer."""
    used: tuple[Hashable, ...]


class Memo:
    def __init__(self, sources: Sources, previous: "Memo | None" = None) -> None:
        self._sources = sources
        self._earlier = previous._entries if previous else {}
        self._entries: dict[Hashable, _Entry] = {}
        self._using: list[list[Hashable]] = []

    def get(self, key: Hashable, build: Callable[[], T]) -> T:
        entry = self._entries.get(key) or self._carried_over(key) or self._built(key, build)
        if self._using:
            self._using[-1].append(key)
        value: T = entry.value
        return value

    def digests_used(self) -> frozenset[bytes]:
        """The digests of all that was read for the shared parts that the part now being built has used."""
        return frozenset(
            digest for using in self._using[-1:] for part in using for _, digest in self._entries[part].read
        )

    def finish(self) -> None:
        """Forgets the previous revision's parts. Otherwise each revision would keep all earlier ones in memory."""
        self._earlier = {}

    def _carried_over(self, key: Hashable) -> _Entry | None:
        entry = self._earlier.get(key)
        if entry is None or any(self._sources.digest_of(question) != digest for question, digest in entry.read):
            return None
        self._entries[key] = entry
        for part in entry.used:
            self._entries.setdefault(part, self._earlier[part])
        return entry

    def _built(self, key: Hashable, build: Callable[[], Any]) -> _Entry:
        self._using.append([])
        try:
            with self._sources.listening() as asked:
                value = build()
        finally:
            parts = self._using.pop()
        used = {each: None for part in parts for each in (part, *self._entries[part].used)}
        read = {question: self._sources.digest_of(question) for question in asked}
        read.update(pair for part in used for pair in self._entries[part].read)
        self._entries[key] = _Entry(value, tuple(read.items()), tuple(used))
        return self._entries[key]
