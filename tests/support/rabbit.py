"""A private RabbitMQ."""

import json
import os
import shutil
import signal
import subprocess
import textwrap
import threading
import warnings
from contextlib import contextmanager, suppress
from copy import copy
from pathlib import Path

import pika
from pika.exceptions import AMQPError

from tests.support.waiting import free_port, is_listening, until

INSTALL = "apt-get install rabbitmq-server"
_NO_BUSY_WAITING = "+sbwt none +sbwtdcpu none +sbwtdio none"

_CATCHING_WARNINGS = threading.Lock()
"""The filters belong to the whole process, so two threads would restore each other's."""


def programs():
    """Debian's `sbin` wrappers change user, so the real scripts are preferred."""
    found = shutil.which("rabbitmq-server", path=f"/usr/lib/rabbitmq/bin{os.pathsep}{os.environ['PATH']}")
    return Path(found).parent if found else None


def _definitions(vhosts):
    everything = dict.fromkeys(("configure", "write", "read"), ".*")
    return {
        "users": [{"name": "guest", "password": "guest", "tags": []}],
        "vhosts": [{"name": name} for name in vhosts],
        "permissions": [{"user": "guest", "vhost": name, **everything} for name in vhosts],
    }


class Rabbit:
    def __init__(self, folder, settings="", vhost="", vhosts=()):
        """`vhost` goes into the URL. `vhosts` are created, in place of the default one."""
        self.folder = Path(folder)
        self.port = free_port()
        self.url = f"amqp://guest:guest@127.0.0.1:{self.port}/{vhost}"
        self._epmd_port = free_port()
        self._epmd = self._server = None
        self._vhost_option = []
        settings = f"listeners.tcp.1 = 127.0.0.1:{self.port}\n{textwrap.dedent(settings)}"
        if vhosts:
            self.url += vhosts[-1]
            (definitions := self.folder / "definitions.json").write_text(json.dumps(_definitions(vhosts)))
            settings += f"\nload_definitions = {definitions}\n"
        (self.folder / "rabbitmq.conf").write_text(settings)
        (self.folder / "plugins").write_text("[].\n")
        self._environment = os.environ | {
            "HOME": str(self.folder),
            "RABBITMQ_CTL_ERL_ARGS": _NO_BUSY_WAITING,
            "ERL_EPMD_PORT": str(self._epmd_port),
            "RABBITMQ_NODENAME": f"test{self.port}@localhost",
            "RABBITMQ_DIST_PORT": str(free_port()),
            "RABBITMQ_CONF_ENV_FILE": str(self.folder / "none"),
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder / "log"),
            "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": (
                "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} " + _NO_BUSY_WAITING
            ),
        }

    def __enter__(self):
        self._epmd = self._spawn("epmd", "-address", "127.0.0.1", "-port", str(self._epmd_port))
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.kill()
        self._epmd.kill()
        self._epmd.wait()

    def __getstate__(self):
        return self.__dict__ | {"_server": None, "_epmd": None}

    def within(self, vhost):
        """A view whose URL and whose `control` reach only this virtual host."""
        view = copy(self)
        view.url, view._vhost_option = f"{self.url.rpartition('/')[0]}/{vhost}", ["-p", vhost]
        return view

    def start(self):
        self._server = self._spawn(programs() / "rabbitmq-server")
        until(self._answers, seconds=90, pause=0.1)

    def kill(self):
        if self._server:
            with suppress(ProcessLookupError):
                os.killpg(self._server.pid, signal.SIGKILL)
            self._server.wait()
            self._server = None
            until(lambda: not is_listening(self.port))

    def control(self, *arguments):
        command = [programs() / "rabbitmqctl", *arguments, *self._vhost_option]
        return subprocess.run(command, env=self._environment, check=True, capture_output=True, text=True).stdout

    @contextmanager
    def channel(self):
        """An outside program's."""
        with _CATCHING_WARNINGS, warnings.catch_warnings(action="ignore", category=DeprecationWarning):
            connection = pika.BlockingConnection(pika.URLParameters(self.url))
        with connection:
            yield connection.channel()

    def publish(self, queue, bodies, ids=None, **properties):
        with self.channel() as channel:
            channel.tx_select()
            for number, body in enumerate(bodies):
                own = pika.BasicProperties(delivery_mode=2, message_id=ids[number] if ids else None, **properties)
                channel.basic_publish("", queue, body, own)
            channel.tx_commit()

    def declare(self, queue, **arguments):
        with self.channel() as channel:
            channel.queue_declare(queue, durable=True, arguments=arguments)

    def depth(self, queue):
        with self.channel() as channel:
            return channel.queue_declare(queue, passive=True).method.message_count

    def take(self, queue):
        """The next message's properties and body, or None."""
        with self.channel() as channel:
            method, properties, body = channel.basic_get(queue, auto_ack=True)
        return method and (properties, body)

    def delete(self, *queues):
        with self.channel() as channel:
            for queue in queues:
                channel.queue_delete(queue)

    def _answers(self):
        assert self._server.poll() is None, (self.folder / "output").read_text()
        with suppress(AMQPError):
            if is_listening(self.port):
                with self.channel():
                    return True
        return False

    def _spawn(self, *command):
        with open(self.folder / "output", "ab") as output:
            return subprocess.Popen(
                command,
                env=self._environment,
                cwd=self.folder,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,
            )
