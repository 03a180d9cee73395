"""One server of each kind for a whole run of pytest, however many workers it has.

The process that the user started owns the servers, since it outlives the workers. It starts each on demand.
"""

import tempfile
import threading
from contextlib import ExitStack
from multiprocessing.connection import Client, Listener

from tests.support.mariadb import MariaDb
from tests.support.postgres import Postgres
from tests.support.rabbit import Rabbit


class SharedServers:
    def __init__(self, users):
        """`users` names the processes that run tests. Each gets a virtual host of that name in RabbitMQ."""
        self._stack = ExitStack()
        self._makers = {
            "rabbitmq": lambda: Rabbit(self._folder(), vhosts=users),
            "postgresql": lambda: Postgres(is_durable=False),
            "mariadb": lambda: MariaDb(is_durable=False),
        }
        self._locks = {kind: threading.Lock() for kind in self._makers}
        self._started = {}
        self._listener = self._stack.enter_context(Listener())
        self.address = self._listener.address
        threading.Thread(target=self._accept, daemon=True).start()

    def close(self):
        for lock in self._locks.values():
            lock.acquire()  # A server that is still starting would be left behind.
        self._stack.close()

    def _folder(self):
        return self._stack.enter_context(tempfile.TemporaryDirectory(prefix="rabbit-"))

    def _accept(self):
        while True:
            try:
                connection = self._listener.accept()
            except OSError:
                return
            threading.Thread(target=self._answer, args=[connection], daemon=True).start()

    def _answer(self, connection):
        with connection, self._locks[kind := connection.recv()]:
            if kind not in self._started:
                try:
                    self._started[kind] = self._stack.enter_context(self._makers[kind]())
                except Exception as error:
                    self._started[kind] = f"{kind} did not start: {error!r}"
            connection.send(self._started[kind])


def borrow(address, kind):
    """A copy of the server's object, with which a test can use the server but not stop it."""
    with Client(address) as connection:
        connection.send(kind)
        server = connection.recv()
    assert not isinstance(server, str), server
    return server
