"""Stops pika from reading its socket for a while. A prefetch counts messages, and only this can bound their bytes."""

import asyncio
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

_MOST_BYTES_WAITING = 4 * 1024 * 1024


class Backpressure:
    """Wraps the event loop for pika, and stops reading the socket while too many bytes are waiting."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._readers: dict[int, Callable[[], object]] = {}
        self._is_paused = False
        self._bytes_waiting = 0
        self._answers_awaited = 0
        self._has_received = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loop, name)

    def add_reader(self, descriptor: int, on_readable: Callable[[], object]) -> None:
        self._readers[descriptor] = on_readable
        if not self._is_paused:
            self._loop.add_reader(descriptor, on_readable)

    def remove_reader(self, descriptor: int) -> bool:
        self._loop.remove_reader(descriptor)
        return self._readers.pop(descriptor, None) is not None

    def count(self, size: int) -> None:
        """Counts bytes that have arrived or, if the size is negative, that have been taken."""
        self._bytes_waiting += size
        self._has_received |= size > 0
        self._adjust()

    def has_been_busy(self) -> bool:
        """Whether messages have arrived since this was last asked, or are being held back."""
        has_received, self._has_received = self._has_received, False
        return has_received or self._is_paused

    @contextmanager
    def kept_reading(self) -> Iterator[None]:
        """Keeps reading while an answer is awaited, since it arrives behind all that the broker has already sent."""
        self._answers_awaited += 1
        self._adjust()
        try:
            yield
        finally:
            self._answers_awaited -= 1

    def _adjust(self) -> None:
        is_paused = self._bytes_waiting > _MOST_BYTES_WAITING and not self._answers_awaited
        if is_paused == self._is_paused:
            return
        self._is_paused = is_paused
        for descriptor, on_readable in self._readers.items():
            if is_paused:
                self._loop.remove_reader(descriptor)
            else:
                self._loop.add_reader(descriptor, on_readable)
