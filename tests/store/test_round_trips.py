"""What saves round trips to the database changes no result, and takes no lock for nothing."""

import asyncio
import random
from contextlib import closing
from datetime import timedelta

import pytest
from sqlalchemy import bindparam, delete, insert, select, text, update
from sqlalchemy.exc import DBAPIError, OperationalError

from orchestrator.messaging.tables import retired_queues
from orchestrator.model.clock import Clock
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import State
from orchestrator.runs.cancelling import cancel_runs
from orchestrator.runs.claims import claim_runs
from orchestrator.runs.outcomes import record_outcomes
from orchestrator.runs.records import runs_by_id
from orchestrator.runs.slots import Allowance
from orchestrator.runs.tables import keys
from orchestrator.store.backends import postgres_session
from orchestrator.store.backends.postgres import Postgres
from orchestrator.store.backends.sqlite_session import SqliteSession
from orchestrator.store.control import control_of
from orchestrator.store.database import Store
from orchestrator.store.nodes import Life
from orchestrator.store.outages import CommitInDoubt
from orchestrator.store.prefetching import ReadPredictor
from orchestrator.store.queries import among
from orchestrator.store.transaction import Topic
from orchestrator.store.writer import Writer
from tests.support.site import endpoint, orchestration, request, rest

ON_THE_ENDPOINT = rest(url="/", attributes='endpoint="server"')
ALL_KEYS = select(keys).order_by(keys.c.key)
SOME_KEYS = ALL_KEYS.where(among(keys.c.key))
SET = update(keys).where(keys.c.key == bindparam("name"))


def add(name):
    return lambda tx: tx.change(insert(retired_queues), name=name)


class Committer:
    """Commits as the writer does."""

    def __init__(self, store):
        self._store, self._predictor, self._control = store, ReadPredictor(), None

    def commit(self, work, looks_first=False):
        tx, result = self._store.perform(
            lambda tx: (tx, work(tx)), self._predictor, self._control, looks_first=looks_first
        )
        self._control = control_of(tx)
        return result


def test_ending_runs_and_claiming_the_next_takes_two_round_trips(desk):
    desk.deploy(endpoint(), orchestration("JOB", ON_THE_ENDPOINT))
    desk.send(*[request()] * 70)
    desk.take_in()
    committer, claimed, trips = Committer(desk.store), [], []

    def end_and_claim(tx):
        revision = desk.catalog.live(tx)
        tx.known.add((Life.ALIVE, "node"))
        record_outcomes(tx, revision, [(each, Outcome(State.SUCCEEDED, "")) for each in claimed[-16:]])
        return claim_runs(tx, revision, "node", lambda group: Allowance(group.concurrency), {}).claims

    for _ in range(4):
        before = desk.store.totals.round_trips
        claimed += committer.commit(end_and_claim)
        trips.append(desk.store.totals.round_trips - before)
    assert [each.run_id for each in claimed] == list(range(1, 65))
    assert [desk.count(f"state = '{each}'") for each in ("succeeded", "sending", "queued")] == [48, 16, 6]
    assert trips[1:] == [2 * desk.store.backend.is_remote] * 3


def test_a_queued_run_that_ends_in_the_same_commit_is_not_claimed(desk):
    desk.deploy(endpoint("<concurrency>1</concurrency>"), orchestration("JOB", ON_THE_ENDPOINT))
    desk.send(*[request()] * 3)
    desk.take_in()
    [first] = desk.claim()

    def work(tx, revision):
        record_outcomes(tx, revision, [(first, Outcome(State.SUCCEEDED, ""))])
        cancel_runs(tx, revision, runs_by_id(tx, [2]), "someone")
        return claim_runs(tx, revision, "node", lambda group: Allowance(group.concurrency), {}).claims

    assert [each.run_id for each in desk.do(work)] == [3]


def test_a_run_on_trial_that_is_not_avoided_is_claimed_once(desk):
    desk.deploy(endpoint(), *(orchestration(each, ON_THE_ENDPOINT) for each in "AB"))
    desk.send(request("B"), request("A"))
    desk.take_in()
    claims = desk.do(claim_runs, "node", lambda _: Allowance(16, {"A"}, [{"A", "B"}]), {}).claims
    assert [(each.run_id, each.identifier) for each in claims] == [(1, "B"), (2, "A")]


@pytest.mark.parametrize("seed", range(3))
def test_reads_see_every_earlier_change_whatever_was_prefetched_predicted_or_expected(desk, seed):
    chance, committer, stored = random.Random(seed), Committer(desk.store), {}
    names = [f"k{number:02}'\"\\é," for number in range(24)]

    def row(name, same):
        digest = chance.choice([None, b"", b"\0\xff", name.encode()]) if same < 0.5 else b"same"
        at = chance.choice([None, desk.clock.now() + timedelta(microseconds=1)])
        return {
            "key": name,
            "run_id": chance.choice([None, 2**40]) if same < 0.3 else 7,
            "digest": digest,
            "answer": None,
            "answered_at": at,
        }

    def plan():
        steps, model = [], dict(stored)
        for _ in range(chance.randrange(1, 8)):
            chosen, same = chance.sample(names, chance.choice([1, 2, 20])), chance.random()
            match chance.randrange(7):
                case 0:
                    rows = [row(name, same) for name in chosen if name not in model]
                    model |= {each["key"]: each for each in rows}
                    steps.append((lambda tx, rows=rows: tx.change_each(insert(keys), rows), None))
                case 1:
                    rows = [row(name, same) for name in chosen]
                    model |= {each["key"]: each for each in rows if each["key"] in model}
                    changes = [{"name": each["key"], **{k: v for k, v in each.items() if k != "key"}} for each in rows]
                    steps.append((lambda tx, changes=changes: tx.change_each(SET, changes), None))
                case 2:
                    model = {name: each for name, each in model.items() if name not in chosen[:3]}
                    steps.append(
                        (lambda tx, some=chosen[:3]: tx.change_among(delete(keys).where(among(keys.c.key)), some), None)
                    )
                case 3:
                    steps.append((lambda tx: tx.prefetch(ALL_KEYS), None))
                case 4:
                    wanted = [model[name] for name in names[:3] if name in model]
                    steps.append((lambda tx: [each._asdict() for each in tx.rows_among(SOME_KEYS, names[:3])], wanted))
                case _:
                    steps.append(
                        (
                            lambda tx: [each._asdict() for each in tx.rows(ALL_KEYS)],
                            [model[name] for name in sorted(model)],
                        )
                    )
        return steps, model

    for _ in range(120):
        steps, stored = plan()

        def work(tx, steps=steps):
            return [step(tx) for step, _ in steps]

        if chance.random() < 0.25:
            with desk.store.write() as tx:
                seen = work(tx)
        else:
            seen = committer.commit(work, looks_first=chance.random() < 0.4)
        assert seen == [expected for _, expected in steps]


def test_rows_past_the_size_of_one_statement_are_all_written(desk, monkeypatch):
    monkeypatch.setattr(postgres_session, "_MOST_BYTES", 100)
    with desk.store.write() as tx:
        tx.change_each(insert(keys), [{"key": f"{number:03}", "digest": bytes(number)} for number in range(100)])
    with desk.store.read() as tx:
        assert [row.digest for row in tx.rows(ALL_KEYS)] == [bytes(number) for number in range(100)]


def test_a_transaction_whose_statement_has_failed_commits_nothing_on_postgresql(shared_postgres):
    with closing(Store(shared_postgres.new_database(), Clock(), create=True)) as store:
        with pytest.raises(CommitInDoubt), store.write() as tx:  # noqa: PT012
            add("before")(tx)
            with pytest.raises(DBAPIError):
                tx.rows(text("SELECT pg_terminate_backend(pg_backend_pid())"))
            add("after")(tx)
        with store.read() as tx:
            assert tx.rows(select(retired_queues)) == ()


def test_work_that_finds_nothing_to_do_does_not_wait_for_the_lock(desk):
    async def look():
        writer = Writer(desk.store, lambda _: None)
        with desk.store.write():
            found = await asyncio.wait_for(writer.look(lambda tx: list(tx.rows(select(retired_queues)))), 20)
            change = asyncio.ensure_future(writer.look(add("a")))
            assert not (await asyncio.wait([change], timeout=0.2))[0]
        await change
        await writer.close()
        return found

    assert (asyncio.run(look()), desk.count("true", "retired_queues")) == ([], 1)


def test_no_write_is_lost_when_a_commit_that_was_to_begin_early_fails(desk):
    async def write():
        writer = Writer(desk.store, lambda _: None)
        await writer.write(add("taken"))
        for _ in range(5):
            with desk.store.write():
                holding = asyncio.ensure_future(writer.write(lambda _: None))
                await asyncio.sleep(0.05)
                bad = asyncio.ensure_future(writer.write(add("taken")))
                await asyncio.sleep(0)
                writer.begin_early(lambda _: None)
            await holding
            for attempt in (lambda bad=bad: bad, lambda: writer.write(add("taken"))):
                with pytest.raises(DBAPIError):
                    await asyncio.wait_for(attempt(), 20)
        await writer.close()

    asyncio.run(write())


def test_a_writer_hears_the_topics_of_another_without_polling(shared_postgres, monkeypatch):
    monkeypatch.setattr(Postgres, "poll_seconds", 600)
    url = shared_postgres.new_database()

    async def talk(one, other):
        heard = asyncio.Queue()
        speaker, listener = Writer(one, lambda _: None), Writer(other, lambda tx: heard.put_nowait(tx.heard))
        await listener.look(lambda _: None)
        assert await heard.get() == set(Topic)
        with speaker.acting_for_all_on(Topic.OUTBOX):
            for number in range(100):  # The listener may still be connecting.
                await speaker.write(
                    lambda tx, number=number: (add(str(number))(tx), tx.topics.update({Topic.TIMERS, Topic.OUTBOX}))
                )
                await asyncio.sleep(0.1)
                if not heard.empty():
                    break
        for each in (speaker, listener):
            await each.close()
        return heard.get_nowait()

    with closing(Store(url, Clock(), create=True)) as one, closing(Store(url, Clock())) as other:
        assert asyncio.run(talk(one, other)) == {Topic.TIMERS, Topic.ANYTHING}


def test_a_command_whose_commit_gets_no_answer_says_that_it_may_have_been_made(desk, monkeypatch):
    desk.deploy(orchestration("JOB", rest()))
    kind = postgres_session.PostgresSession if desk.store.backend.is_remote else SqliteSession
    commit = kind.commit

    def lose_the_answer(session, notification):
        commit(session, notification)
        raise OperationalError("COMMIT", None, Exception("the connection broke"), connection_invalidated=True)

    monkeypatch.setattr(kind, "commit", lose_the_answer)
    assert "may have been made" in desk.cli("start", "JOB", exit_code=3).stderr
    assert desk.count("true") == 1
