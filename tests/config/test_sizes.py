"""Past its limit of size or nesting, an input gets a clear refusal. Files to import are in test_imports.py."""

import json
import re

import pytest
import requests
from aiohttp import web

from orchestrator.config import sources
from orchestrator.runs.history import RunFilter, list_runs
from tests.support.console import serving
from tests.support.site import endpoint, orchestration, parameter, request, rest
from tests.support.waiting import until

CROWDED = "<X " + " ".join(f"a{number}=''" for number in range(1001)) + "/>"
REFERENCE = '<v href="#t"/>'
NUMBERS = """<schema xmlns="http://www.w3.org/2001/XMLSchema"><element name="Request"><complexType><sequence>
<element name="N" type="int" maxOccurs="unbounded"/></sequence></complexType></element></schema>"""


def nested(depth):
    return "[" * depth + "]" * depth


def selecting(expression, attributes=""):
    return orchestration("JOB", rest(more=f"<job_id {attributes}>{expression}</job_id>"))


def test_a_message_past_a_limit_is_rejected_and_the_next_one_runs(local):
    local.put("numbers.xsd", NUMBERS)
    local.serve(
        orchestration("JOB", rest()), orchestration("TYPED", "<request_schema>numbers.xsd</request_schema>", rest())
    )
    local.send(
        request(Y=CROWDED),
        request(Y="<a>" * 300 + "</a>" * 300),
        request("TYPED", N="x</N><N>" * 200_000),
    )
    as_json = [
        json.dumps({"Identifier": "TYPED", "N": {f"@a{number}": "" for number in range(1001)}}),
        f'{{"Identifier": "JOB", "N": {"9" * 5000}}}',
    ]
    local.send(*map(str.encode, as_json), content_type="application/json")
    local.send(request())
    reasons = [each["reason"] for each in local.rejected(5)]
    said = ["1,000 attributes", "Excessive depth", "not a valid value", "1,000 attributes", "4,000 digits"]
    assert [words in reason for words, reason in zip(said, reasons, strict=True)] == [True] * 5, reasons
    assert not any("XML_PARSE_HUGE" in reason or "sys." in reason for reason in reasons)
    assert local.ended()[0]["state"] == "succeeded"


@pytest.mark.parametrize(
    ("path", "reply", "said"),
    [
        ("v", lambda: f'{{"v": {nested(127)}}}', None),
        ("v", lambda: f'{{"v": {nested(128)}}}', "past a limit"),
        ("v", lambda: json.dumps({"v": "x" * (4 << 20)}), "larger than 4 MiB"),
        ("//v", lambda: f"<r><v>1</v>{CROWDED}</r>", "past a limit"),
        (
            "//v",
            lambda: f"<E><Body>{REFERENCE * 2000}<t id='t'>{'x' * 10_000}</t></Body></E>",
            "past a limit",
        ),
    ],
)
def test_a_reply_past_a_limit_gives_no_output_and_leaves_the_history_readable(local, server, path, reply, said):
    server.answer = lambda _: web.Response(text=reply())
    local.serve(orchestration("JOB", rest(more=f'<output name="V">{path}</output>')))
    local.send(request())
    [run] = local.ended()
    assert (run["state"], bool(run["outputs"])) == ("succeeded", not said)
    assert (said or "") in run["reason"]


def test_a_field_that_is_json_nested_too_deeply_fails_its_run(local):
    local.write(orchestration("JOB", rest(parameter("n", "N", "dynamic", as_="json"))))
    assert "128 deep" in local.cli("preview", "JOB", f"N={nested(129)}", exit_code=1).stderr


def test_a_secret_that_is_too_long_is_not_read(local):
    local.put("key", "x" * 40_000)
    local.serve('<Secret name="key" file="key"/>', orchestration("JOB", rest(parameter("key", "key", "secret"))))
    local.send(request())
    until(lambda: local.count("state = 'queued' AND reason LIKE '%at most 32,768 characters%'"))


def test_a_file_that_no_broker_carries_is_not_read_to_its_end(local):
    local.write(orchestration("JOB", rest()))
    assert "past 16 MiB" in local.cli("preview", "JOB", "--request", "/dev/zero", exit_code=1).stderr


@pytest.mark.parametrize(
    ("part", "said"),
    [
        (lambda: selecting("(" * 1000 + "a" + ")" * 1000), "128 deep"),
        (lambda: selecting("||".join("a" * 600)), "128 deep"),
        (lambda: selecting("a", 'pattern="a{99999999999999999999}"'), "not a regular expression"),
        (lambda: selecting("a", f'pattern="{"(" * 1000}{")" * 1000}"'), "not a regular expression"),
        (lambda: orchestration("JOB", rest(parameter("a", "due_at", "context", offset="PT999999999H"))), "a century"),
        (lambda: endpoint(CROWDED), "1,000 attributes"),
        (
            lambda: (
                f'<Variable name="a">{"x" * 1000}</Variable><Variable name="b">{"${a}" * 1000}</Variable>'
                + "".join(f'<Variable name="v{number}">${{b}}</Variable>' for number in range(200))
            ),
            "128 million characters",
        ),
    ],
)
def test_a_configuration_past_a_limit_is_an_error(local, part, said):
    assert said in local.problems(part())[0]


@pytest.mark.both_stores
def test_a_list_of_runs_reads_no_large_fields_unless_it_prints_them(local):
    local.serve(orchestration("JOB", rest()))
    local.send(request(N="x" * 20_000), request(N="y"))
    assert [len(run["fields"]["N"]) for run in local.ended(2)] == [20_000, 1]
    assert [run.fields for run in list_runs(local.store, RunFilter(), 0)] == [{"N": "y"}, None]
    assert len(local.show(1)["fields"]["N"]) == 20_000


@pytest.mark.parametrize(
    ("items", "last", "fits"), [(1, "b", True), (1, "a", False), (3000, "b", True), (3000, "a", False)]
)
def test_a_request_of_any_size_is_held_to_its_whole_schema(desk, items, last, fits):
    text = (
        '<element name="Text"><simpleType><restriction base="string">'
        '<minLength value="5000"/></restriction></simpleType></element>'
    )
    item = (
        '<element name="Item" maxOccurs="unbounded"><complexType>'
        '<attribute name="id" type="ID"/></complexType></element>'
    )
    desk.put("items.xsd", re.sub('<element name="N".*?/>', text + item, NUMBERS))
    desk.deploy(orchestration("JOB", "<request_schema>items.xsd</request_schema>", rest()))
    listed = [{"@id": name} for name in ("a", *(f"n{number}" for number in range(items)), last)]
    body = json.dumps({"Identifier": "JOB", "Text": "я<\r\n" * 200_000, "Item": listed})
    desk.send(body.encode(), content_type="application/json")
    assert desk.take_in() == ["run 1" if fits else "rejection 1"]


def test_a_long_output_keeps_no_more_than_its_two_ends(local):
    local.serve(orchestration("JOB", "<command><arg>seq</arg><arg>200000</arg></command>"))
    local.cli("start", "JOB", "--wait")
    log = local.show(1)["log"]
    assert (log[:4], log[-7:], 120_000 < len(log) < 128 * 1024 + 100) == ("1\n2\n", "\n200000", True)


def test_a_configuration_has_a_limit_over_all_its_files(local, monkeypatch):
    monkeypatch.setattr(sources, "_TOTAL_LIMIT", 5000)
    for number in range(3):
        local.put(f"parts/{number}.xml", orchestration(f"JOB{number}", rest()) + " " * 3000)
    assert ["2.xml is not read" in each for each in local.problems("<Include>parts/*.xml</Include>")] == [True]


def test_long_headers_and_a_long_comment_are_refused(tmp_path):
    with serving(tmp_path, orchestration("JOB", rest())) as (api, _):
        assert requests.get(f"{api.url}/api/v1/me", headers={"X": "x" * 33_000}).status_code == 431
        assert "2,000" in api.site.cli("start", "JOB", "-m", "x" * 2001, exit_code=2).stderr
