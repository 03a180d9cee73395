"""Past its limit of size or nesting, an input gets a clear refusal. Files to import are in test_imports.py."""

import json
import re

import pytest
import requests
from aiohttp import web

from orchestrator.compiler import request_schema
from orchestrator.compiler.compiler import compile_file, compile_snapshot
from orchestrator.config import sources
from orchestrator.model.messages import JobRequest
from orchestrator.runs.filters import RunFilter
from orchestrator.runs.history import list_runs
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


def optional(prefix, count):
    return "".join(f'<element name="{prefix}{number}" minOccurs="0"/>' for number in range(count))


def write_schema(site, content, declarations=""):
    root = f'<element name="Request"><complexType>{content}</complexType></element>'
    namespaces = 'xmlns="http://www.w3.org/2001/XMLSchema" xmlns:t="urn:t" targetNamespace="urn:t"'
    site.put("wide.xsd", f"<schema {namespaces}>{root}{declarations}</schema>")
    site.write(orchestration("JOB", "<request_schema>wide.xsd</request_schema>", rest()))


@pytest.mark.parametrize(
    ("content", "declarations"),
    [
        (f"<sequence>{optional('A', 1001)}</sequence>", ""),
        (
            f'<sequence>{optional("A", 501)}<group ref="t:more" minOccurs="0"/></sequence>',
            f'<group name="more"><sequence>{optional("B", 500)}</sequence></group>',
        ),
        (
            f'<complexContent><extension base="t:base"><sequence>{optional("A", 501)}</sequence></extension>'
            "</complexContent>",
            f'<complexType name="base"><sequence>{optional("B", 500)}</sequence></complexType>',
        ),
    ],
    ids=["plain", "named group", "base type"],
)
def test_a_schema_with_too_many_optional_elements_in_a_row_is_refused(local, content, declarations):
    write_schema(local, content, declarations)
    assert local.problems() == [
        "2: the schema wide.xsd does not load: a sequence has 1,001 optional elements in a row, and the limit is "
        "1,000; use <all> in place of <sequence>, or nest some of them in an element of their own"
    ]


@pytest.mark.parametrize("group", ["all", "sequence"])
def test_a_schema_may_have_thousands_of_optional_elements_that_are_not_in_a_row(local, group):
    blocks = (f'{optional(f"A{number}_", 100)}<element name="R{number}"/>' for number in range(20))
    write_schema(local, f"<{group}>{''.join(blocks)}</{group}>")
    schema = compile_file(local.config).require().orchestrations["JOB"].request_schema
    assert schema.required_fields() == [f"R{number}" for number in range(20)]
    schema.validate(JobRequest("JOB", dict.fromkeys(["A19_99", *schema.required_fields(), "A0_0"], "x")))


def test_a_stored_revision_compiles_although_its_schema_is_past_the_limit(local, monkeypatch):
    monkeypatch.setattr(request_schema, "_MOST_OPTIONAL", 10)
    write_schema(local, f"<sequence>{optional('A', 11)}</sequence>")
    refused = compile_file(local.config)
    assert not refused.revision
    assert compile_snapshot(refused.snapshot).revision


def test_thousands_of_wrong_names_are_all_reported_and_the_first_ones_get_a_hint(local):
    secrets = [f'<Secret name="password_{number}" env="P{number}"/>' for number in range(2000)]
    wrong = [parameter(f"p{number}", f"pasword_{number}", "secret") + "\n" for number in range(2000)]
    short_list = orchestration("LAST", rest(url="/jobs", attributes='endpoint="sever"'))
    *found, last = local.problems(*secrets, endpoint(), orchestration("JOB", rest(*wrong)), short_list)
    assert ["did you mean" in each for each in found] == [True] * 500 + [False] * 1500
    assert found[499].endswith('did you mean "password_499"?')
    assert "no <Secret> has this name; known: password_0, password_1," in found[500]
    assert last.endswith('did you mean "server"?')
