"""A folder with a configuration and a store, its daemons, and the command line."""

import asyncio
import json
import os
import subprocess
import sys
import threading
import time
import uuid
from contextlib import contextmanager, nullcontext
from pathlib import Path
from unittest.mock import patch

from click.testing import CliRunner
from sqlalchemy import text

from orchestrator.cli import main
from orchestrator.cli.options import Site as CommandSite
from orchestrator.compiler.compiler import compile_file
from orchestrator.daemon import Daemon
from orchestrator.messaging import outbox
from orchestrator.messaging.posting import outgoing, post
from orchestrator.messaging.rabbitmq.address import Broker
from orchestrator.model.clock import Timing
from orchestrator.model.messages import Message
from orchestrator.store.database import Store
from orchestrator.store.nodes import Role, living_nodes
from orchestrator.store.tables import all_tables
from tests.support.clock import MovableClock
from tests.support.stores import lay_sqlite_store
from tests.support.waiting import until

REPOSITORY = Path(__file__).parents[2]
SHARED = REPOSITORY.parent / "shared"
DATA = REPOSITORY / "tests" / "samples"
REQUESTS = "orchestrator.requests"
ENDED = ("succeeded", "failed", "unknown", "cancelled", "skipped")
# For a single node whose clock skips: it keeps its lease, and `status` still lists it.
SKIPPING = Timing(lease_seconds=600, heartbeat_seconds=0.1)


def parameter(name, value, type="static", **more):
    extra = "".join(f"<{tag.rstrip('_')}>{text}</{tag.rstrip('_')}>" for tag, text in more.items())
    return f"<parameter><name>{name}</name><value>{value}</value><type>{type}</type>{extra}</parameter>"


def orchestration(identifier="JOB", *parts, attributes=""):
    return f"<Orchestration {attributes}><Identifier>{identifier}</Identifier>{''.join(parts)}</Orchestration>\n"


def rest(*parameters, url="${SERVER}/jobs", more="", attributes=""):
    return f"<rest {attributes}><url>{url}</url><parameters>{''.join(parameters)}</parameters>{more}</rest>"


def endpoint(*parts, name="server", url="${SERVER}"):
    return f'<Endpoint name="{name}"><url>{url}</url>{"".join(parts)}</Endpoint>\n'


def scheduler(**settings):
    return f"<scheduler>{''.join(f'<{name}>{value}</{name}>' for name, value in settings.items())}</scheduler>"


def request(identifier="JOB", **fields):
    content = "".join(f"<{name}>{value}</{name}>" for name, value in fields.items())
    return f"<Request><Identifier>{identifier}</Identifier>{content}</Request>".encode()


class Site:
    def __init__(self, folder, server_url="http://127.0.0.1:9", rabbit=None, db=None):
        self.folder = Path(folder)
        self.config = self.folder / "orchestration.xml"
        self.db = db or str(self.folder / ".orchestrator" / "store.db")
        self.rabbit = rabbit
        self.clock = MovableClock()
        self.timing = Timing()
        self._server_url = server_url
        self._threads = []
        self._processes = []
        self._store = None

    def text_of(self, *parts, attributes='timezone="UTC"'):
        variable = f'<Variable name="SERVER">{self._server_url}</Variable>'
        return f"<BatchOrchestration {attributes}>{variable}\n{''.join(parts)}</BatchOrchestration>\n"

    def write(self, *parts, **options):
        self.put(self.config.name, self.text_of(*parts, **options))

    def put(self, name, content):
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    def edit(self, *parts, **options):
        """Returns once a running daemon has applied it."""
        with self.reloading():
            self.write(*parts, **options)

    @contextmanager
    def reloading(self):
        before = self.status()["revision"]
        yield
        until(lambda: self.status()["revision"] > before)

    @property
    def store(self):
        if not self._store:
            if "://" not in self.db:
                lay_sqlite_store(Path(self.db))
            self._store = Store(self.db, self.clock, create=True)
        return self._store

    def close_store(self):
        """It is opened again when it is next used."""
        store, self._store = self._store, None
        if store:
            store.close()

    def serve(self, *parts, only=None, http=None, **options):
        """A daemon in this process, on the site's clock."""
        if parts:
            self.write(*parts, **options)
        compilation = compile_file(self.config)
        compilation.require()
        broker = Broker(self.rabbit.url) if self.rabbit else None
        roles = [Role(only)] if only else list(Role)
        thread = _DaemonThread(Daemon(self.store, compilation, broker, roles, 1, listener=http, timing=self.timing))
        known = {node.id for node in self._nodes()}
        self._threads.append(thread)
        thread.start()
        until(lambda: thread.check() and self._new_ready_node(known))
        return thread

    def spawn(self, *arguments, **options):
        """A daemon in a process of its own."""
        known = {node.id for node in self._nodes()}
        process = self.popen("serve", *arguments, **options)
        until(lambda: self._new_ready_node(known) or process.poll() is not None, seconds=60)
        assert process.poll() is None, self.log
        return process

    def spawn_successor(self):
        """With a short lease, so only where every other node is dead or frozen."""
        return self.spawn(module="tests.support.short_lease")

    def popen(self, *arguments, environment=None, through=(), module="orchestrator"):
        broker = ["--broker", self.rabbit.url] if self.rabbit else []
        command = [sys.executable, "-m", module, *arguments, "--config", self.config, "--db", self.db, *broker]
        environment = os.environ | (environment or {})
        environment["PYTHONPATH"] = os.pathsep.join(filter(None, [environment.get("PYTHONPATH"), str(REPOSITORY)]))
        with open(self.folder / "daemon.log", "ab") as log:
            process = subprocess.Popen([*through, *command], stdout=log, stderr=log, env=environment)
        self._processes.append(process)
        return process

    @property
    def log(self):
        return (self.folder / "daemon.log").read_text()

    def _new_ready_node(self, known):
        return any(node.id not in known and node.report.is_ready for node in self._nodes())

    def _nodes(self):
        with self.store.read() as tx:
            return living_nodes(tx)

    def close(self):
        for process in self._processes:
            process.kill()
            process.wait()
        for thread in self._threads:
            thread.stop()
        self.close_store()

    def cli(self, *arguments, exit_code=0, input=None):
        line = [*map(str, arguments), "--config", str(self.config), "--db", self.db]
        with self._lending_store(line[0]):
            result = CliRunner().invoke(main, line, obj=self.clock, catch_exceptions=False, input=input)
        assert result.exit_code == exit_code, result.output
        return result

    def _lending_store(self, command):
        """Opening the store costs more than a command that tests poll with, and on PostgreSQL more than any command."""
        is_poll = command in ("runs", "status") and any(thread.is_alive() for thread in self._threads)
        is_lent = self._store and (is_poll or self.db.startswith("postgresql://"))
        return patch.object(CommandSite, "store", self._store) if is_lent else nullcontext()

    def json(self, *arguments, **options):
        return [json.loads(line) for line in self.cli(*arguments, "--json", **options).stdout.splitlines()]

    def problems(self, *parts, **options):
        """The errors that `check` reports, each as `line: text`."""
        if parts:
            self.write(*parts, **options)
        return [f"{each.at.line}: {each.text}" for each in compile_file(self.config).problems if each.is_error]

    def preview(self, *arguments):
        return self.json("preview", *(arguments or ["JOB"]))[0]

    def status(self):
        return self.store and self.json("status")[0]

    def runs(self, *arguments):
        """Oldest first."""
        return self.json("runs", *arguments, "--limit", "0")[::-1]

    def count(self, where, table="runs"):
        with self.store.read() as tx:
            return tx.scalar(text(f"SELECT count(*) FROM {table} WHERE {where}"))

    def stored_bytes(self):
        if "://" not in self.db:
            return b"".join(path.read_bytes() for path in Path(self.db).parent.iterdir())
        with self.store.read() as tx:
            return "".join(
                str(value) for table in all_tables().tables.values() for row in tx.rows(table.select()) for value in row
            ).encode()

    def show(self, run_id):
        return self.json("show", run_id)[0]

    def ended(self, count=1, *arguments, seconds=30):
        """The runs, once at least this many exist and all have ended."""

        def all_ended():
            runs = self.runs(*arguments)
            return runs if len(runs) >= count and all(run["state"] in ENDED for run in runs) else None

        return self.after_commits(all_ended, seconds)

    def reaches(self, run_id, state):
        return self.after_commits(
            lambda: next((run for run in self.runs() if (run["id"], run["state"]) == (run_id, state)), None)
        )

    def after_commits(self, condition, seconds=30):
        """Like `until`, for a condition that only a commit can make true. It is asked once for each change."""
        asked_at = None

        def if_changed():
            nonlocal asked_at
            generation = self.store.generation()
            if generation is not None and generation == asked_at:
                return None
            asked_at = generation
            return condition()

        return until(if_changed, seconds)

    def until_skipping(self, condition, skipping, seconds=30):
        """Like `until`, but the first `skipping` of the seconds pass five times as fast, to shorten a back-off."""
        assert self.timing is SKIPPING
        for _ in range(skipping):
            if result := condition():
                return result
            self.clock.skip(0.8)
            time.sleep(0.2)
        return until(condition, seconds - skipping)

    def rejected(self, count=1):
        return self.after_commits(lambda: found if len(found := self.json("rejected", "list")) >= count else None)

    def send(self, *bodies, queue=REQUESTS, ids=None, **properties):
        """As an outside publisher would, over the site's transport. An id of None sends none."""
        ids = ids or [str(uuid.uuid4()) for _ in bodies]
        if self.rabbit:
            self.rabbit.publish(queue, bodies, ids, **properties)
            return
        with self.store.write() as tx:
            messages = [
                Message(queue, body, message_id=id_, **properties) for body, id_ in zip(bodies, ids, strict=True)
            ]
            post(tx, [outgoing(message) for message in messages])

    def take(self, queue):
        """As an outside consumer would: the id, the correlation id and the body of the next message, or None."""
        if self.rabbit:
            taken = self.rabbit.take(queue)
            return taken and (taken[0].message_id, taken[0].correlation_id, taken[1])
        with self.store.write() as tx:
            messages = outbox.oldest(tx, queue.__eq__, 1)
            outbox.remove(tx, messages)
        return next(((each.message_id, each.correlation_id, each.body) for each in messages.values()), None)


class _DaemonThread(threading.Thread):
    def __init__(self, daemon):
        super().__init__(daemon=True)
        self._daemon = daemon
        self._loop = self._error = None

    def run(self):
        async def serve():
            self._loop = asyncio.get_running_loop()
            await self._daemon.run()

        try:
            asyncio.run(serve())
        except Exception as error:
            self._error = error

    def check(self):
        if error := self._error:
            self._error = None
            raise error
        return True

    def stop(self):
        if self.is_alive():
            self._loop.call_soon_threadsafe(self._daemon.stop)
            self.join(30)
        assert not self.is_alive()
        self.check()
