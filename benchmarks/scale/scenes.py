"""One scene for each feature. `stage.size` is the size that it names, or ten times that."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pika
from aiosmtpd.controller import Controller

from benchmarks.batch import layers
from benchmarks.scale.stage import Stage
from tests.support.batches import WORK, batch, cycle
from tests.support.site import endpoint, orchestration, parameter, request, rest, scheduler
from tests.support.waiting import free_port
from tests.support.warehouse import OUT, Warehouse, extract, import_, numbers, sql

_UNTRACKED = '<track enabled="false"/>'
_SERVER = endpoint("<concurrency>256</concurrency>")


@dataclass(frozen=True)
class Scene:
    play: Callable[[Stage], None]
    size: int
    unit: str
    has_rabbit: bool


SCENES: dict[str, Scene] = {}


def scene(size: int, unit: str, *, has_rabbit: bool = True) -> Callable[[Callable[[Stage], None]], None]:
    return lambda play: SCENES.update({play.__name__: Scene(play, size, unit, has_rabbit)})


def _call(*parameters: str, on: str = "server", url: str = "/jobs", more: str = _UNTRACKED) -> str:
    return rest(*parameters, url=url, attributes=f'endpoint="{on}"', more=more)


def _hours_ago(hours: int) -> str:
    return f"{datetime.now(UTC) - timedelta(hours=hours):%Y-%m-%dT%H:00:00}"


@scene(300, "orchestrations, with ten to an endpoint and five Requests each")
def orchestrations(stage: Stage) -> None:
    def parts(region: str) -> list[str]:
        servers = [endpoint(name=f"E{n}") for n in range(stage.size // 10)]
        return servers + [
            orchestration(
                f"JOB{n}",
                scheduler(cron=f"{n % 60} {(datetime.now(UTC).hour + 2 + n % 20) % 24} * * *"),
                f"<concurrency>{1 + n % 4}</concurrency>" * (n % 2),
                _call(parameter("region", "EU" if n else region), on=f"E{n // 10}"),
            )
            for n in range(stage.size)
        ]

    stage.serve(*parts("EU"))
    stage.send("Requests", [request(f"JOB{n % stage.size}") for n in range(stage.size * 5)])
    for command in (["check"], ["next"], ["preview", "JOB7"], ["status"], ["start", "JOB7"], ["pause", "JOB8"]):
        stage.cli(*command)
    stage.cli("plan", stage.site.put("new.xml", stage.site.text_of(*parts("US"))), step="plan")
    stage.get("/api/v1/firings", "/api/v1/status", "/api/v1/attention", "/metrics")
    stage.get("/", "/schedules", "/orchestrations/JOB7", "/runs", "/configuration")
    with stage.timing("node", "an edit"):
        stage.site.edit(*parts("US"))
    stage.get("/revisions/2")


@scene(30, "queues, with twenty Requests each")
def queues(stage: Stage) -> None:
    names = [f"Q{n}.IN" for n in range(stage.size)]
    timers = (scheduler(cron="0 0 29 2 *", queue_name=name) for name in names)
    stage.serve(_SERVER, *(orchestration(f"JOB{n}", timer, _call()) for n, timer in enumerate(timers)))
    with stage.timing("queue", "Requests"), stage.site.rabbit.channel() as channel:
        for n in range(stage.size * 20):
            properties = pika.BasicProperties(delivery_mode=2, message_id=str(n))
            channel.basic_publish("", names[n % stage.size], request(f"JOB{n % stage.size}"), properties)
        stage.wait_for(stage.size * 20)
    stage.cli("status")
    stage.site.rabbit.delete(*names)


@scene(5000, "items in each of ten messages")
def messages(stage: Stage) -> None:
    stage.serve(_SERVER, orchestration("JOB", _call(parameter("lines", "Line", "dynamic", as_="json"))))
    lines = [{"Item": f"I-{n}", "Amount": f"{n}.50"} for n in range(stage.size)]
    items = "".join("<Line><Item>{Item}</Item><Amount>{Amount}</Amount></Line>".format(**each) for each in lines)
    body = f"<Request><Identifier>JOB</Identifier>{items}</Request>"
    stage.send("XML", [body.encode()] * 10)
    with stage.timing("queue", "JSON"):
        as_json = json.dumps({"Identifier": "JOB", "Line": lines}).encode()
        stage.site.send(*[as_json] * 10, content_type="application/json")
        stage.wait_for(20)
    stage.post("/runs", *[{"identifier": "JOB", "fields": {"Line": lines}}] * 10)
    stage.wait_for(30)
    stage.cli("preview", "JOB", "--request", file := stage.site.put("request.xml", body), step="preview")
    stage.cli("runs")
    stage.cli("show", 1)
    stage.get("/api/v1/runs", "/api/v1/runs/1", "/runs", "/runs/1")
    stage.cli("publish", file, step="publish")


@scene(1000, "Requests without a broker", has_rabbit=False)
def embedded(stage: Stage) -> None:
    stage.serve(_SERVER, orchestration("JOB", _call(parameter("n", "N", "dynamic"))))
    bodies = [request(N=n) for n in range(stage.size)]
    stage.send("Requests", bodies)
    stage.cli("publish", *(stage.site.put(f"in/{n}.xml", body) for n, body in enumerate(bodies)), step="publish")
    stage.wait_for(stage.size * 2)
    stage.post("/messages", *({"body": body.decode()} for body in bodies[::20]))
    stage.post("/runs", *({"identifier": "JOB", "fields": {"N": n}} for n in range(stage.size // 20)))
    stage.cli("runs", "--limit", 0)
    stage.cli("runs", "--limit", 0, "--json")


@scene(200, "runs of a flow, and ten times as many children of one")
def flows(stage: Stage) -> None:
    source = 'def fan(context):\n    for n in range(int(context.fields["Count"])):\n        yield Request("JOB", N=n)\n'
    stage.site.put("fan.py", f"from orchestrator import Request\n{source}")
    stage.serve(_SERVER, orchestration("JOB", _call()), orchestration("FAN", "<flow>fan.py:fan</flow>"))
    stage.send("children", [request("FAN", Count=stage.size * 10)], runs=stage.size * 10 + 1)
    stage.send("runs", [request("FAN", Count=1)] * stage.size, runs=stage.size * 2)
    stage.cli("show", 1)
    stage.get("/api/v1/runs/1", "/runs/1")
    stage.cli("start", "FAN", f"Count={stage.size * 10}", "--wait", step="start --wait")


@scene(500, "tracked jobs")
def tracking(stage: Stage) -> None:
    def tracked(name: str, ends_at: str) -> str:
        track = f"<track every='PT5S'><url>/jobs/{{job_id}}</url><succeeded>state == '{ends_at}'</succeeded></track>"
        return orchestration(name, _call(more=f"<job_id>jobId</job_id>{track}<cancel><url>/stop</url></cancel>"))

    stage.serve(_SERVER, tracked("SHORT", "RUNNING"), tracked("LONG", "DONE"))
    stage.send("to the end", [request("SHORT")] * stage.size)
    stage.send("to running", [request("LONG")] * stage.size, "running")
    stage.cli("status")
    stage.get("/", "/api/v1/status")
    with stage.timing("node", "cancelled on the server"):
        stage.cli("cancel", "--identifier", "LONG", "--yes")
        stage.wait_for(stage.size, "cancelled")


@scene(1000, "failures, with an alert, and as many rejections")
def repairs(stage: Stage) -> None:
    alert = '<Alert on="failed rejected" starts="TELL" at_most_every="PT5M"/>', orchestration("TELL", _call())
    stage.serve(_SERVER, *alert, orchestration("JOB", _call(parameter("n", "Missing", "dynamic"))))
    stage.send("failing", [request()] * stage.size, "failed")
    with stage.timing("queue", "rejected"):
        stage.site.send(*[request("OTHER")] * stage.size)
        stage.wait_until(lambda: stage.site.count("true", "rejections") == stage.size)
    stage.get("/", "/runs?state=failed", "/api/v1/attention", "/api/v1/rejections")
    stage.cli("rejected", "list")
    with stage.timing("node", "retried and failed again"):
        stage.post("/repairs/retry", {"identifier": "JOB"})
        stage.wait_for(stage.size, "failed")
    stage.site.edit(_SERVER, *alert, orchestration("JOB", _call()), orchestration("OTHER", _call()))
    stage.cli("retry", "--identifier", "JOB", "--yes")
    stage.cli("rejected", "replay", "--all")
    stage.wait_for(stage.size * 2)


@scene(100, "firings to backfill")
def backfills(stage: Stage) -> None:
    stage.serve(_SERVER, *(orchestration(name, scheduler(cron="0 * * * *"), _call()) for name in ("ONE", "TWO")))
    stage.cli("backfill", "ONE", "--from", _hours_ago(stage.size), "--yes", "--wait", step="backfill --wait")
    stage.post("/timers/TWO/backfill", {"first": f"{_hours_ago(stage.size)}Z"})
    stage.get("/schedules", "/orchestrations/ONE")


@scene(300, "jobs in a batch")
def batches(stage: Stage) -> None:
    stage.serve(WORK, batch('<application name="ALL"/>', cycle(*layers(stage.size, 30))))
    last = f"J{stage.size - 1}"
    stage.cli("check")
    stage.cli("batch", "hold", "RSP", *(f"J{n}" for n in range(30)), step="batch hold")
    stage.cli("batch", "start", "RSP")
    stage.cli("batch", "why", "RSP", last, step="batch why")
    stage.cli("batch", "jobs", "RSP")
    stage.cli("batch", "status")
    stage.get("/api/v1/batches/RSP", "/api/v1/batches/RSP/jobs", "/api/v1/batches/RSP/jobs/J299")
    stage.get("/", "/batches/RSP", "/batches/RSP?view=graph", "/batches/RSP/administration")
    with stage.timing("node", "the cycle"):
        stage.site.cli("batch", "release", "RSP", *(f"J{n}" for n in range(30)))
        stage.wait_for(stage.size + 1)
    stage.get("/batches/RSP?view=gantt")


@scene(300, "items in one step, with undo, and as many workflows that wait")
def workflows(stage: Stage) -> None:
    items = '<step name="each" starts="JOB" for_each="fields.Line" undo="UNDO"/><approval name="review" after="each"/>'
    waits = '<wait name="paid" match="N"/><approval name="review" after="paid">Ship {N}?</approval>'
    stage.serve(
        _SERVER,
        orchestration("JOB", _call(parameter("line", "Item", "dynamic"))),
        orchestration("UNDO", _call()),
        orchestration("FAN", f"<workflow>{items}</workflow>"),
        orchestration("WAIT", f"<workflow>{waits}</workflow>"),
    )

    def wait_for_approvals(count: int) -> None:
        stage.wait_until(lambda: stage.site.count("name = 'review' AND state = 'waiting'", "steps") == count)

    lines = "".join(f"<Line>L{n}</Line>" for n in range(stage.size))
    with stage.timing("queue", "items"):
        stage.site.send(f"<Request><Identifier>FAN</Identifier>{lines}</Request>".encode())
        wait_for_approvals(1)
    stage.cli("show", 1)
    stage.get("/api/v1/runs/1", "/api/v1/runs/1/steps", "/runs/1")
    with stage.timing("node", "refused and undone"):
        stage.site.cli("refuse", 1, "review")
        stage.wait_for(1, "failed")
    stage.send("to waiting", [request("WAIT", N=n) for n in range(stage.size)], "running")
    with stage.timing("queue", "Signals"):
        signal = "<Signal><Identifier>WAIT</Identifier><Name>paid</Name><N>{}</N></Signal>"
        stage.site.send(*(signal.format(n).encode() for n in range(stage.size)))
        wait_for_approvals(stage.size)
    stage.cli("approvals")
    stage.cli("status")
    stage.cli("approve", stage.site.count("true"), "review", step="approve")
    stage.get("/", "/api/v1/approvals", "/api/v1/attention", "/metrics")
    with stage.timing("node", "cancelled"):
        stage.cli("cancel", "--identifier", "WAIT", "--yes")
        stage.wait_for(stage.size - 1, "cancelled")


@scene(300, "concurrency keys with two Requests each, and as many Requests for one key")
def keys(stage: Stage) -> None:
    in_turn = '<concurrency per="Customer">1</concurrency>'
    holds = """<workflow><wait name="hold" when="fields.Customer == 'busy'" for="P1D"/></workflow>"""
    stage.serve(_SERVER, orchestration("JOB", in_turn, _call()), orchestration("HELD", in_turn, holds))
    stage.send("many keys", [request(Customer=n // 2) for n in range(stage.size * 2)])
    stage.send("one key", [request(Customer="busy")] * stage.size)
    stage.send("a backlog for one key", [request("HELD", Customer="busy")] * stage.size, "queued", stage.size - 1)
    stage.send("other keys beside it", [request("HELD", Customer=f"C{n}") for n in range(stage.size)])
    stage.cli("runs", "--state", "queued")
    stage.cli("status")
    stage.get("/", "/runs?state=queued", "/metrics")


@scene(100, "slices of a dimension, and of a fact after it")
def slices(stage: Stage) -> None:
    def load(name: str, more: str = "") -> str:
        return orchestration(name, f'<slices start="{start}" duration="PT1H" parallel="8" {more}/>', _call())

    start = _hours_ago(stage.size)
    stage.serve(_SERVER)
    with stage.timing("node", "catching up"):
        stage.site.write(_SERVER, load("DIMENSION"), load("FACT", 'after="DIMENSION"'))
        stage.wait_for(stage.size * 2)
    stage.cli("slices")
    stage.cli("slices", "verify")
    stage.get("/api/v1/loads", "/api/v1/loads/FACT/proof", "/loads", "/loads/FACT")
    stage.cli("slices", "reload", "FACT", "--from", start, step="slices reload")


@scene(30_000, "rows in each format")
def files(stage: Stage) -> None:
    warehouse = Warehouse(stage.site)
    query = f"SELECT i, 'Payer ' || i AS payer, i / 100.0 AS amount FROM ({numbers(stage.size)})"
    widths = "<format>fixed</format>" + "".join(f'<column name="{n}" width="14"/>' for n in ("i", "payer", "amount"))
    formats = {"csv.gz": "", "jsonl": "", "json": "", "xlsx": "", "xml.zip": "", "dat": widths}
    warehouse.do("CREATE TABLE t (i integer, payer text, amount numeric)")
    stage.serve(
        warehouse.parts,
        *(orchestration(f"extract.{name}", extract(query, f"a.{name}", more)) for name, more in formats.items()),
        *(orchestration(f"import.{name}", import_(f"a.{name}", more=more)) for name, more in formats.items()),
    )
    for name in formats:
        for way in ("extract", "import"):
            stage.send(f"{way} {name}", [request(f"{way}.{name}")])


@scene(30, "SQL steps, commands, mails and file arrivals")
def workers(stage: Stage) -> None:
    warehouse, mailbox = Warehouse(stage.site), Controller(object(), "127.0.0.1", free_port())
    warehouse.do("CREATE TABLE t (i integer)")
    warehouse.put("there.txt", "")
    mail = f"<url>smtp://127.0.0.1:{mailbox.port}</url><from>a@example.com</from><to>b@example.com</to>"
    actions = {
        "SQL": sql("INSERT INTO t VALUES (1)"),
        "command": "<command><arg>true</arg></command>",
        "mail": f"<email>{mail}<subject>Done</subject></email>",
    }
    arrival = orchestration("ARRIVAL", f'<on_file stable="PT1S" every="PT1S">{OUT}*.csv</on_file>', _call())
    stage.serve(_SERVER, warehouse.parts, arrival, *(orchestration(*each) for each in actions.items()))
    mailbox.start()
    for name in actions:
        stage.send(name, [request(name)] * stage.size)
    mailbox.stop()
    with stage.timing("node", "arrivals"):
        for n in range(stage.size):
            warehouse.put(f"{n}.csv", "x")
        stage.wait_for(stage.size * 4)
    stage.cli("threads")
