"""Every problem at once, and files as people save them."""

import re

import pytest
from lxml import etree

from orchestrator.compiler.reference import generated_files
from tests.support.site import REPOSITORY, endpoint, orchestration, parameter, request, rest, scheduler

CLEAN = """<?xml version="1.0" encoding="UTF-8"?>
<BatchOrchestration timezone="Europe/London">
  <Orchestration enabled="true">
    <Identifier>JOB</Identifier>
    <scheduler><scheduled_time>02:30:00</scheduled_time><duration_in_days>2</duration_in_days></scheduler>
    <webservice>
      <url>http://127.0.0.1:9/spss</url>
      <jobLocationURI>spsscr:///Zürich</jobLocationURI>
      <notificationEnabled>true</notificationEnabled>
      <parameters><parameter><name>Région</name><value>a b</value><type>static</type></parameter></parameters>
    </webservice>
  </Orchestration>
</BatchOrchestration>
"""


def around_values(text, before, after):
    return re.sub(r">([^<>\n]+)</", lambda match: f">{before}{match[1]}{after}</", text).encode()


SAVED = {
    "bom": lambda text: text.encode("utf-8-sig"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "utf-16": lambda text: text.replace("UTF-8", "UTF-16").encode("utf-16"),
    "utf-16 that still says utf-8": lambda text: text.encode("utf-16"),
    "latin-1": lambda text: text.replace("UTF-8", "ISO-8859-1").encode("latin-1"),
    "blank line first": lambda text: f"\n  {text}".encode(),
    "bom and a blank line first": lambda text: f"\n{text}".encode("utf-8-sig"),
    "utf-8 that says utf-16": lambda text: text.replace("UTF-8", "utf-16").encode(),
    "spaces": lambda text: around_values(text, "  ", "\t "),
    "line breaks": lambda text: around_values(text, "\n    ", "\n  "),
    "comments": lambda text: around_values(text, "<!-- a --> ", " <!-- b -->"),
    "cdata": lambda text: around_values(text, "\n<![CDATA[", "]]>\n"),
    "namespace": lambda text: re.sub(r"\n<(\w+)", r'\n<\1 xmlns="urn:x"', text, count=1).encode(),
    "xsi": lambda text: re.sub(
        r"\n<(\w+)",
        r'\n<\1 xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:schemaLocation="a b"',
        text,
        count=1,
    ).encode(),
    "as typed": lambda text: (
        text.replace("true", "TRUE").replace("static", "Static").replace("02:30:00", "2:30").encode()
    ),
}


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_configuration_as_people_save_it_gives_the_clean_result(local, save):
    def result(content):
        local.config.write_bytes(content)
        return local.preview(), local.json("next", "--from", "2027-01-01", "--count", 2)

    assert result(save(CLEAN)) == result(CLEAN.encode())
    assert "spsscr:///Zürich" in local.preview()["body"]


@pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)
def test_a_request_as_people_save_it_gives_the_clean_result(local, save):
    clean = CLEAN.splitlines(True)[0] + request(City="Zürich Ost").decode().replace(">", ">\n", 1)
    local.write(orchestration("JOB", rest(parameter("city", "City", "dynamic"))))
    assert local.preview("JOB", "--request", local.put("r.xml", save(clean)))["body"] == '{"city":"Zürich Ost"}'


def test_every_problem_is_reported_at_once_with_its_line(local):
    local.write(
        orchestration("A", rest(url="/x", attributes='endpoint="sever"')),
        endpoint("<timeout>30</timeout>"),
        orchestration("A", scheduler(scheduled_tim="02:30"), rest()),
        orchestration("B", rest(parameter("p", "${NOPE}"), parameter("q", "x", as_="integer"))),
    )
    lines = local.cli("check", exit_code=1).stderr.replace(str(local.folder) + "/", "").splitlines()
    assert lines == [
        'orchestration.xml:2: endpoint "sever" is not declared; did you mean "server"?',
        'orchestration.xml:3: <timeout> "30" is not an ISO 8601 duration, such as PT30S, PT15M, PT2H or P1D',
        'orchestration.xml:4: <scheduler> has no element <scheduled_tim>; did you mean "scheduled_time"?',
        'orchestration.xml:4: Identifier "A" is already used at orchestration.xml:2; rename one',
        'orchestration.xml:5: parameter "q": "x" is not an integer; write digits alone, with no separators',
        'orchestration.xml:5: variable "NOPE" is not declared; known: SERVER',
        "6 problems found",
    ]


@pytest.mark.parametrize(
    ("parts", "said"),
    [
        ([scheduler(every="P15M"), rest()], "write minutes as PT15M"),
        ([scheduler(every="PT0S"), rest()], "longer than zero"),
        ([scheduler(every="PT1.5S"), rest()], "whole seconds"),
        ([scheduler(scheduled_time="2.30"), rest()], "not a time of day"),
        ([scheduler(scheduled_time="24:00"), rest()], "not a time of day"),
        ([scheduler(scheduled_time="02:30Z"), rest()], "with no zone"),
        ([scheduler(scheduled_time="2:30", every="PT1H"), rest()], "keep one kind"),
        ([scheduler(duration_in_days=1), rest()], "does not say when"),
        ([scheduler(scheduled_time="2:30", duration_in_days=0), rest()], "from 1 to"),
        ([scheduler(every="PT1H", timezone="Europe/Londn"), rest()], 'did you mean "Europe/London"'),
        ([scheduler(every="PT1H"), rest(parameter("a", "A", "dynamic"))], "which the timer lacks"),
        ([scheduler(every="PT1H", queue_name="orchestrator.requests")], "a <queue_name> of their own"),
        ([rest(url="http://me:pw@127.0.0.1/")], "user name or password"),
        ([rest(url="127.0.0.1/jobs")], "is not a URL"),
        ([rest(url="http://{host}/")], "not in its host"),
        ([rest(url="${SERVER}/{account}")], "neither a path parameter nor a context value"),
        ([rest(parameter("a", 1, in_="path"))], "the URL has no {a}"),
        ([rest(parameter("a", 1), parameter("a", 2))], "given twice"),
        ([rest(parameter("a", 1), parameter("a/b", 2))], "another parameter makes it a value"),
        ([rest(parameter("a[2]", 1))], "leaves a gap"),
        ([rest(parameter("a[0]", 1))], "positions count from 1"),
        ([rest(parameter("a", "due_dat", "context"))], 'did you mean "due_date"'),
        ([rest(parameter("a", "due_date", "context", format="yyyyMMdd"))], "not a strftime format"),
        ([rest(parameter("a", "due_date", offset="P1D"))], "need <type>context</type>"),
        ([rest(parameter("a", "1,5", as_="number"))], "decimal point"),
        ([rest(parameter("Bad Name", "1", in_="header"))], "cannot be sent as a header"),
        ([rest(parameter("a", "<b>c</b>"))], "holds a value"),
        ([rest(more="<job_id>a..b</job_id>")], "not a JMESPath"),
        ([rest(), rest()], "already on line"),
        ([rest(), "<enabled>false</enabled>"], "write it as an attribute"),
        (["<flow>missing.py:f</flow>"], "cannot read"),
        (["<flow>f.py</flow>"], "a file and a function"),
        (["<flow>f.py:prepar</flow>"], 'did you mean "prepare"'),
        (['<webservice preset="spss"><url>${SERVER}</url></webservice>'], "needs <jobLocationURI>"),
        (["<description>x</description>"], "does nothing"),
    ],
)
def test_a_mistake_gets_one_message_that_names_its_cause(local, parts, said):
    local.put("f.py", "def prepare(context): pass")
    [problem] = local.problems(orchestration("JOB", *parts))
    assert problem.startswith("2: ")
    assert said in problem


@pytest.mark.parametrize(
    ("content", "said"),
    [
        (CLEAN.replace(' encoding="UTF-8"', "").encode("latin-1"), "save it as UTF-8"),
        (CLEAN.replace("a b", "a & b").encode(), "10: not well-formed"),
        (CLEAN.replace("?>\n", "?>\n<!DOCTYPE x>\n").encode(), "2: a DOCTYPE"),
        (b"", "1: not well-formed"),
        (b"<Other/>", "it must be <BatchOrchestration>"),
        (b"<a>" * 5000, "not well-formed"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(local, content, said):
    local.config.write_bytes(content)
    [problem] = local.problems()
    assert said in problem


def test_only_a_variable_that_names_it_is_overridden_by_the_environment(local, monkeypatch):
    for name in ("A", "B", "FROM_ENV"):
        monkeypatch.setenv(name, "<env> & ${A}")
    local.write(
        '<Variable name="A">a</Variable><Variable name="B" env="FROM_ENV">b</Variable>',
        '<Variable name="C" env="NOT_SET_ANYWHERE">${A}c</Variable>',
        orchestration("JOB", rest(parameter("v", "${A}|${B}|${C}|$${A}"))),
    )
    assert local.preview()["body"] == '{"v":"a|<env> & ${A}|ac|${A}"}'


def test_variables_that_circle_or_explode_are_refused(local):
    assert "in a circle" in local.problems('<Variable name="A">${B}</Variable><Variable name="B">${A}</Variable>')[0]
    tower = "".join(f'<Variable name="V{n + 1}">{f"${{V{n}}}" * 10}</Variable>' for n in range(20))
    assert "million" in local.problems('<Variable name="V0">x</Variable>', tower)[0]


def test_includes_nest_and_paths_start_at_the_file_that_holds_them(local):
    local.put("a/one.xml", "<BatchOrchestration><Include>b/*.xml</Include></BatchOrchestration>")
    local.put("a/b/two.xml", orchestration("JOB", "\n<flow>f.py:f</flow>"))
    local.write("<Include>a/one.xml</Include><Include>*.xml</Include>")
    assert "a/b/two.xml:2: cannot read" in local.cli("check", exit_code=1).stderr
    local.put("a/b/f.py", "def f(context): pass")
    assert "1 orchestration" in local.cli("check").stdout


def test_the_xsd_and_the_reference_page_follow_the_declarations():
    for name, content in generated_files().items():
        assert (REPOSITORY / name).read_text(encoding="utf-8") == content, "run `make generated`"


def test_the_xsd_takes_the_example_and_refuses_an_unknown_element():
    schema = etree.XMLSchema(file=REPOSITORY / "schemas" / "orchestration.xsd")
    schema.assertValid(etree.parse(REPOSITORY / "config" / "orchestration.xml"))
    assert not schema.validate(etree.XML(CLEAN.replace("scheduled_time", "time").encode()))


@pytest.mark.parametrize(
    ("part", "said"),
    [
        (orchestration("JOB", rest(url="http://jobs.example.com:/jobs/run")), "a colon but no port"),
        (orchestration("JOB", rest(url="http://jobs..example.com/run")), "is not a URL"),
        (endpoint('<auth type="api_key" secret="key" prefix="a&#10;b"/>') + '<Secret name="key"/>', "the prefix"),
        (
            (
                '<Secret name="key" env="KEY"/><Instance name="A" product="P">'
                '<Variable name="V" env="KEY">x</Variable></Instance>'
            ),
            "KEY is a secret",
        ),
    ],
)
def test_what_would_send_a_job_astray_or_store_a_secret_is_an_error(local, part, said):
    assert said in local.problems(part)[0]
