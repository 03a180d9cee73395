"""`<then>`: what starts after a run has succeeded."""

import pytest

from tests.support.job_server import DROP
from tests.support.site import orchestration, parameter, rest
from tests.support.tracking import DONE, job, track

pytestmark = pytest.mark.both_stores


NEXT = orchestration("NEXT", rest(parameter("source", "Report", "dynamic"), url="${SERVER}/next"))
OUTPUT = '<output name="Report">report.url</output>'


def test_then_starts_the_next_with_the_outputs_of_the_last_reply_and_only_on_success(site, server):
    server.answer_in_turn(None, {"state": "ENDED"}, None, DONE | {"report": {"url": "r&1"}})
    site.serve(job(track() + OUTPUT, outside="<then>NEXT</then>"), NEXT)
    site.cli("start", "JOB", "--wait", exit_code=1)
    first, second = site.json("start", "JOB", "--wait")
    assert (first["outputs"], second["parent_id"], second["origin"]) == ({"Report": "r&1"}, first["id"], "generated")
    assert [each.json for each in server.received if each.path == "/next"] == [{"source": "r&1"}]


def test_resolving_as_succeeded_starts_what_follows(local, server):
    server.answer_in_turn(DROP)
    local.serve(job('<track enabled="false"/>', outside="<then>NEXT</then>"), orchestration("NEXT", rest()))
    local.cli("start", "JOB", "--wait", exit_code=1)
    local.cli("resolve", 1, "--as", "succeeded")
    local.reaches(2, "succeeded")


def chain(name, then):
    return orchestration(name, rest(more='<track enabled="false"/>'), f"<then>{then}</then>")


def test_check_refuses_a_chain_that_loops(local):
    assert "endless loop: " in local.problems(chain("A", "B"), chain("B", "C"), chain("C", "A"))[0]
    assert "endless loop: A > A" in local.problems(chain("A", "A"))[0]


def test_check_suggests_a_name_for_a_misspelt_then(local):
    assert 'did you mean "NEXT"' in local.problems(chain("A", "NXT"), NEXT)[0]


def test_check_refuses_a_then_that_needs_a_field_which_no_output_gives(local):
    assert 'needs the field "Report", which no output gives' in local.problems(chain("A", "NEXT"), NEXT)[0]


def test_check_warns_of_a_then_after_a_job_that_is_not_tracked(local):
    local.write(job(OUTPUT, outside="<then>NEXT</then>"), NEXT)
    assert "succeeds as soon as the server accepts it" in local.cli("check").stderr
