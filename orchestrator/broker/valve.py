"""Stops pika from reading its socket for a while. A prefetch counts messages, and only this can bound their bytes."""

import asyncio
from collections.abc import Callable
from typing import Any


class Valve:
    """Stands between pika and the event loop."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._readers: dict[int, Callable[[], object]] = {}
        self._is_shut = False

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loop, name)

    def add_reader(self, descriptor: int, on_readable: Callable[[], object]) -> None:
        self._readers[descriptor] = on_readable
        if not self._is_shut:
            self._loop.add_reader(descriptor, on_readable)

    def remove_reader(self, descriptor: int) -> bool:
        self._loop.remove_reader(descriptor)
        return self._readers.pop(descriptor, None) is not None

    def shut(self) -> None:
        self._is_shut = True
        for descriptor in self._readers:
            self._loop.remove_reader(descriptor)

    def open(self) -> None:
        if self._is_shut:
            self._is_shut = False
            for descriptor, on_readable in self._readers.items():
                self._loop.add_reader(descriptor, on_readable)
