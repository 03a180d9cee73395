"""Tells systemd that the node is ready, alive or stopping."""

import asyncio
import os
import socket
from contextlib import suppress


class SystemdNotifier:
    def __init__(self) -> None:
        # Taken out of the environment, or a command could speak for the daemon.
        self._address = os.environ.pop("NOTIFY_SOCKET", "")
        self._watchdog_seconds = int(os.environ.pop("WATCHDOG_USEC", 0)) / 1e6

    def tell(self, state: str) -> None:
        if self._address:
            with suppress(OSError), socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as line:
                line.setblocking(False)
                line.sendto(state.encode(), f"\0{self._address[1:]}" if self._address[0] == "@" else self._address)

    async def keep_informed(self) -> None:
        self.tell("READY=1")
        while self._watchdog_seconds:
            await asyncio.sleep(self._watchdog_seconds / 3)
            self.tell("WATCHDOG=1")
