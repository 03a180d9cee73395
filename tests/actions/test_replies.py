"""Which replies count as success, as a refusal or as nothing certain, and how their text is read."""

import base64
import codecs
from datetime import timedelta
from email.utils import format_datetime

import pytest
from aiohttp import web

from tests.support.job_server import envelope, fault, xml_response
from tests.support.site import endpoint, orchestration, parameter, rest
from tests.support.waiting import until

FAULT = fault("no such job").text
DONE = envelope("<executionID>Müller</executionID>")
SIGN_IN = '<html xmlns="http://www.w3.org/1999/xhtml"><body>Sign in</body></html>'
NOT_SOAP = [
    '{"error":"no route"}',
    f'<?xml version="1.0"?>{SIGN_IN}',
    "<!-- portal --><html><body>Sign in<br></body></html>",
    "<error>no route</error>",
    '<Envelope xmlns="urn:letters"><Body/></Envelope>',
    '<e:Envelope xmlns:e="http://schemas.xmlsoap.org/soap/envelope/"/>',
    DONE[:-5],
    "OK",
]
UNTRACKED, TRACKED = '<track enabled="false"/>', '<track every="PT0.05S"/>'
KEY = f"<parameters>{parameter('executionID', 'submission_key', 'context')}</parameters>"


def soap(more):
    action = f'<webservice endpoint="server"><jobLocationURI>j</jobLocationURI>{more}</webservice>'
    return endpoint() + orchestration("JOB", action)


def json_job(more):
    return endpoint() + orchestration("JOB", rest(url="/jobs", attributes='endpoint="server"', more=more))


def reply(body, content_type="text/xml", status=200, **headers):
    body = body.encode() if isinstance(body, str) else body
    return web.Response(status=status, body=body, headers={"Content-Type": content_type, **headers})


def run(site):
    site.cli("start", "JOB")
    return site.ended()[-1]


def says(site, words):
    return until(lambda: [each for each in site.runs() if words in (each["reason"] or "")])[0]


@pytest.mark.parametrize("tracking", [UNTRACKED, TRACKED])
def test_a_soap_call_that_gets_no_envelope_is_unknown(local, server, tracking):
    local.serve(soap(tracking))
    for body in [*NOT_SOAP, "<executionID>7</executionID>"]:
        server.answer_in_turn(reply(body))
        ended = run(local)
        assert (ended["state"], "not a SOAP Envelope" in ended["reason"]) == ("unknown", True), body


def test_an_envelope_of_either_version_or_an_empty_body_is_success(local, server):
    local.serve(soap(UNTRACKED))
    newer = DONE.replace("schemas.xmlsoap.org/soap/envelope/", "www.w3.org/2003/05/soap-envelope")
    for body in (DONE, f"<!-- hello -->{DONE}", newer, envelope(""), "", "\r\n"):
        server.answer_in_turn(reply(body))
        assert run(local)["state"] == "succeeded", body


def test_a_poll_or_a_cancellation_that_gets_no_envelope_ends_nothing(local, server):
    bare = "<d><executionState>ENDED</executionState><executionSuccess>true</executionSuccess></d>"
    server.answer = lambda got: None if b"submitJob" in got.body else reply(bare)
    local.serve(soap(TRACKED))
    local.cli("start", "JOB")
    assert says(local, "the last poll failed")["state"] == "running"
    local.cli("cancel", 1)
    assert says(local, "the cancellation has not got through")["state"] == "running"
    server.answer = lambda _: xml_response("<executionState>RUNNING</executionState>")
    local.reaches(1, "cancelled")


@pytest.mark.parametrize("status", [200, 403])
def test_a_lookup_that_gets_no_envelope_does_not_have_the_job_sent_again(local, server, status):
    server.answer = lambda got: 504 if b"submitJob" in got.body else reply("<error>no route</error>", status=status)
    lookup = f"""<lookup settle="PT0.01S"><operation>getExecutionDetails</operation>{KEY}
        <job_id>//executionID</job_id><not_found>not(//executionID)</not_found></lookup>"""
    local.serve(soap(UNTRACKED + lookup))
    local.cli("start", "JOB")
    assert says(local, "the lookup failed")["state"] == "unknown"
    assert sum(b"submitJob" in each.body for each in server.received) == 1


@pytest.mark.parametrize(
    "tests",
    ["<succeeded>not(//error)</succeeded>", "<succeeded>//done</succeeded><failed>not(//busy)</failed>"],
)
def test_a_test_for_what_a_reply_lacks_does_not_hold_for_a_sign_in_page(local, server, tests):
    server.answer = lambda got: None if got.method == "POST" else reply(SIGN_IN, "text/html")
    local.serve(json_job(f'<job_id>jobId</job_id><track every="PT0.05S"><url>/{{job_id}}</url>{tests}</track>'))
    local.cli("start", "JOB")
    assert says(local, "its reply is not XML")["state"] == "running"


@pytest.mark.parametrize("status", [200, 302, 303, 307])
def test_a_redirect_or_a_sign_in_page_neither_confirms_nor_refuses_a_cancellation(local, server, status):
    answers = {"POST": lambda: None, "GET": lambda: {"done": False}}
    answers["DELETE"] = lambda: reply(SIGN_IN, "text/html", status, Location="/jobs/J1")
    server.answer = lambda got: answers[got.method]()
    track = '<track every="PT0.05S"><url>/{job_id}</url><succeeded>done</succeeded></track>'
    cancel = "<cancel><url>/{job_id}</url><method>DELETE</method><failed>refused</failed></cancel>"
    local.serve(json_job(f"<job_id>jobId</job_id>{track}{cancel}"))
    local.cli("start", "JOB")
    local.reaches(1, "running")
    local.cli("cancel", 1)
    assert says(local, "the cancellation was asked for, but is not confirmed")["state"] == "running"
    answers["DELETE"] = lambda: 204
    local.reaches(1, "cancelled")


def multipart(start, *parts):
    body = b"".join(b"--b\r\n%s\r\n\r\n%s\r\n" % (head.encode(), content) for head, content in parts) + b"--b--\r\n"
    return reply(body, f'multipart/related; type="application/xop+xml"; boundary=b{start}')


def test_the_root_of_a_multipart_reply_is_the_part_that_start_names(local, server):
    local.serve(soap(UNTRACKED))
    done, failed = ("Content-ID: <done@x>", DONE.encode()), ("Content-ID: <failed@x>", FAULT.encode())
    latin = "Content-ID: <a@x>\r\nContent-Type: application/xop+xml; charset=ISO-8859-1", DONE.encode("latin-1")
    packed = "Content-ID: <a@x>\r\nContent-Transfer-Encoding: base64", base64.b64encode(FAULT.encode())
    unnamed = "Content-Type: text/xml", DONE.encode()
    for answer, state, job_id in (
        (multipart('; start="<failed@x>"', done, failed), "failed", None),
        (multipart('; start="<done@x>"', failed, done), "succeeded", "Müller"),
        (multipart('; start="done@x"', failed, done), "succeeded", "Müller"),
        (multipart('; start="cid:done@x"', failed, done), "succeeded", "Müller"),
        (multipart('; start="<CID:done%40x>"', failed, done), "succeeded", "Müller"),
        (multipart('; start="<root@x>"', unnamed), "succeeded", "Müller"),
        (multipart('; start="<root@x>"', unnamed, failed), "succeeded", "Müller"),
        (multipart('; start="<root@x>"', unnamed, unnamed), "unknown", None),
        (multipart("", done, failed), "succeeded", "Müller"),
        (multipart('; start="<other@x>"', done), "unknown", None),
        (multipart('; start="<a@x>"', failed, latin), "succeeded", "Müller"),
        (multipart('; start="<a@x>"', done, packed), "failed", None),
    ):
        server.answer_in_turn(answer)
        ended = run(local)
        assert (ended["state"], ended["job_id"]) == (state, job_id), answer.headers


JSON, XML = '{"id": "Müller"}', '<?xml version="1.0" encoding="ISO-8859-1"?><id>Müller</id>'


@pytest.mark.parametrize(
    ("body", "content_type"),
    [
        (JSON.encode(), "application/json; charset=ISO-8859-1"),
        (JSON.encode(), "application/vnd.jobs+json; charset=windows-1252"),
        (JSON.encode("utf-8-sig"), "text/plain; charset=ISO-8859-1"),
        (JSON.encode("utf-16"), "application/json; charset=utf-8"),
        (JSON.encode("latin-1"), "text/plain; charset=ISO-8859-1"),
        (XML.encode("utf-8-sig"), "text/xml; charset=ISO-8859-1"),
        (codecs.BOM_UTF16_BE + XML.encode("utf-16-be"), "text/xml; charset=ISO-8859-1"),
        (XML.encode(), "text/xml; charset=utf-8"),
        (XML.encode("latin-1"), "text/xml"),
        (XML.encode("latin-1"), "text/xml; charset=utf-8"),
        (XML.replace("ISO-8859-1", "UTF-8").encode(), "text/xml; charset=ISO-8859-1"),
        ("<id>Müller</id>".encode(), "text/xml; charset=us-ascii"),
        (JSON.encode("latin-1"), "application/json; charset=ISO-8859-1"),
        (XML.encode("latin-1"), "text/xml; charset=nonsense"),
    ],
)
def test_a_bom_decides_the_encoding_and_then_the_charset_which_json_does_not_have(local, server, body, content_type):
    server.answer_in_turn(reply(body, content_type))
    local.serve(json_job(f"<job_id>{'//id' if 'xml' in content_type else 'id'}</job_id>"))
    assert run(local)["job_id"] == "Müller"


@pytest.mark.parametrize(
    ("body", "content_type", "selection"),
    [
        ("<r><id>{}</id><by>Jörg</by></r>", "text/xml; charset=utf-8", ">//id"),
        ('{{"id": "{}", "by": "Jörg"}}', "application/json", ">id"),
        ("id={} by Jörg", "text/plain", r' from="text" pattern="id=(\w+)">'),
    ],
)
def test_a_value_whose_bytes_fit_no_named_encoding_is_not_passed_on(local, server, body, content_type, selection):
    server.answer_in_turn(*(reply(body.format(each).encode("latin-1"), content_type) for each in ("Müller", "J7")))
    track = '<track every="PT0.05S"><url>/j</url><succeeded from="status">200</succeeded></track>'
    local.serve(json_job(f"<job_id{selection}</job_id>{track}"))
    garbled, whole = run(local), run(local)
    assert (garbled["state"], garbled["job_id"], "(it is not" in garbled["reason"]) == ("unknown", None, True)
    assert (whole["state"], whole["job_id"]) == ("succeeded", "J7")


@pytest.mark.parametrize("body", ["", FAULT], ids=["plain", "fault"])
@pytest.mark.parametrize("status", [408, 413, 421, 425, 429, 503, 511])
def test_a_status_that_says_the_job_did_not_start_has_it_sent_again(local, server, status, body):
    server.answer_in_turn(reply(body, status=status, **({"Retry-After": "0"} if status in (413, 503) else {})))
    local.serve(soap(UNTRACKED))
    ended = run(local)
    assert (ended["state"], ended["attempts"], len(server.received)) == ("succeeded", 1, 2)


@pytest.mark.parametrize(("status", "state"), [(413, "failed"), (502, "unknown"), (504, "unknown")])
def test_a_fault_from_a_gateway_does_not_prove_that_the_job_did_not_start(local, server, status, state):
    server.answer_in_turn(reply(FAULT, status=status))
    local.serve(soap(UNTRACKED))
    assert run(local)["state"] == state


@pytest.mark.parametrize("write", [lambda at: format_datetime(at, usegmt=True), lambda at: at.ctime()])
def test_a_retry_after_date_is_obeyed_without_a_date_of_the_servers(local, server, write):
    arrivals = []

    def answer(_):
        arrivals.append(local.clock.now())
        later = {"Retry-After": write(arrivals[0] + timedelta(seconds=3))}
        return reply("", status=429, Date="", **later) if len(arrivals) == 1 else None

    server.answer = answer
    local.serve(json_job(""))
    assert run(local)["state"] == "succeeded"
    assert arrivals[1] - arrivals[0] > timedelta(seconds=1.9)
