"""Predicts a transaction's next reads from those of earlier ones, so that they can share a round trip.

Most commits ask the same questions in the same order: is anything due, ready or ended? A wrong prediction costs the
server one needless read, and changes no result.
"""

from collections import deque
from collections.abc import Iterator, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple, TypeAlias

from sqlalchemy import Executable

from orchestrator.store.backends.session import Read

_Kind: TypeAlias = tuple[object, ...]

_REMEMBERED, _MOST_KINDS, _MOST_PREDICTED = 4, 500, 32
_NEAR_SECONDS = 3600


class _Seconds(NamedTuple):
    from_now: int


class ReadPredictor:
    """One thread may use it, for one transaction at a time."""

    def __init__(self) -> None:
        self._followers: dict[_Kind, deque[Read | None]] = {}
        """What came next on the last few occasions, with its times relative to its transaction's."""
        self._previous: _Kind | None = None

    def note_read(self, statement: Executable, values: Mapping[str, Any], now: datetime) -> Iterator[Read]:
        """Returns the reads that are likely to follow this one."""
        read = statement, {name: _relative(value, now) for name, value in values.items()}
        self._follow_with(read)
        return self._likely_after(read, now)

    def note_break(self) -> None:
        """What follows a write, or the end of a transaction, cannot be read before it."""
        self._follow_with(None)

    def _follow_with(self, read: Read | None) -> None:
        if self._previous:
            followers = self._followers.pop(self._previous, None) or deque(maxlen=_REMEMBERED)
            followers.append(read)
            self._followers[self._previous] = followers
            if len(self._followers) > _MOST_KINDS:
                del self._followers[next(iter(self._followers))]
        self._previous = _kind_of(read) if read else None

    def _likely_after(self, first: Read, now: datetime) -> Iterator[Read]:
        found = [first]
        for read in found:
            followers = self._followers.get(_kind_of(read), ())
            for each in followers:
                if each and len(found) <= _MOST_PREDICTED and each not in found and followers.count(each) > 1:
                    found.append(each)
                    yield each[0], {name: _absolute(value, now) for name, value in each[1].items()}


def _kind_of(read: Read) -> _Kind:
    """Names tell the uses of a statement apart. Ids and limits do not."""
    return read[0], *(value for value in read[1].values() if isinstance(value, str))


def _relative(value: object, now: datetime) -> object:
    if isinstance(value, datetime):
        return value - now
    if isinstance(value, int) and abs(from_now := value - int(now.timestamp())) <= _NEAR_SECONDS:
        return _Seconds(from_now)
    return value


def _absolute(value: object, now: datetime) -> object:
    if isinstance(value, timedelta):
        return now + value
    return int(now.timestamp()) + value.from_now if isinstance(value, _Seconds) else value
