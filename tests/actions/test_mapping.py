"""From parameters to the request, as `preview` shows it."""

import json
from urllib.parse import parse_qs, unquote, urlsplit

import pytest
from hypothesis import given
from hypothesis import strategies as st
from lxml import etree

from orchestrator.actions.parameters import Unmappable
from orchestrator.compiler.compiler import compile_file
from orchestrator.messaging.formats import read_message
from orchestrator.model.messages import JSON, Message
from orchestrator.model.problems import Refusal
from orchestrator.operations.preview import preview
from tests.support.clock import at
from tests.support.site import REPOSITORY, endpoint, orchestration, parameter, request, rest


def body_for(site, *parameters, fields=b""):
    site.write(orchestration("JOB", rest(*parameters)), attributes='timezone="Europe/London"')
    file = site.put("r.xml", request().replace(b"</Request>", fields + b"</Request>"))
    return json.loads(site.preview("JOB", "--request", file, "--due", "2027-03-28T12:00")["body"])


def spss(*parameters, more=""):
    own = (
        f"<url>${{SERVER}}</url><jobLocationURI>j</jobLocationURI>{more}<parameters>{''.join(parameters)}</parameters>"
    )
    return f"<webservice>{own}</webservice>"


def test_paths_and_types_shape_the_json_body(local):
    assert body_for(
        local,
        parameter("options/tags[2]", "b"),
        parameter("options/tags[1]", "007"),
        parameter("rows[1]/n", "007", as_="integer"),
        parameter("rows[1]/on", "No", as_="boolean"),
        parameter("raw", '{"a": [1, null]}', as_="json"),
    ) == {"options": {"tags": ["007", "b"]}, "rows": [{"n": 7, "on": False}], "raw": {"a": [1, None]}}


def test_fields_are_found_by_name_or_path_and_absent_empty_and_nil_differ(local):
    fields = (
        b'<A id="1"><B>x</B><B>y</B></A><Empty/><Keep xml:space="preserve"> k </Keep>'
        b'<Nil xmlns:xsi="http://www.w3.org/2001/XMLSchema-instance" xsi:nil="true"/>'
    )
    names = ["A/@id", "A/B", "A/B[2]", "Empty", "Nil", "Absent", "Keep", "Identifier"]
    body = body_for(
        local, *(parameter(f"[{n}]", name, "dynamic", default="d") for n, name in enumerate(names, 1)), fields=fields
    )
    assert body == ["1", ["x", "y"], "y", "", None, "d", " k ", "JOB"]


@pytest.mark.parametrize(
    ("value", "more", "expected"),
    [
        ("due_at", {}, "2027-03-28T12:00:00+01:00"),
        ("due_at", {"offset": "-P1D"}, "2027-03-27T12:00:00+00:00"),
        ("due_at", {"offset": "-PT24H"}, "2027-03-27T11:00:00+00:00"),
        ("due_date", {"offset": "-P1M", "format": "%Y%m%d"}, "20270228"),
        ("business_date", {"offset": "P1W"}, "2027-04-04"),
        ("identifier", {}, "JOB"),
    ],
)
def test_context_values_follow_the_calendar_of_the_zone(local, value, more, expected):
    assert body_for(local, parameter("v", value, "context", **more)) == {"v": expected}


def test_the_url_continues_the_endpoints_and_get_puts_parameters_in_the_query(local):
    own = rest(
        parameter("a b", "1&amp;2"),
        parameter("X-Tenant", "t", in_="header"),
        url="jobs/für {identifier}?day={due_date}",
        more="<method>get</method>",
        attributes='endpoint="server"',
    )
    local.write(endpoint(url="http://127.0.0.1:9/base/?v=1"), orchestration("JOB", own))
    shown = local.preview("JOB", "--due", "2027-01-31")
    assert shown["url"] == "http://127.0.0.1:9/base/jobs/f%C3%BCr%20JOB?day=2027-01-31&v=1&a%20b=1%262"
    assert (shown["method"], shown["body"], shown["headers"]["X-Tenant"]) == ("GET", "", "t")


@pytest.mark.parametrize(
    ("action", "value", "said"),
    [
        (rest(parameter("p", "V", "dynamic", in_="path"), url="${SERVER}/a/{p}"), "..", "cannot be carried in a path"),
        (rest(parameter("p", "V", "dynamic", in_="path"), url="${SERVER}/a/{p}"), "", "cannot be carried in a path"),
        (rest(parameter("p", "V", "dynamic", in_="header")), "a\r\nb: c", "cannot be carried in a header"),
        (rest(parameter("p", "V", "dynamic", in_="header")), "日本", "cannot be carried in a header"),
        (rest(parameter("p", "V", "dynamic", as_="integer")), "1_000", "not an integer"),
        (rest(parameter("p", "V", "dynamic", as_="number")), "NaN", "not a number"),
        (spss(parameter("p", "V", "dynamic")), "a\x01", "U+0001 cannot be carried in XML"),
    ],
)
def test_a_value_that_cannot_be_carried_says_so(local, action, value, said):
    local.write(orchestration("JOB", action))
    assert said in local.cli("preview", "JOB", f"V={value}", exit_code=1).stderr


def test_any_text_arrives_as_that_text_or_is_refused(local):
    places = [parameter(place, "V", "dynamic", in_=place) for place in ("body", "path", "query")]
    local.write(
        orchestration("REST", rest(*places, url="${SERVER}/{path}")),
        orchestration("SOAP", spss(parameter("P", "V", "dynamic"))),
    )
    revision = compile_file(local.config).require()

    @given(st.text(st.characters(codec="utf-8") | st.sampled_from("&<>\"'/\r\n\t%+\ue000\ue001"), min_size=3))
    def check(text):
        sent = preview(revision, "REST", {"V": text}, at("2027-01-01"))
        url = urlsplit(sent.url)
        assert (json.loads(sent.body)["body"], unquote(url.path[1:]), parse_qs(url.query)) == (
            text,
            text,
            {"query": [text]},
        )
        try:
            etree.Element("trial").text = text
        except ValueError:
            with pytest.raises(Unmappable):
                preview(revision, "SOAP", {"V": text}, at("2027-01-01"))
        else:
            assert (
                etree.XML(preview(revision, "SOAP", {"V": text}, at("2027-01-01")).body).findtext(".//{*}value") == text
            )

    check()


def test_the_spss_preset_fits_a_servers_own_wsdl_that_uses_attributes(local):
    wsdl = (REPOSITORY / "schemas" / "spss.wsdl").read_text()
    start, end = (
        wsdl.index('<xs:complexType name="jobParameterValue">'),
        wsdl.index("</xs:schema>", wsdl.index('name="jobOptions"')),
    )
    types = """
        <xs:complexType name="jobParameterValue">
          <xs:attribute name="name"/><xs:attribute name="value"/>
        </xs:complexType>
        <xs:complexType name="jobOptions">
          <xs:sequence><xs:element name="jobParameterValue" type="prms:jobParameterValue" maxOccurs="9"/></xs:sequence>
          <xs:attribute name="notificationEnabled" type="xs:boolean"/>
        </xs:complexType>"""
    local.put("own.wsdl", wsdl[:start] + types + wsdl[end:])
    local.write(orchestration("JOB", spss(parameter("P", "V", "dynamic"))))
    assert "bundled WSDL" in local.cli("check").stderr
    more = "<wsdl>own.wsdl</wsdl><notificationEnabled>No</notificationEnabled>"
    local.write(orchestration("JOB", spss(parameter("P", "V", "dynamic"), more=more)))
    assert "bundled WSDL" not in local.cli("check").stderr
    options = etree.XML(local.preview("JOB", 'V=a"\nb')["body"].encode()).find(".//{*}jobOptions")
    assert (dict(options.attrib), dict(options[0].attrib)) == (
        {"notificationEnabled": "false"},
        {"name": "P", "value": 'a"\nb'},
    )


@pytest.mark.parametrize(
    ("body", "content_type", "said"),
    [
        (b'{"Identifier": "JOB"}', None, "send it with the content type application/json"),
        (b'{"Identifier": "JOB", "A": 1, "A": 2}', JSON, "occurs twice"),
        (b'{"Identifier": "JOB", "A": NaN}', JSON, "not valid JSON"),
        (b'{"Identifier": "JOB", "A": "\\ud800"}', JSON, "not valid JSON"),
        (b"[" * 100_000, JSON, "nested more than"),
        (b"[]", JSON, "is an object"),
        (b"<Request><Idenfifier>JOB</Idenfifier></Request>", None, '"Idenfifier", a misspelling?'),
        (b"<Request><Identifier>A</Identifier><Identifier>B</Identifier></Request>", None, "more than one"),
        (request(A="text <b>bold</b>"), None, "mixed with elements"),
        (request(A="<a>" * 100 + "</a>" * 100), None, "nested more than"),
    ],
    ids=range(10),
)
def test_an_unclear_message_is_refused_with_its_cause(body, content_type, said):
    with pytest.raises(Refusal) as refusal:
        read_message(Message("q", body, content_type))
    assert said in str(refusal.value)
