"""Puts real processes through faults under load. The job server's own log is the judge."""

import asyncio
import random
import re
import resource
import shutil
import signal
import threading
import time
from collections import Counter
from pathlib import Path

from pika.exceptions import AMQPError
from sqlalchemy import text
from sqlalchemy.exc import DBAPIError

from orchestrator.model.problems import Refusal
from orchestrator.store.nodes import LEASE
from tests.support.clock import at
from tests.support.job_server import DROP
from tests.support.site import REQUESTS, endpoint, orchestration, parameter, request, rest, scheduler
from tests.support.snapshots import snapshot
from tests.support.waiting import free_port, until

CONCURRENCY = 16
TIMEOUT = 8
_TIMERS, _OTHER_QUEUE = "orchestrator.timers", "OTHER.IN"
_BAD_ADDRESS = "amq.rabbitmq.reply-to.abc.def"


def configuration(version, *, with_timer=True, other_queue=_TIMERS, url="${SERVER}"):
    def job(name, *more, value=("N", "dynamic"), extra="", attributes=""):
        values = parameter("job", name), parameter("n", *value), parameter("version", version)
        return orchestration(
            name, rest(*values, url="/", more=extra, attributes='endpoint="server"'), *more, attributes=attributes
        )

    timer = scheduler(every="PT1S", missed="all", overlap="allow") if with_timer else ""
    return (
        endpoint(f"<concurrency>{CONCURRENCY}</concurrency><timeout>PT{TIMEOUT}S</timeout>", url=url),
        job("ONCE"),
        job("IDEMPOTENT", extra="<idempotent>true</idempotent>"),
        job("TICK", timer, value=("due_at", "context")),
        orchestration("DEAD", rest(url="/dead", attributes='endpoint="server"')),
        orchestration("RARE", scheduler(every="P300D", queue_name=other_queue), rest()),
    )


class Ordeal:
    _configuration = staticmethod(configuration)
    _module, _lease_seconds = "orchestrator", LEASE.total_seconds()

    def __init__(self, site, server, postgres, nodes, seed):
        self._seconds_to_settle = 240
        self._site, self._server, self._postgres, self._rabbit = site, server, postgres, site.rabbit
        self._random = random.Random(seed)
        self._size, self._nodes = nodes, []
        self._mistreatment = None
        self._mistreated = set()
        self._in_flight = set()
        self._cut_off = 0
        self._sent = 0
        self._refused_results = 0
        self._gone_back = set()
        self._publisher = None
        self._version = 0
        self.faults = Counter()
        self.kinds = [self.kill, self.freeze, self.terminate, self.fill_disk, self.refuse, self.hang, self.drop]
        self.kinds += [self.kill_route, self.lose_commits, self.restart_database if postgres else self.delete_store]
        self.kinds += [self.rename_queue, self.move_endpoint]
        if self._rabbit:
            self.kinds += [self.restart_broker, self.alarm, self.refuse_result, self.lock_queue, self.steal_firings]

    def run(self, messages, faults):
        self._server.answer = self._answer
        self._site.write(*self._configuration(0))
        self._nodes = [self._spawn() for _ in range(self._size)]
        order = [kind for _ in range(faults) for kind in self._random.sample(self.kinds, len(self.kinds))][:faults]
        for number, fault in enumerate(order, 1):
            # A portion goes in just before each fault, so that each meets work in flight.
            self._publisher = publisher = threading.Thread(target=self._publish, args=[messages * number // faults])
            mark = len(self._server.received) + self._random.randrange(5, 60)
            publisher.start()
            self._edit()
            until(lambda mark=mark: len(self._server.received) >= mark, 120, 0.002)
            fault()
            self.faults[fault.__name__] += 1
            publisher.join()
        self._edit(with_timer=False)
        until(lambda: self._has_settled(messages), seconds=self._seconds_to_settle, pause=0.5)
        return self._judge(messages)

    def kill(self):
        node = self._take_node()
        node.kill()
        node.wait()
        self._note_in_flight(node)
        self._replace_node()

    def terminate(self):
        node = self._take_node()
        node.terminate()
        assert node.wait(40) == 0
        self._replace_node()

    def freeze(self):
        node = self._random.choice(self._nodes)
        node.send_signal(signal.SIGSTOP)
        self._note_in_flight(node)
        time.sleep(self._lease_seconds + min(5, self._lease_seconds / 2))
        node.send_signal(signal.SIGCONT)

    def fill_disk(self):
        """Every write of the store's processes fails, as on a full disk, by a limit of zero on the size of files."""
        if self._postgres:
            self._postgres.forbid_writing()
            time.sleep(2)
            self.restart_database()
            return
        for size in (0, resource.RLIM_INFINITY):
            for node in self._nodes:
                resource.prlimit(node.pid, resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))
            time.sleep(0 if size else 2)

    def restart_database(self):
        self._postgres.crash()
        time.sleep(1)
        self._postgres.start()

    def restart_broker(self):
        self._rabbit.kill()
        self._rabbit.start()

    def alarm(self):
        self._rabbit.control("set_vm_memory_high_watermark", "0")
        time.sleep(2)
        self._rabbit.control("set_vm_memory_high_watermark", "0.4")

    def refuse_result(self):
        """The broker closes the connection over this result."""
        self._publisher.join()
        self._site.send(request("RARE"), reply_to=_BAD_ADDRESS)
        self._refused_results += 1
        self._site.rejected(self._refused_results)

    def lock_queue(self):
        """An edit names a queue that another program consumes exclusively."""
        self._rabbit.declare(queue := f"{self._version}.{_OTHER_QUEUE}")
        with self._rabbit.channel() as channel:
            channel.basic_consume(queue, lambda *_: None, exclusive=True)
            self._edit(other_queue=queue)
            until(lambda: "queue" in self._problems(), seconds=60, pause=0.2)
            self._see_progress()

    def steal_firings(self):
        with self._rabbit.channel() as channel:
            next(channel.consume(_TIMERS, auto_ack=True, arguments={"x-priority": 10}))

    def rename_queue(self):
        """Publishers go on using the old name."""
        self._publisher.join()
        self._edit(request_queue="RENAMED.IN")
        time.sleep(12)
        before = self._site.count("identifier = 'RARE'")
        self._site.send(request("RARE"))
        until(lambda: self._site.count("identifier = 'RARE'") > before, seconds=60)

    def move_endpoint(self):
        """An edit leads it to a server that is down, and the next one leads it back."""
        self._edit(url=f"http://127.0.0.1:{free_port()}")
        until(lambda: "endpoint" in self._problems(), seconds=60, pause=0.2)

    def kill_route(self):
        self._publisher.join()
        before = self._site.count("identifier = 'DEAD'")
        self._site.send(*[request("DEAD")] * 100)
        until(lambda: self._site.count("identifier = 'DEAD' AND state = 'unknown'") > min(before, 1), seconds=120)
        until(lambda: self._site.count("identifier = 'DEAD'") == before + 100)
        self._see_progress()
        self._site.cli("cancel", "--identifier", "DEAD")

    def lose_commits(self):
        """The store goes back under its nodes, and an operator does as the manual says."""
        restore = snapshot(self._site.db)
        self._see_progress()
        self._publisher.join()
        restore()
        until(lambda: "store" in self._problems(), seconds=60, pause=0.2)
        time.sleep(3)  # Every node has beaten since, and so has seen the store.
        self._resume()
        sent, self._sent = self._sent, 0
        self._publish(sent)

    def delete_store(self):
        self._publisher.join()
        self._site.close_store()
        seen = len(self._site.log)
        shutil.rmtree(Path(self._site.db).parent)
        saved = until(lambda: re.search(r"saved as (.*?\.db)\.", self._site.log[seen:]), pause=0.2)[1]
        for node in self._nodes:
            node.kill()
            node.wait()
        self._site.cli("store", "restore", saved)
        self._nodes = [self._spawn() for _ in self._nodes]
        self._resume()

    def _resume(self):
        in_doubt = ("the store went back", "the store then lost that commit")
        runs = self._site.runs("--state", "unknown")
        self._gone_back |= {run["id"] for run in runs if any(words in run["reason"] for words in in_doubt)}
        self._site.cli("resume", "backup")

    def _edit(self, request_queue=REQUESTS, **options):
        self._version += 1
        attributes = f'timezone="UTC" request_queue="{request_queue}"'
        text = self._site.text_of(*self._configuration(self._version, **options), attributes=attributes)
        self._site.put("next.xml.tmp", text).replace(self._site.config)

    def _problems(self):
        return {each["kind"] for each in self._site.status()["problems"]}

    def _see_progress(self):
        def served():
            return sum(each.path == "/" for each in list(self._server.received))

        mark = served() + 3
        until(lambda: served() >= mark, seconds=60)

    def refuse(self):
        self._server.stop()
        self._cut_off += CONCURRENCY
        time.sleep(1)
        self._server.start()

    def hang(self):
        self._mistreat(lambda: asyncio.sleep(TIMEOUT + 1))

    def drop(self):
        self._mistreat(lambda: DROP)

    def _mistreat(self, how):
        before, self._mistreatment = len(self._mistreated), how
        until(lambda: len(self._mistreated) > before + 2, seconds=120)
        self._mistreatment = None

    def _answer(self, received):
        if received.path != "/":
            return 502 if received.path == "/dead" else None
        if how := self._mistreatment:
            self._mistreated.add((received.json["job"], received.json["n"]))
        return how() if how else asyncio.sleep(0.01)

    def _take_node(self):
        return self._nodes.pop(self._random.randrange(len(self._nodes)))

    def _spawn(self):
        return self._site.spawn("--drain", "20", module=self._module)

    def _replace_node(self):
        self._nodes.append(self._spawn())

    def _note_in_flight(self, node):
        time.sleep(0.3)  # For a commit that was already on its way to the database.
        with self._site.store.read() as tx:
            owned = text("SELECT id FROM runs WHERE state = 'sending' AND owner LIKE :node")
            self._in_flight |= {row.id for row in tx.rows(owned, node=f"%:{node.pid}:%")}

    def _request(self, number):
        return request("IDEMPOTENT" if number % 3 == 0 else "ONCE", N=number)

    def _publish(self, through):
        """Like a careful publisher, it sends again under the same ids whatever was not confirmed."""
        while self._sent < through:
            numbers = range(self._sent, min(self._sent + 100, through))
            try:
                self._site.send(*map(self._request, numbers), queue=REQUESTS, ids=list(map(str, numbers)))
                self._sent = numbers.stop
            except (AMQPError, DBAPIError, Refusal, OSError):
                time.sleep(0.3)

    def _has_settled(self, messages):
        site = self._site
        has_all = site.count("identifier IN ('ONCE', 'IDEMPOTENT')") >= messages
        is_complete = has_all and not site.count("is_active AND identifier = 'TICK'", "timers")
        is_busy = site.count("state IN ('queued', 'sending') OR poll_at IS NOT NULL") or site.count("true", "outbox")
        return is_complete and not is_busy and not site.count("run_id IS NULL", "keys")

    def _judge(self, messages):
        runs, keys = [run for run in self._site.runs() if run["identifier"] not in ("DEAD", "RARE")], {}
        for each in (each for each in self._server.received if each.path == "/"):
            keys.setdefault((each.json["job"], each.json["n"]), []).append(each.headers["Idempotency-Key"])
        jobs = {run["id"]: (run["identifier"], run["fields"].get("N") or run["due_at"]) for run in runs}
        assert all(node.poll() is None for node in self._nodes)
        rejected = [each["queue"] for each in self._site.json("rejected", "list")]
        assert ("Traceback" in self._site.log, rejected) == (False, [_BAD_ADDRESS] * self._refused_results)

        assert sorted(int(n) for job, n in jobs.values() if job != "TICK") == list(range(messages)), "lost or doubled"
        ticks = sorted(
            int(at(run["due_at"]).timestamp()) for run in runs if run["identifier"] == "TICK" and not run["missed"]
        )
        assert ticks == list(range(ticks[0], ticks[-1] + 1)), "a firing was lost or doubled"
        assert [job for job, sent in keys.items() if len(set(sent) if job[0] == "IDEMPOTENT" else sent) > 1] == []

        # A store that has gone back cannot know how these ended.
        unknown = [run for run in runs if run["state"] == "unknown" and run["id"] not in self._gone_back]
        others = [run for run in runs if run["state"] != "unknown" and not run["missed"]]
        assert [run for run in others if run["state"] != "succeeded" or jobs[run["id"]] not in keys] == []
        assert [run for run in unknown if run["identifier"] == "IDEMPOTENT"] == []
        unexplained = [
            run for run in unknown if run["id"] not in self._in_flight and jobs[run["id"]] not in self._mistreated
        ]
        # Only a server that stopped can have cut off calls that it never saw.
        assert [run for run in unexplained if "connection was lost" not in run["reason"]] == []
        assert len(unexplained) <= self._cut_off
        in_flight = len(self._in_flight) + len(self._mistreated) + self._cut_off
        return {
            "faults": self.faults.total(),
            "messages": messages,
            "firings": len(ticks),
            "unknown": len(unknown),
            "in flight": in_flight,
            "in doubt after the store went back": len(self._gone_back),
        }
