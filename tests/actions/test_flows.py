"""Python flows in their worker processes."""

import textwrap

import pytest

from orchestrator.runs.retention import prune_runs
from tests.support.site import orchestration, parameter, request, rest, scheduler
from tests.support.waiting import is_running, until

CHILD = orchestration("CHILD", rest(parameter("n", "N", "dynamic"), parameter("due", "due_at", "context")))


def flow(site, source, *more, attributes=""):
    site.put("flows/work.py", "from orchestrator import Request\n" + textwrap.dedent(source))
    return orchestration("JOB", f"<flow {attributes}>flows/work.py:work</flow>", *more)


def test_a_timer_starts_the_flow_and_its_requests_become_jobs_with_its_due_instant(site, server):
    source = """
        def work(context):
            context.log.info("seen", due=context.due_at.isoformat(), run=context.run_id)
            print("printed")
            for number in range(context.parameters["options"]["count"]):
                yield Request("CHILD", N=context.due_at.date().replace(day=number + 1))
    """
    count = f"<parameters>{parameter('options/count', 2, as_='integer')}</parameters>"
    site.clock.set("2027-06-30T22:00")
    site.serve(
        flow(site, source, scheduler(scheduled_time="00:30"), count), CHILD, attributes='timezone="Europe/London"'
    )
    site.clock.set("2027-06-30T23:30:05")
    parent, *children = site.ended(3)
    assert {(run["origin"], run["parent_id"], run["state"]) for run in children} == {("generated", 1, "succeeded")}
    assert sorted(each.json["n"] for each in server.received) == ["2027-07-01", "2027-07-02"]
    assert {each.json["due"] for each in server.received} == {parent["due_at"]}
    assert site.show(1)["log"] == "info: seen due=2027-07-01T00:30:00+01:00 run=1\nprinted"


@pytest.mark.parametrize(
    "source",
    [
        "async def work(context): yield Request('CHILD', N=context.fields['In'])",
        "async def work(context): return [Request('CHILD', N=context.fields['In'])]",
        "def work(context): return Request('CHILD', {'N': context.fields['In']})",
    ],
)
def test_a_request_starts_the_flow_of_an_orchestration_without_an_action(local, server, source):
    local.serve(flow(local, source), CHILD)
    local.send(request(In="x"))
    local.ended(2)
    assert server.received[0].json["n"] == "x"


@pytest.mark.parametrize(
    ("ending", "state", "said"),
    [
        ("raise ValueError('no data')", "failed", "ValueError: no data"),
        ("raise SystemExit(3)", "failed", "SystemExit: 3"),
        ("yield 'text'", "failed", "only Requests"),
        ("yield Request('CHILD', N=object())", "failed", "cannot hold"),
        ("yield Request('CHILD', N=float('nan'))", "failed", "nan cannot be"),
        ("import os; os._exit(7)", "unknown", "status 7"),
        ("import time; time.sleep(60)", "failed", "timeout of 3 s"),
    ],
)
def test_a_flow_that_does_not_succeed_starts_none_of_its_requests(local, ending, state, said):
    source = f"def work(context):\n  yield Request('CHILD', N=1)\n  print('so far')\n  {ending}"
    local.serve(flow(local, source, attributes='timeout="PT3S"'), CHILD)
    [run] = local.json("start", "JOB", "--wait", exit_code=1)
    assert (run["state"], said in run["reason"]) == (state, True), run["reason"]
    assert local.show(1)["log"].startswith("so far")
    assert len(local.runs()) == 1


def test_a_flow_that_hangs_harms_no_other_and_cancel_kills_it_with_its_children(local):
    source = """
        import pathlib, subprocess
        def work(context):
            if context.fields:
                child = subprocess.Popen(["sleep", "600"])
                pathlib.Path(context.fields["File"]).write_text(str(child.pid))
                while True:
                    pass
    """
    local.serve(flow(local, source))
    file = local.folder / "pid"
    local.cli("start", "JOB", f"File={file}")
    pid = until(lambda: file.exists() and file.read_text())
    local.cli("start", "JOB", "--wait")
    local.cli("cancel", 1)
    local.reaches(1, "cancelled")
    until(lambda: not is_running(pid))


def test_a_flow_dies_with_its_daemon(local):
    source = """
        import os, pathlib, time
        def work(context):
            pathlib.Path(context.fields["File"]).write_text(str(os.getpid()))
            time.sleep(600)
    """
    local.write(flow(local, source))
    daemon = local.spawn()
    file = local.folder / "pid"
    local.cli("start", "JOB", f"File={file}")
    pid = until(lambda: file.exists() and file.read_text())
    assert is_running(pid)
    daemon.kill()
    until(lambda: not is_running(pid))


def test_a_flow_that_polls_can_repeat_itself_safely(local, server):
    local.serve(flow(local, "def work(context): yield Request('CHILD', N=1, message_id='file-1')"), CHILD)
    for _ in range(2):
        local.cli("start", "JOB", "--wait")
    local.clock.jump(days=100)
    with local.store.write() as tx:
        prune_runs(tx, tx.now, 0)
    assert local.runs() == []
    local.cli("start", "JOB", "--wait")
    assert len(server.received) == 1


def test_a_request_for_an_unknown_identifier_is_kept_and_the_parent_says_so(local):
    local.serve(flow(local, "def work(context): yield Request('NOBODY')"))
    [run] = local.json("start", "JOB", "--wait", exit_code=1)
    assert "1 rejected" in run["reason"]
    assert "NOBODY" in local.rejected()[0]["body"]


def test_a_flow_runs_as_its_revision_has_it_whatever_is_on_the_disk(local):
    local.put("flows/sibling.py", "WORD = 'one'")
    local.serve(flow(local, "import sibling\ndef work(context): print(sibling.WORD)"))
    local.put("flows/work.py", "def work(context):\n  print(")
    assert "work.py:2: not valid Python" in until(lambda: local.status()["config_error"])
    local.put("flows/sibling.py", "WORD = 'two'")
    local.cli("start", "JOB", "--wait")
    with local.reloading():
        local.put("flows/work.py", "from sibling import WORD\ndef work(context): print(WORD)")
    local.cli("start", "JOB", "--wait")
    assert [local.show(number)["log"] for number in (1, 2)] == ["one", "two"]


def test_a_long_log_keeps_its_beginning_and_its_end(local):
    local.serve(flow(local, "def work(context):\n  for line in range(50_000): print(line)"))
    local.cli("start", "JOB", "--wait")
    lines = local.show(1)["log"].splitlines()
    [gap] = [line for line in lines if not line.isdigit()]
    assert (lines[0], lines[-1], gap.endswith("bytes left out]")) == ("0", "49999", True)
    assert len(lines) < 40_000


@pytest.mark.parametrize(
    "source",
    [
        "def work(context): return OUT",
        "async def work(context): return OUT",
        "def work(context):\n  yield from ()\n  return OUT",
    ],
)
def test_a_dict_that_a_flow_returns_becomes_its_outputs(local, server, source):
    values = "import datetime, enum\nclass Size(enum.IntEnum): BIG = 7\n"
    values += "OUT = {'N': Size.BIG, 'Days': [datetime.date(2027, 1, 2)]}\n"
    local.serve(flow(local, values + source, "<then>CHILD</then>"), CHILD)
    local.send(request(), reply_to="answers")
    local.ended(2)
    assert local.show(1)["outputs"] == {"N": "7", "Days": ["2027-01-02"]}
    assert server.received[0].json["n"] == "7"
    assert b"<N>7</N><Days>2027-01-02</Days>" in local.take("answers")[2]


def test_check_knows_that_a_flow_without_a_return_gives_no_field(local):
    [problem] = local.problems(flow(local, "def work(context): print()", "<then>CHILD</then>"), CHILD)
    assert 'needs the field "N"' in problem


def test_the_outputs_of_a_flow_reach_the_batch_job_after_it(local, server):
    jobs = '<job name="A" starts="JOB"/><job name="B" starts="CHILD" after="A"/>'
    batch = f'<Batch name="B"><cycle name="C" kind="adhoc"><process name="F">{jobs}</process></cycle></Batch>'
    local.serve(flow(local, "def work(context): return {'N': 'x'}"), CHILD, batch)
    local.cli("batch", "adhoc", "B", "on")
    local.cli("batch", "start", "B", "C", "F")
    assert until(lambda: server.received)[0].json["n"] == "x"


def test_exits_pass_their_outputs_on(local, server):
    local.put("exits.py", "def before(context): return {'N': 1}\ndef after(context): return {'N': 2}")
    exits = "<before>exits.py:before</before><after>exits.py:after</after><then>CHILD</then>"
    action = rest(parameter("n", "N", "dynamic"), more='<output name="Job">jobId</output><track enabled="false"/>')
    local.serve(orchestration("JOB", action, exits), CHILD)
    local.send(request())
    assert local.ended(4)[2]["outputs"] == {"Job": "J1", "N": "2"}
    assert [each.json["n"] for each in server.received] == ["1", "2"]


def test_a_returned_value_that_cannot_be_outputs_is_named_and_its_flow_is_not_repeated(local):
    cases = {
        "{'A': object()}": ("failed", "its output A cannot be kept: a field cannot hold"),
        "{'A': float('inf')}": ("failed", "its output A cannot be kept"),
        "{'A': chr(0xD800)}": ("failed", "its output A cannot be kept"),
        "{'A': (loop := [], loop.append(loop))}": ("failed", "its output A is nested"),
        "{'Identifier': 'OTHER'}": ("failed", '"Identifier" cannot be the name of an output'),
        "{'a b': 1}": ("failed", '"a b" cannot be the name of an output'),
        "{1: 1}": ("failed", '"1" cannot be the name of an output'),
        "False": ("succeeded", "it returned False, which is not kept"),
        "'text'": ("succeeded", "of type str, which is not kept"),
    }
    source = "".join(f"def f{number}(): return {value}\n" for number, value in enumerate(cases))
    local.serve(flow(local, source + "def work(context): return globals()['f' + context.fields['N']]()", "<retry/>"))
    local.send(*(request(N=number) for number in range(len(cases))))
    for run, (state, said) in zip(local.ended(len(cases)), cases.values(), strict=True):
        assert (run["state"], run["attempts"], said in run["reason"]) == (state, 1, True), run["reason"]


@pytest.mark.parametrize(
    ("change", "printed"),
    [
        ("sys.stdout = io.TextIOWrapper(sys.stdout.buffer, 'utf-8'); print('new')", ["new"]),
        ("sys.stderr = io.TextIOWrapper(sys.stderr.detach()); print('new', file=sys.stderr)", ["new"]),
        ("sys.stdout = os.fdopen(sys.stdout.fileno(), 'w'); print('new')", ["new"]),
        ("io.TextIOWrapper(sys.stdout.buffer).write('new ')", ["new"]),
        ("sys.stdout.close(); print('new', file=sys.stderr)", ["new"]),
        ("sys.stderr.close(); print('new')", ["new"]),
        ("sys.stdout = sys.stderr = None", []),
        ("del sys.stdout", []),
        ("sys.stdout = io.StringIO()", []),
        ("sys.stdout.reconfigure(encoding='ascii')", []),
        ("os.close(1); os.close(2)", []),
        ("os.dup2(os.open(os.devnull, os.O_WRONLY), 1); os.dup2(1, 2)", []),
    ],
)
def test_a_flow_that_changes_its_standard_streams_ends_as_it_says_and_spoils_no_other(local, change, printed):
    source = f"""
        import io, os, sys
        def work(context):
            print("café")
            print("error", file=sys.stderr)
            {change}
            context.log.info("logged")
            if context.fields:
                raise ValueError("no data")
    """
    local.serve(flow(local, source, attributes='concurrency="1"'))
    local.send(request(), request(), request(Fails=1))
    assert [run["state"] for run in local.ended(3)] == ["succeeded", "succeeded", "failed"]
    for number in (1, 2):
        assert sorted(local.show(number)["log"].split()) == ["café", "error", "info:", "logged", *printed]
    assert "ValueError: no data" in local.show(3)["log"]


def test_a_flow_that_leaves_its_standard_streams_as_they_were_keeps_its_worker(local):
    source = """
        import contextlib, os
        def work(context):
            with contextlib.redirect_stdout(None):
                print("hidden")
            print(os.getpid(), end="")
    """
    local.serve(flow(local, source, attributes='concurrency="1"'))
    local.send(request(), request())
    first, second = (int(local.show(run["id"])["log"]) for run in local.ended(2))
    assert first == second
