"""Makes a server on loopback seem further away: a proxy that adds a delay to each round trip."""

import select
import socket
import subprocess
import sys
import threading
import time
from collections import deque
from contextlib import suppress
from statistics import median

_CHUNK = 1 << 18


class Distance:
    """It has a process of its own, so that its delay does not depend on how busy its user is."""

    def __init__(self, port, seconds=0.001):
        self._far_port, self._seconds = port, seconds

    def __enter__(self):
        with socket.create_server(("127.0.0.1", 0)) as listener:
            self.port = listener.getsockname()[1]
            arguments = map(str, (listener.fileno(), self._far_port, self._seconds))
            self.process = subprocess.Popen([sys.executable, "-P", __file__, *arguments], pass_fds=[listener.fileno()])
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()

    def to(self, url):
        return url.replace(f":{self._far_port}/", f":{self.port}/")


def _pass_on(source, target, seconds):
    """Each chunk is late by the same time, however many are on their way."""
    waiting, is_open = deque(), True
    with suppress(OSError, ValueError):
        while is_open or waiting:
            timeout = max(waiting[0][0] - time.monotonic(), 0) if waiting else None
            if select.select([source] * is_open, [], [], timeout)[0]:
                chunk = source.recv(_CHUNK)
                is_open = bool(chunk)
                waiting.append((time.monotonic() + seconds, chunk))
            while waiting and waiting[0][0] <= time.monotonic():
                target.sendall(waiting.popleft()[1])
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)


def _connect(client, port, seconds):
    with client, suppress(OSError), socket.create_connection(("127.0.0.1", port)) as server:
        for each in (client, server):
            each.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        back = threading.Thread(target=_pass_on, args=(server, client, 0))
        back.start()
        _pass_on(client, server, seconds)
        back.join()


def _own_delay(seconds):
    """How much longer than `seconds` a round trip gets, since the proxy takes time to wake up and to pass data on."""

    def echo(connection):
        with connection:
            while data := connection.recv(1):
                connection.sendall(data)

    def round_trip(connection):
        began = time.perf_counter()
        connection.sendall(b"x")
        connection.recv(1)
        return time.perf_counter() - began

    with socket.create_server(("127.0.0.1", 0)) as far, socket.create_server(("127.0.0.1", 0)) as near:
        direct, proxied = (socket.create_connection(each.getsockname()) for each in (far, near))
        threading.Thread(target=_connect, args=(near.accept()[0], far.getsockname()[1], seconds)).start()
        for _ in range(2):
            threading.Thread(target=echo, args=(far.accept()[0],)).start()
        with direct, proxied:
            return min(round_trip(proxied) for _ in range(50)) - median(round_trip(direct) for _ in range(50)) - seconds


if __name__ == "__main__":
    listening, delay = socket.socket(fileno=int(sys.argv[1])), float(sys.argv[3])
    delay -= _own_delay(delay)
    while True:
        threading.Thread(target=_connect, args=(listening.accept()[0], int(sys.argv[2]), delay)).start()
