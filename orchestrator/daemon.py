"""Wires a node together, runs it, and takes it down in order."""

import asyncio
import gc
import signal
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AsyncExitStack, suppress
from dataclasses import asdict, dataclass, field
from functools import partial
from typing import Any

import structlog

from orchestrator.compiler.compiler import Compilation
from orchestrator.messaging.rabbitmq.address import Broker
from orchestrator.model.clock import Timing
from orchestrator.model.problems import Refusal
from orchestrator.node import rescue
from orchestrator.node.autotrigger import AutoTrigger
from orchestrator.node.executor import Executor
from orchestrator.node.file_sensor import FileSensor
from orchestrator.node.health import HealthWatch
from orchestrator.node.heartbeat import Lease
from orchestrator.node.indexer import keep_index_sorted
from orchestrator.node.node import Node
from orchestrator.node.pruner import prune
from orchestrator.node.reloader import Reloader
from orchestrator.node.systemd import SystemdNotifier
from orchestrator.node.transport.broker_intake import BrokerIntake
from orchestrator.node.transport.embedded_intake import EmbeddedIntake
from orchestrator.node.transport.relay import Relay
from orchestrator.reloading.precedence import should_apply_at_start
from orchestrator.store.database import Store
from orchestrator.store.nodes import EMBEDDED, Role
from orchestrator.web.listener import Listener

# Nearly all that a run allocates is freed as it ends, so the collector is kept from looking at it meanwhile.
_GARBAGE_THRESHOLD = 20_000
_FIRST_CONNECTION_SECONDS = 5
_LAST_WORDS_SECONDS = 3

log = structlog.get_logger()


@dataclass
class Daemon:
    store: Store
    compilation: Compilation
    broker: Broker | None = None
    roles: Sequence[Role] = tuple(Role)
    drain_seconds: float = 60
    replaces_configuration: bool = False
    listener: Listener | None = None
    timing: Timing = field(default_factory=Timing)
    _stopping: asyncio.Event = field(default_factory=asyncio.Event)
    _impatient: asyncio.Event = field(default_factory=asyncio.Event)
    _failure: Refusal | None = None

    def stop(self) -> None:
        """The first call drains. A second stops waiting for what is still running."""
        (self._impatient if self._stopping.is_set() else self._stopping).set()

    async def run(self, *, handle_signals: bool = False) -> None:
        node = Node(self.store)
        transport = str(self.broker or EMBEDDED)
        lease = Lease(node, self.roles, transport, self.timing)
        reloader = Reloader(node, self.compilation)
        if handle_signals:
            loop = asyncio.get_running_loop()
            loop.add_signal_handler(signal.SIGTERM, self.stop)
            loop.add_signal_handler(signal.SIGINT, self.stop)
            loop.add_signal_handler(signal.SIGHUP, reloader.watcher.force)
        async with AsyncExitStack() as stack:
            stack.push_async_callback(node.writer.close)
            stack.callback(reloader.close)
            if self.listener:
                stack.callback(self.listener.socket.close)
            await lease.take()
            stack.push_async_callback(_leave, node)
            await reloader.apply((lambda *_: True) if self.replaces_configuration else should_apply_at_start)
            self._start(stack, node, lease.keep)
            if self.listener:
                from orchestrator.web.server import serving

                await stack.enter_async_context(serving(self.listener, node, lease, reloader))
            await self._work(stack, node, lease, reloader)
        node.event_log.sum_up()
        log.info("node.stopped", node=node.id, **asdict(self.store.totals))
        if self._failure:
            raise self._failure

    async def _work(self, stack: AsyncExitStack, node: Node, lease: Lease, reloader: Reloader) -> None:
        supervisor = SystemdNotifier()
        carriers: list[Relay | BrokerIntake | EmbeddedIntake] = [Relay(node, self.broker)] if self.broker else []
        executor = None
        if Role.FLOWS in self.roles:
            carriers.append(BrokerIntake(node, self.broker) if self.broker else EmbeddedIntake(node))
            executor = Executor(node, lease)
            stack.push_async_callback(executor.close)
            self._start(stack, node, executor.dispatcher.run)
            self._start(stack, node, executor.tracker.run)
        carrying = [self._start(stack, node, carrier.run) for carrier in carriers]
        health = HealthWatch(node, lease, self.timing)
        loops = reloader.run, reloader.await_other_nodes, partial(prune, node), health.run, health.watch_shared
        sources = [self._start(stack, node, loop) for loop in (*loops, partial(keep_index_sorted, node))]
        if Role.AUTOTRIGGER in self.roles:
            sources.append(self._start(stack, node, AutoTrigger(node).run))
            sources.append(self._start(stack, node, FileSensor(node).run))
        tried = [each.connecting.has_tried.wait() for each in carriers if not isinstance(each, EmbeddedIntake)]
        await self._at_most(_FIRST_CONNECTION_SECONDS, asyncio.gather(*tried), unless=self._stopping)
        gc.freeze()
        gc.set_threshold(_GARBAGE_THRESHOLD)
        node.tell(is_ready=True)
        log.info("node.ready", node=node.id, revision=node.revision_id, transport=str(self.broker or EMBEDDED))

        self._start(stack, node, supervisor.keep_informed)
        await self._stopping.wait()
        supervisor.tell("STOPPING=1")
        log.info("node.draining", seconds=self.drain_seconds)
        node.tell(is_ready=False)
        for source in sources:
            source.cancel()
        for carrier in carriers:
            carrier.stop()
        await asyncio.gather(
            self._at_most(_LAST_WORDS_SECONDS, asyncio.gather(*carrying), unless=self._impatient),
            self._at_most(self.drain_seconds, executor.drain() if executor else asyncio.sleep(0), self._impatient),
        )

    def _start(self, stack: AsyncExitStack, node: Node, loop: Callable[[], Awaitable[None]]) -> asyncio.Task[None]:
        task = asyncio.create_task(self._keep_running(node, loop))
        stack.push_async_callback(_cancel, task)
        return task

    async def _keep_running(self, node: Node, loop: Callable[[], Awaitable[None]]) -> None:
        name, mended = getattr(loop, "func", loop).__qualname__, None
        while True:
            try:
                return await loop()
            except Refusal as refusal:
                self._failure = refusal
                self._stopping.set()
                return None
            except Exception as error:
                log.exception("node.loop_failed", loop=name)
                node.set_problem(name, f"an internal error, {type(error).__name__}; the log has more")
                if mended:
                    mended.cancel()
                seconds = self.timing.recovery_seconds
                mended = asyncio.get_running_loop().call_later(seconds, node.set_problem, name, None)
                await asyncio.sleep(1)

    @staticmethod
    async def _at_most(seconds: float, work: Awaitable[object], unless: asyncio.Event) -> None:
        racers = [asyncio.ensure_future(work), asyncio.ensure_future(unless.wait())]
        await asyncio.wait(racers, timeout=seconds, return_when=asyncio.FIRST_COMPLETED)
        for racer in racers:
            await _cancel(racer)


async def _cancel(task: "asyncio.Future[Any]") -> None:
    task.cancel()
    await asyncio.gather(task, return_exceptions=True)


async def _leave(node: Node) -> None:
    with suppress(TimeoutError, Refusal):
        await asyncio.wait_for(node.write(partial(rescue.leave, node=node.id)), _LAST_WORDS_SECONDS)
