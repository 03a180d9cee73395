"""A plugin's mistakes are reported clearly, and harm nothing else."""

import subprocess
import sys
from textwrap import indent

import pytest
from lxml import etree

from orchestrator.actions.protocol import Tools
from orchestrator.compiler.compiler import compile_file, compile_snapshot
from orchestrator.model.runs import Job, Step
from tests.support.clock import at
from tests.support.site import REPOSITORY, orchestration, parameter, rest
from tests.support.waiting import until

PLUGIN = """
import asyncio
from dataclasses import dataclass
from datetime import timedelta
from orchestrator.plugin import *

CALLS = []

@dataclass(frozen=True, kw_only=True)
class Rest(PluginSettings):
    note: str = child(TEXT, "", "")

class Acme(PluginAction[Rest]):
    async def submit(self, job, tools):
        CALLS.append(job.submission_key)
{submit}
{more}

ACME = ActionType("{tag}", Rest, Acme)
"""
DONE = 'return Outcome(State.SUCCEEDED, "done")'
STARTED = 'return Outcome(State.RUNNING, "started", job_id="J1")'
TRACKED = "is_tracked, poll_every = True, timedelta(seconds=0.05)\n"
JOB, OTHER = orchestration("JOB", "<acme/>"), orchestration("OTHER", rest())
PASSWORD = "a-long-password"


def code(submit=DONE, more="", tag="acme"):
    return PLUGIN.format(submit=indent(submit, " " * 8), more=indent(more, " " * 4), tag=tag)


@pytest.fixture
def acme(packages):
    return lambda *parts, **named: packages.add("acme", code(*parts, **named), actions="acme = acme:ACME")


def calls():
    return sys.modules["acme"].CALLS


def group_of(compilation):
    return compilation.require().action("JOB", Step.ACTION).group.name


def run_once(site, *parts):
    site.serve(*(parts or [JOB]))
    site.cli("start", "JOB")
    return site.ended()[0]


@pytest.mark.parametrize(
    ("text", "said"),
    [
        ("import absent_library", "loading acme:ACME raised ModuleNotFoundError: No module named 'absent_library'"),
        ("raise SystemExit(3)", "raised SystemExit: 3"),
        ("ACME = 5", 'has to name an ActionType with the tag "acme"'),
        (code().replace("@dataclass(frozen=True, kw_only=True)", ""), "Rest lacks @dataclass"),
        (code().replace("child(TEXT", "child(str"), "is neither a kind of value"),
    ],
)
def test_a_plugin_that_does_not_load_refuses_only_what_uses_it(local, packages, text, said):
    packages.add("acme", text, actions="acme = acme:ACME")
    local.write(OTHER)
    assert said in local.cli("check").stderr
    local.cli("schema")
    assert any(said in problem for problem in local.problems(JOB))


@pytest.mark.parametrize("tag", ["rest", "flow", "tags"])
def test_a_plugin_cannot_take_a_built_in_name(local, packages, tag):
    packages.add("acme", code(tag=tag), actions=f"{tag} = acme:ACME")
    local.write(OTHER)
    assert "<Orchestration> already has a setting of that name" in local.cli("check").stderr
    assert local.preview("OTHER")["method"] == "POST"


def test_of_two_plugins_with_one_name_neither_is_used(local, packages, acme):
    acme()
    packages.add("other", code(), actions="acme = other:ACME")
    assert any("the plugin other has that name too" in problem for problem in local.problems(JOB))


def test_an_unknown_element_may_be_a_missing_plugin(local):
    assert any("install the plugin on this host" in problem for problem in local.problems(JOB))


def test_a_class_named_like_a_built_in_one_leaves_the_schema_valid(local, acme):
    acme()
    schema = etree.XMLSchema(etree.XML(local.cli("schema").stdout_bytes))
    assert schema.validate(etree.XML(local.text_of(JOB, OTHER)))


def test_a_configuration_that_uses_no_plugin_imports_none(local, acme):
    acme()
    local.write(OTHER, orchestration("CYCLE", "<command><arg>true</arg></command>"))
    compiling = "from orchestrator.compiler.compiler import compile_file; compile_file(sys.argv[1]).require()"
    subprocess.run(
        [sys.executable, "-c", f"import sys; {compiling}; assert 'acme' not in sys.modules", local.config], check=True
    )


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        ((DONE, "def __init__(self, *_): 1 / 0"), "the plugin acme failed to compile <acme>: ZeroDivisionError"),
        ((DONE, "def check(self, _): 1 / 0"), "the plugin acme failed in check: ZeroDivisionError"),
        ((DONE, "def submit(self, job, tools): ..."), "needs `async def submit`"),
    ],
)
def test_an_exception_while_compiling_is_an_error_at_the_element(local, acme, parts, said):
    acme(*parts)
    [problem] = local.problems(JOB)
    assert problem.startswith("2: ")
    assert said in problem


def test_an_exception_in_preview_names_the_plugin(local, acme):
    acme(more="def preview(self, job): 1 / 0")
    local.write(JOB)
    assert "the plugin acme failed in preview: ZeroDivisionError" in local.cli("preview", "JOB", exit_code=1).stderr


@pytest.mark.parametrize(
    ("submit", "said"),
    [
        ("1 / 0", "failed in submit: ZeroDivisionError"),
        ("raise SystemExit", "failed in submit: SystemExit"),
        ("raise asyncio.CancelledError", "failed in submit: CancelledError"),
        ("await asyncio.sleep(60)", "within its timeout of 1 s"),
        ("return None", "has to return an Outcome"),
        (STARTED, "it returned the state running"),
        ('return Outcome(State.SUCCEEDED, "", outputs={"a": object()})', "TypeError"),
    ],
)
def test_a_submission_that_goes_wrong_is_unknown_and_is_not_sent_again(local, acme, submit, said):
    acme(submit)
    run = run_once(local, orchestration("JOB", '<acme timeout="PT1S"/><retry backoff="PT1S"/>'), OTHER)
    assert (run["state"], said in run["reason"]) == ("unknown", True), run["reason"]
    local.clock.jump(minutes=5)
    local.cli("start", "OTHER")
    assert ([each["state"] for each in local.ended(2)], len(calls())) == (["unknown", "succeeded"], 1)


def test_an_idempotent_submission_in_doubt_is_resent_with_its_key(local, acme):
    acme(f"assert CALLS[1:]\n{DONE}")
    local.serve(orchestration("JOB", '<acme idempotent="true"/>'))
    local.cli("start", "JOB")
    local.reaches(1, "succeeded")
    assert (len(calls()), len(set(calls()))) == (2, 1)


def test_a_node_that_may_not_send_does_not_call_the_plugin(local, acme):
    acme()
    local.write(JOB)
    action = compile_file(local.config).require().action("JOB", Step.ACTION)
    job = Job(1, "JOB", at("2027-01-04"), {}, "key", may_send=lambda: False)
    with pytest.raises(StopIteration) as ended:
        action.submit(job, Tools(None, None, None)).send(None)
    assert (ended.value.value.state, calls()) == ("queued", [])


@pytest.mark.parametrize(
    "submit",
    [
        "raise ValueError(self.values(job))",
        "said = str(self.values(job))\n"
        "return Outcome(State.FAILED, said, request=said, reply=said, log=said, job_id=said, outputs={'a': said})",
    ],
)
def test_secrets_are_masked_in_all_that_a_plugin_says(local, acme, monkeypatch, log, submit):
    acme(submit, "def preview(self, job): return Preview('SEND', '', body=to_json(self.values(job)))")
    monkeypatch.setenv("ACME_PASSWORD", PASSWORD)
    action = f"<acme><parameters>{parameter('password', 'acme', 'secret')}</parameters></acme>"
    run = run_once(local, '<Secret name="acme" env="ACME_PASSWORD"/>', orchestration("JOB", action))
    assert ("***" in run["reason"], local.preview()["body"]) == (True, '{"password":"***"}')
    assert PASSWORD.encode() not in local.stored_bytes() + str(log).encode()


@pytest.mark.parametrize("mistake", ["1 / 0", 'return Outcome(State.QUEUED, "not found")'])
def test_a_poll_that_goes_wrong_is_repeated_and_never_resends_the_job(local, acme, mistake):
    poll = f"async def poll(self, job, tools):\n    CALLS.append(job.job_id)\n    if CALLS[2:]: {DONE}\n    {mistake}"
    acme(STARTED, TRACKED + poll)
    assert (run_once(local)["state"], calls()[1:]) == ("succeeded", ["J1", "J1"])


def test_a_tracked_job_is_cancelled_through_its_plugin(local, acme):
    cancel = 'can_cancel = True\nasync def cancel(self, job, tools): return Outcome(State.CANCELLED, "stopped")'
    acme(STARTED, f"{TRACKED}async def poll(self, job, tools): {STARTED}\n{cancel}")
    local.serve(JOB)
    local.cli("start", "JOB")
    local.reaches(1, "running")
    local.cli("cancel", 1)
    assert local.reaches(1, "cancelled")["reason"].endswith("stopped")


def test_a_lookup_settles_a_submission_in_doubt(local, acme):
    found = 'return Outcome(State.SUCCEEDED, "found", job_id="J1")'
    acme("1 / 0", f"lookup_policy = LookupPolicy()\nasync def look_up(self, job, tools): {found}")
    local.serve(JOB)
    local.cli("start", "JOB")
    assert (local.reaches(1, "succeeded")["job_id"], len(calls())) == ("J1", 1)


@pytest.mark.both_stores
def test_a_node_without_the_plugin_runs_the_rest_and_leaves_its_runs_queued(local, packages, acme):
    local.write(OTHER)
    lacking = local.spawn(environment={"PYTHONPATH": str(REPOSITORY)})
    acme()
    local.config = local.put("elsewhere/orchestration.xml", local.text_of(JOB, OTHER))
    local.cli("apply", "--replace")
    packages.remove("acme")
    local.cli("start", "JOB")
    local.cli("start", "OTHER")
    local.reaches(2, "succeeded")
    until(lambda: "no installed plugin adds the action <acme>" in (local.runs()[0]["reason"] or ""))
    lacking.terminate()
    assert (lacking.wait(), local.runs()[0]["state"]) == (0, "queued")
    acme()
    local.serve()
    local.clock.jump(seconds=10)
    local.reaches(1, "succeeded")
    assert len(calls()) == 1


def test_a_stored_revision_compiles_without_the_plugin_whose_outputs_it_passes_on(local, packages, acme):
    acme(more='output_names = ("Ticket",)')
    follower = orchestration("NEXT", rest(parameter("a", "Ticket", "dynamic")))
    local.write(orchestration("JOB", "<acme/><then>NEXT</then>"), follower)
    (compilation := compile_file(local.config)).require()
    packages.remove("acme")
    assert group_of(compile_snapshot(compilation.snapshot)) == group_of(compilation)
