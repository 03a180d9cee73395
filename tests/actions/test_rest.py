"""Bodies, job ids and judging a reply."""

import asyncio
from urllib.parse import parse_qs

import pytest
from aiohttp import web
from lxml import etree

from tests.support.job_server import envelope
from tests.support.site import endpoint, orchestration, parameter, rest

TEXT = 'a&b=<c> "d"\r\né'


def result(site, server, answer, more):
    server.answer = lambda _: answer
    site.serve(orchestration("JOB", rest(more=more)))
    site.cli("start", "JOB")
    return site.ended()[0]


def test_a_form_body(local):
    local.write(
        orchestration(
            "JOB", rest(parameter("a[b]", "V", "dynamic"), parameter("n", "N", "dynamic"), more="<body>form</body>")
        )
    )
    shown = local.preview("JOB", f"V={TEXT}", "N=1", "N=2")
    assert parse_qs(shown["body"]) == {"a[b]": [TEXT], "n": ["1", "2"]}
    assert shown["headers"]["Content-Type"] == "application/x-www-form-urlencoded"


def test_an_xml_body(local):
    values = (
        parameter("job/@xmlns", "urn:x"),
        parameter("job/@id", "V", "dynamic"),
        parameter("job/tag", "N", "dynamic"),
    )
    local.write(orchestration("JOB", rest(*values, parameter("job/name", "V", "dynamic"), more="<body>xml</body>")))
    job = etree.XML(local.preview("JOB", f"V={TEXT}", "N=1", "N=2")["body"].encode())
    assert (job.tag, job.get("id"), [each.text for each in job]) == ("{urn:x}job", TEXT, ["1", "2", TEXT])
    two_roots = orchestration("JOB", rest(parameter("a", 1), parameter("b c", 2), more="<body>xml</body>"))
    assert "one root element" in local.problems(two_roots)[0]


@pytest.mark.parametrize(
    ("answer", "selection", "job_id"),
    [
        ({"text": '\ufeff{"job": {"id": 12345678901234567890}}'}, "<job_id>job.id</job_id>", "12345678901234567890"),
        ({"text": '<j:job xmlns:j="urn:x" j:id=" 7 "/>'}, "<job_id>/job/@id</job_id>", "7"),
        ({"text": "<id>é</id>", "charset": "latin-1"}, "<job_id>//id</job_id>", "é"),
        ({"text": envelope('<r><id href="#a"/></r><multiRef id="a">9</multiRef>')}, "<job_id>//r/id</job_id>", "9"),
        ({"headers": {"Location": "/jobs/8"}}, '<job_id from="header" pattern="[^/]+$">location</job_id>', "8"),
        ({"text": "J-5\r\n"}, '<job_id from="text"/>', "J-5"),
        ({"text": "started as 6."}, '<job_id from="text" pattern="as (\\d+)"/>', "6"),
    ],
)
def test_the_job_id_comes_from_any_part_of_the_reply(local, server, answer, selection, job_id):
    assert result(local, server, web.Response(**answer), selection)["job_id"] == job_id


SUCCEEDED, FAILED = "<succeeded>status == 'ok'</succeeded>", "<failed>status == 'error'</failed>"


@pytest.mark.parametrize(
    ("body", "conditions", "state"),
    [
        ('{"status": "error"}', FAILED, "failed"),
        ('{"status": "other"}', FAILED, "succeeded"),
        ("<html>Sign in</html>", FAILED, "unknown"),
        ('{"status": "ok"}', SUCCEEDED, "succeeded"),
        ('{"status": "other"}', SUCCEEDED, "failed"),
        ("", SUCCEEDED, "unknown"),
        ('{"status": "other"}', SUCCEEDED + FAILED, "unknown"),
        ('{"ok": "false"}', "<succeeded>ok</succeeded>", "failed"),
        ("<r><ok>false</ok></r>", "<succeeded>//ok</succeeded>", "failed"),
        ('<r xmlns:x="urn:x"><error x:nil="true"/><error/></r>', "<failed>//error</failed>", "succeeded"),
        ('<r><error code="5"/></r>', "<failed>//error</failed>", "failed"),
        ("<r><ok>false</ok><ok>0</ok></r>", "<succeeded>//ok</succeeded>", "failed"),
        ('{"part": 0.1}', "<succeeded>part == `0.1`</succeeded>", "succeeded"),
        ("0 errors", '<failed from="text" pattern="^[1-9]\\d* errors"/>', "succeeded"),
    ],
)
def test_conditions_judge_the_submissions_own_reply(local, server, body, conditions, state):
    assert result(local, server, web.Response(text=body), conditions)["state"] == state


@pytest.mark.parametrize(
    ("condition", "said"),
    [
        ('state == "DONE"', "write 'DONE'"),
        ("ok == true", "write `true`"),
        ("code == 8", "code == `8`"),
        ("lenght(a) > `1`", 'did you mean "length"'),
        ("//state = DONE", "write 'DONE'"),
        ("//p:state", "leave out any prefixes"),
    ],
)
def test_a_condition_that_would_silently_mislead_is_refused(local, condition, said):
    assert said in local.problems(orchestration("JOB", rest(more=f"<succeeded>{condition}</succeeded>")))[0]


@pytest.mark.parametrize(
    ("chunk", "said"),
    [(b"x" * 2**20, "cut off at 16 MiB"), (b"x", "no complete answer within 2 s")],
    ids=["large", "slow"],
)
def test_a_reply_that_never_ends_is_cut_off(local, server, chunk, said):
    async def endless():
        while True:
            yield chunk
            await asyncio.sleep(0.01)

    server.answer = lambda _: web.Response(body=endless())
    local.serve(
        endpoint("<timeout>PT2S</timeout>"), orchestration("JOB", rest(url="/", attributes='endpoint="server"'))
    )
    [run] = local.json("start", "JOB", "--wait", exit_code=1)
    assert (run["state"], said in run["reason"]) == ("unknown", True)
