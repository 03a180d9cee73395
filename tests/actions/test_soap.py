"""The mapping onto a WSDL, and what `check` proves of it."""

import pytest
from aiohttp import web
from lxml import etree

from tests.support.site import DATA, endpoint, orchestration, parameter, request, rest

NAME, DELAY = parameter("name", "n"), parameter("delay", 1)
XSI = "{http://www.w3.org/2001/XMLSchema-instance}"


def job(*parameters, operation="submit", wsdl=DATA / "jobs.wsdl", more="", outside="", attributes=""):
    settings = f"<url>${{SERVER}}</url><wsdl>{wsdl}</wsdl><operation>{operation}</operation>{more}"
    action = f"<webservice {attributes}>{settings}<parameters>{''.join(parameters)}</parameters></webservice>"
    return orchestration("JOB", action, outside)


def sent(site, *parameters, fields=(), **options):
    site.write(job(*parameters, **options))
    return etree.XML(site.preview("JOB", *fields)["body"].encode())


def content(envelope):
    return [(etree.QName(each).localname, each.text) for each in envelope.find("{*}Body")[0]]


@pytest.mark.parametrize(
    ("name", "value", "written"), [("delay", "0", "0"), ("urgent", "No", "false"), ("urgent", "False", "false")]
)
def test_a_branch_that_holds_zero_or_false_is_sent_as_that(local, name, value, written):
    assert content(sent(local, NAME, parameter(name, "V", "dynamic"), fields=[f"V={value}"]))[1] == (name, written)


def test_repeated_and_structured_fields_fill_lists(local):
    fields = [
        "Tag=a",
        "Tag=b",
        "Line[1]/amount=1.10",
        "Line[1]/@currency=EUR",
        "Line[2]/amount=2",
        "Line[2]/@currency=£",
    ]
    lines = parameter("line", "Line", "dynamic", as_="json")
    envelope = sent(local, NAME, DELAY, parameter("tag", "Tag", "dynamic"), lines, fields=fields)
    assert [each.text for each in envelope.iter("{*}tag")] == ["a", "b"]
    assert [(each.get("currency"), each[0].text) for each in envelope.iter("{*}line")] == [("EUR", "1.10"), ("£", "2")]


def test_absent_nil_and_empty_are_three_things(local):
    nil = f'<parameter><name>note</name><value xmlns:x="{XSI[1:-1]}" x:nil="true"/></parameter>'
    notes = [sent(local, NAME, DELAY, *note).find(".//{*}note") for note in ([], [nil], [parameter("note", "")])]
    assert [note if note is None else dict(note.attrib) for note in notes] == [None, {f"{XSI}nil": "true"}, {}]


def test_a_named_type_headers_and_the_only_value(local):
    types = parameter("target/@xsi:type", "Printer"), parameter("target/tray", 2)
    anything = parameter("extra/@xsi:type", "int"), parameter("extra/#text", 5)
    envelope = sent(local, NAME, DELAY, *types, *anything, parameter("Session/id", "s", in_="soap_header"))
    assert [envelope.find(f".//{{*}}{name}").get(f"{XSI}type").partition(":")[2] for name in ("target", "extra")] == [
        "Printer",
        "int",
    ]
    assert envelope.findtext("{*}Header/{urn:jobs}Session/{urn:jobs}id") == "s"
    assert sent(local, parameter(".", "J1"), operation="status").findtext("{*}Body/{urn:jobs}status") == "J1"


@pytest.mark.parametrize(
    ("parameters", "said"),
    [
        ([parameter("nmae", "n"), DELAY], 'parameter "nmae" is not in submit; did you mean "name"?'),
        ([DELAY], 'the WSDL requires "name"'),
        ([NAME], 'the WSDL requires "at" or "delay" or "urgent"'),
        ([NAME, DELAY, parameter("urgent", "true")], "exclude each other"),
        ([NAME, parameter("delay", "abc")], '"abc" is not a valid int'),
        ([NAME, parameter("delay", 2**31)], "is not a valid int"),
        ([NAME, parameter("at", "31/01/2027")], "is not a valid date, such as 2027-01-31"),
        ([NAME, parameter("urgent", "maybe")], "neither true nor false"),
        ([parameter("name", "x" * 41), DELAY], "exceeds the allowed maximum length of '40'"),
        ([NAME, DELAY, parameter("mode", "full")], "not an element of the set {'FULL', 'DELTA'}"),
        ([NAME, DELAY, parameter("from", 1)], 'the WSDL requires "to"'),
        ([NAME, DELAY, parameter("line/amount", 1)], 'the WSDL requires "line[1]/@currency"'),
        ([NAME, DELAY, *(parameter(f"tag[{n}]", n) for n in range(1, 5))], "passes the 3 that tag may have"),
        ([NAME, DELAY, parameter("mode", "null", as_="json")], "is nil, which mode may not be"),
        ([NAME, DELAY, parameter("target/tray", 1)], 'needs "target/@xsi:type" beside it, with one of: Printer'),
        ([NAME, DELAY, parameter("target/@xsi:type", "Printr")], 'did you mean "Printer"'),
        ([NAME, DELAY, parameter("note/inner", 1)], "takes one simple value"),
        ([NAME, DELAY, parameter("Session/id", 1, in_="soap_headr")], 'did you mean "soap_header"'),
        ([NAME, parameter("at", "due_at", "context")], "is not a valid date"),
    ],
)
def test_check_finds_a_wrong_mapping(local, parameters, said):
    assert any(said in problem for problem in local.problems(job(*parameters))), local.problems()


def test_check_reports_all_that_is_wrong_with_one_mapping_at_once(local):
    problems = local.problems(job("\n", parameter("mod", "FULL"), "\n", parameter("delay", "x")))
    assert [problem[:14] for problem in problems] == ["2: the WSDL re", '3: parameter "', '4: parameter "']
    assert 'did you mean "submit"?' in local.problems(job(operation="sumbit"))[0]


def test_a_field_that_its_type_refuses_fails_the_run_before_anything_is_sent(local, server):
    local.serve(job(NAME, DELAY, parameter("mode", "Mode", "dynamic"), outside="<retry/>"))
    [run] = local.json("start", "JOB", "Mode=HALF", "--wait", exit_code=1)
    assert (run["state"], run["attempts"], server.received) == ("failed", 1, [])
    assert 'parameter "mode": "HALF" is refused by the WSDL' in run["reason"]


def test_a_header_that_the_wsdl_lacks_has_the_value_of_each_run(local, server):
    header = {"in_": "soap_header", "namespace": "urn:extra"}
    local.serve(job(NAME, DELAY, parameter("fixed", "f", **header), parameter("own", "Own", "dynamic", **header)))
    local.send(request(Own="a"), request(Own="b"))
    local.ended(2)
    headers = (etree.XML(each.body).find("{*}Header") for each in server.received)
    assert sorted([each.text for each in found] for found in headers) == [["f", "a"], ["f", "b"]]


def test_scaffold_prints_an_orchestration_that_works(local):
    printed = local.cli("scaffold", DATA / "jobs.wsdl", "submit").stdout
    assert "optional: one of FULL, DELTA" in printed
    local.write(printed)
    envelope = etree.XML(local.preview("SUBMIT", "Name=n", "At=2027-01-31")["body"].encode())
    assert content(envelope) == [("name", "n"), ("at", "2027-01-31")]
    assert "status" in local.cli("scaffold", DATA / "jobs.wsdl").stdout
    assert "did you mean" in local.cli("scaffold", DATA / "jobs.wsdl", "sumbit", exit_code=1).stderr


def test_a_wsdl_is_fetched_once_with_its_imports_and_the_endpoints_credentials(local, server, monkeypatch):
    monkeypatch.setenv("TOKEN", "t0ken")
    server.answer = lambda got: web.Response(body=(DATA / got.path.lstrip("/")).read_bytes())
    parts = '<Secret name="t" env="TOKEN"/>', endpoint('<auth type="bearer" secret="t"/>')
    local.write(*parts, job(NAME, DELAY, wsdl="${SERVER}/jobs.wsdl", attributes='endpoint="server"'))
    local.cli("check")
    server.stop()
    local.cli("check")
    assert [(each.path, each.headers["Authorization"]) for each in server.received] == [
        *(("/jobs.wsdl", "Bearer t0ken"), ("/jobs.xsd", "Bearer t0ken"))
    ]


def test_a_wsdl_from_a_url_reads_no_local_file_and_a_login_page_is_not_kept(local, server):
    wsdl = (DATA / "jobs.wsdl").read_text().replace("jobs.xsd", (DATA / "jobs.xsd").as_uri())
    server.answer_in_turn(web.Response(text="<html/>"), web.Response(text=wsdl))
    assert "neither a WSDL nor a schema" in local.problems(job(NAME, DELAY, wsdl="${SERVER}/a"))[0]
    assert "may not import file:" in local.problems()[0]


SCHEMA = """<xs:schema xmlns:xs="http://www.w3.org/2001/XMLSchema" xmlns:j="urn:jobs" targetNamespace="urn:jobs"
    elementFormDefault="qualified"><xs:include schemaLocation="types/jobs.xsd"/>
  <xs:element name="Request"><xs:complexType><xs:sequence>
    <xs:element name="Identifier" type="xs:string"/><xs:element name="Day" type="xs:date"/>
    <xs:element name="Mode" type="j:Mode"/><xs:element name="Plant" type="xs:string" minOccurs="0"/>
  </xs:sequence></xs:complexType></xs:element></xs:schema>"""
WITH_SCHEMA = "<request_schema>request.xsd</request_schema>"


@pytest.fixture
def schema(local):
    local.put("request.xsd", SCHEMA)
    local.put("types/jobs.xsd", (DATA / "jobs.xsd").read_bytes())


@pytest.mark.usefixtures("schema")
def test_requests_are_validated_on_arrival(local, server):
    local.serve(orchestration("JOB", WITH_SCHEMA, rest(parameter("day", "Day", "dynamic"))))
    local.send(
        request(Mode=" FULL\n", Day="2027-01-31"), request(Day="31.1.2027", Mode="FULL"), request(Day="2027-01-31")
    )
    local.send(b'{"Mode": "DELTA", "Identifier": "JOB", "Day": "2027-02-01"}', content_type="application/json")
    local.ended(2)
    assert sorted(each.json["day"] for each in server.received) == ["2027-01-31", "2027-02-01"]
    wrong, lacking = (each["reason"] for each in local.rejected(2))
    assert "'31.1.2027' is not a valid value" in wrong
    assert "Missing child element" in lacking
    assert "does not fit request.xsd" in local.cli("start", "JOB", "Day=x", "Mode=FULL", exit_code=1).stderr


@pytest.mark.usefixtures("schema")
def test_check_holds_dynamic_parameters_against_the_schema(local):
    def said(*parameters):
        local.write(job(NAME, *parameters, outside=WITH_SCHEMA))
        return " ".join(each["text"] for each in local.json("check", exit_code=1 if local.problems() else 0))

    assert said(parameter("at", "Day", "dynamic"), parameter("mode", "Mode", "dynamic")) == ""
    assert 'the field "Dya" is not in request.xsd; did you mean "Day"?' in said(parameter("at", "Dya", "dynamic"))
    assert "is not a valid int, and request.xsd allows that" in said(parameter("delay", "Day", "dynamic"))
    assert 'lets "Plant" be absent' in said(DELAY, parameter("note", "Plant", "dynamic"))


def test_check_warns_of_a_name_that_no_reply_can_have(local):
    local.write(job(NAME, DELAY, more="<job_id>//ID</job_id><failed>//Fault/faultcode = 'a/b'</failed>"))
    assert [each["text"] for each in local.json("check")] == ['the WSDL has no "ID"; did you mean "id"?']
