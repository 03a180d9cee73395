"""Performs the table in docs/concepts.md: every source of runs with every rule."""

import re
import uuid
from contextlib import closing, suppress

import pytest
from sqlalchemy import update

from orchestrator.data.versions import FileVersion
from orchestrator.file_triggers.arrivals import admit_files
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import State
from orchestrator.runs.records import runs_by_id
from orchestrator.runs.tables import runs
from tests.support.batches import batch, cycle, job
from tests.support.clock import at
from tests.support.desk import Desk
from tests.support.features import BEFORE, FLOW, SCHEMA, SERVER, calling, write_files, yielded
from tests.support.site import REPOSITORY, orchestration, request, scheduler

_PAGE = (REPOSITORY / "docs" / "concepts.md").read_text()
_HEAD, _, *_ROWS = (
    [cell.strip() for cell in line.split("|")[1:-1]]
    for line in re.search(r"^\| Source.*?\n\n", _PAGE, re.M | re.S)[0].strip().split("\n")
)
TABLE = {row[0]: dict(zip(_HEAD[1:], row[1:], strict=True)) for row in _ROWS}
HOURLY = scheduler(every="PT1H")
MARKS = {
    "user": ("user", "marked"),
    "alert": ("is_alert", True),
    "throttle": ("pool", "marked"),
    "due time": ("due_at", at("2027-01-04T09:59:58")),
    "cancellation": ("is_cancel_refused", True),
}
CONTEXT = {"trace": "traceparent", "business date": "business_date", "slice": "slice_start"}


class Source:
    """Makes one run of the action of JOB. `prepare` does all that comes before the moment at which that is enqueued."""

    parts = ()
    others = ()
    field = "N"
    cause = None

    def __init__(self, desk):
        self.desk, self.claims, self.was_refused, self.known = desk, [], False, None

    def deploy(self, *parts, attributes=""):
        self.desk.deploy(
            SERVER, calling("JOB", *dict.fromkeys((*self.parts, *parts)), attributes=attributes), *self.others
        )

    def prepare(self):
        """Most need nothing."""

    def command(self, *arguments):
        self.was_refused = self.desk.invoke(*arguments).exit_code != 0

    def go(self):
        """Returns the runs that the source has made, once everything has had its chance to start."""
        if self.known is None:
            self.known = {run["id"] for run in self.desk.runs("JOB") if run["state"] != "failed"}
        self.trigger()
        self.desk.join(str(uuid.uuid4()))  # The clock may have moved past the first node's lease.
        self.desk.take_in()
        self.desk.claim()
        return [run for run in self.desk.runs("JOB") if run["step"] == "action" and run["id"] not in self.known]


class Timer(Source):
    parts = (HOURLY,)

    def trigger(self):
        self.desk.move("2027-01-04T11:00")
        self.desk.fire()
        if message := self.claims or self.desk.take("orchestrator.timers"):
            self.claims = message
            self.desk.send(message[2], queue="orchestrator.timers", ids=[message[0]])


class TimeoutRequest(Source):
    def trigger(self):
        body = b"<TimeoutRequest><Action>SET</Action><Identifier>JOB</Identifier><N>abc</N></TimeoutRequest>"
        self.desk.send(body, ids=["one"])


class Request(Source):
    def trigger(self):
        self.desk.send(request(N="abc"), ids=["one"])


class File(Source):
    parts = ("<on_file>in/*.csv</on_file>",)
    field = "File"

    def trigger(self):
        def arrive(tx, revision):
            folder = revision.find("JOB").trigger.location.folder({})
            admit_files(tx, revision, "JOB", folder, {"a.csv": FileVersion("1", "in")}, tx.now)

        self.desk.move(microseconds=1)
        with suppress(Refusal):  # The file sensor has not yet seen the edit.
            self.desk.do(arrive)


class Start(Source):
    def trigger(self):
        self.command("start", "JOB")


class StartWithFields(Source):
    def trigger(self):
        self.command("start", "JOB", "N=abc")


class Retry(Source):
    parts = (HOURLY,)

    def prepare(self):
        self.desk.finish(self.desk.tick(hours=1), State.FAILED)

    def trigger(self):
        self.command("retry", 1)


class Backfill(Source):
    parts = (HOURLY,)

    def trigger(self):
        self.command("backfill", "JOB", "--from", "2027-01-04T08:00", "--to", "2027-01-04T08:30", "--yes", "--no-wait")


class Caused(Source):
    """Another run's ending makes it."""

    first = ("start", "FIRST")
    ending = (State.SUCCEEDED, {"outputs": {"N": "abc"}})

    def prepare(self):
        self.desk.cli(*self.first)
        self.claims, self.cause = self.desk.claim(), 1

    def trigger(self):
        self.desk.finish(self.claims, self.ending[0], **self.ending[1])


class Then(Caused):
    others = (orchestration("FIRST", FLOW, "<then>JOB</then>"),)


class Flow(Caused):
    others = (orchestration("FIRST", FLOW),)
    ending = (State.SUCCEEDED, {"requests": (yielded("JOB", N="abc"),)})


class Exit(Caused):
    parts = (BEFORE,)
    first = ("start", "JOB")


class BatchJob(Caused):
    others = (orchestration("FIRST", FLOW), batch(cycle(job("A", starts="FIRST"), job("B", "A", starts="JOB"))))
    first = ("batch", "start", "RSP")


class WorkflowStep(Caused):
    steps = '<step name="a" starts="A"/><step name="b" starts="JOB" after="a"/>'
    others = (orchestration("A", FLOW), orchestration("FIRST", f"<workflow>{steps}</workflow>"))


class Alert(Caused):
    others = (orchestration("FIRST", FLOW), '<Alert on="failed" for="FIRST" starts="JOB"/>')
    ending = (State.FAILED, {})
    field = "Event"


class Slice(Source):
    parts = ('<slices start="2027-01-03T09:00" duration="P1D" parallel="2" keep_pace="false"/>',)

    def trigger(self):
        if self.desk.runs("JOB") and not self.claims:
            self.desk.move(days=1)  # The run that is in the way has the first slice.
        self.claims = True
        self.command("start", "JOB", "--overlap")
        if self.cause:
            self.cause(self.desk.runs("JOB")[0]["id"])


SOURCES = dict(
    zip(
        TABLE,
        (
            Timer,
            TimeoutRequest,
            Request,
            File,
            Start,
            StartWithFields,
            Retry,
            Backfill,
            Then,
            Flow,
            Exit,
            Slice,
            BatchJob,
            WorkflowStep,
            Alert,
        ),
        strict=True,
    )
)


def refusal_of(source, made):
    if source.was_refused:
        return "refused"
    if source.desk.json("rejected", "list"):
        return "rejected"
    return {"queued": "waits", "failed": "fails", "sending": "no"}[made[0]["state"]] if made else "no run"


def is_held(made, reason):
    [run] = made
    assert run["state"] == "sending" or reason in run["reason"], run
    return "no" if run["state"] == "sending" else "yes"


def behind_another(source, part, *arguments):
    source.deploy(part)
    source.prepare()
    source.desk.cli("start", "JOB", "--overlap", *arguments)
    source.desk.claim()
    return source.go()


def if_disabled(source):
    source.deploy()
    source.prepare()
    source.deploy(attributes='enabled="false"')
    return refusal_of(source, source.go())


def schema(source):
    write_files(source.desk, source.field, is_required=source.field == "N")
    source.deploy(SCHEMA)
    source.prepare()
    return refusal_of(source, source.go())


def once(source):
    source.deploy()
    source.prepare()
    assert len(source.go()) == 1
    return {(1,): "yes", (1, 1): "no"}[tuple(run["attempts"] - isinstance(source, Retry) for run in source.go())]


def overlap(source):
    return is_held(behind_another(source, HOURLY), "overlap")


def start_within(source):
    source.deploy("<start_within>PT1M</start_within>")
    source.prepare()
    source.desk.down.add("server")
    [run] = source.go()
    source.desk.move(minutes=2)
    source.desk.claim()
    return {"skipped": "yes", "queued": "no"}[source.desk.show(run["id"])["state"]]


def pause(source):
    source.deploy()
    source.prepare()
    source.desk.cli("pause", "server")
    return is_held(source.go(), "paused")


def concurrency(source):
    no_firing = () if isinstance(source, Slice) else ("N=1",)
    return is_held(behind_another(source, "<concurrency>1</concurrency>", *no_firing), "its concurrency is 1")


def _record(source):
    [made] = source.go()
    with source.desk.store.read() as tx:
        return runs_by_id(tx, [made["id"]])[0]


def priority(source):
    source.deploy()
    source.prepare()
    return str(_record(source).priority + 1)


def inherits(source):
    """Marks every run that could be its cause, and looks which marks it has."""

    def mark(run_id):
        with source.desk.store.write() as tx:
            context = dict.fromkeys(CONTEXT.values(), "marked")
            tx.change(update(runs).filter_by(id=run_id), context=context, **dict(MARKS.values()))

    source.deploy()
    source.prepare()
    if isinstance(source, Slice):
        source.cause = mark
    elif source.cause and not isinstance(source, Alert):
        mark(source.cause)
    run = _record(source)
    if run.parent_id is None:
        return ""
    found = {name for name, (column, value) in MARKS.items() if getattr(run, column) == value}
    found |= {name for name, key in CONTEXT.items() if (run.context or {}).get(key) == "marked"}
    return found | ({"cancellation"} if run.state is State.CANCELLED else set())


RULES = dict(
    zip(
        _HEAD[1:],
        (if_disabled, schema, once, overlap, start_within, pause, concurrency, priority, inherits),
        strict=True,
    )
)


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("source", SOURCES)
def test_each_rule_covers_each_source_as_the_docs_say(folder, source, rule):
    with closing(Desk(folder)) as desk:
        write_files(desk)
        said = TABLE[source][rule]
        assert RULES[rule](SOURCES[source](desk)) == (set(said.split(", ")) if rule == "Inherits" and said else said)
