"""The wallet, and that a secret is found nowhere afterwards."""

import base64
import html
import json
from urllib.parse import quote, quote_plus
from xml.sax.saxutils import escape

import pytest
from aiohttp import web
from hypothesis import given
from hypothesis import strategies as st

from orchestrator.secrets.scrubber import Scrubber
from tests.support.job_server import fault
from tests.support.site import endpoint, orchestration, parameter, rest
from tests.support.waiting import until

SECRET = 'Zq7/x+Kv&"é Wm9<pL4>'
ENCODINGS = [
    str,
    repr,
    json.dumps,
    html.escape,
    quote,
    quote_plus,
    lambda text: quote(quote(text, safe=""), safe=""),
    lambda text: html.escape(html.escape(text)),
    lambda text: json.dumps(json.dumps(text)).replace("/", "\\/"),
    lambda text: text.encode("ascii", "xmlcharrefreplace").decode(),
    lambda text: repr(text.encode()),
    lambda text: text.encode().hex(),
    lambda text: text.encode().decode("latin-1"),
    *(lambda text, user=user: base64.b64encode(f"{user}:{text}".encode()).decode() for user in ("a", "ab", "abc")),
    lambda text: base64.urlsafe_b64encode(text.encode()).decode(),
    lambda text: base64.encodebytes(b"x" * 50 + text.encode()).decode(),
]


def traces():
    """Pieces of the secret that survive any escaping, and the middle of each other form."""
    forms = [encode(SECRET) for encode in ENCODINGS[:-1]]
    return {"Zq7", "Wm9", "pL4"} | {form[len(form) // 2 - 6 : len(form) // 2 + 6] for form in forms}


def test_a_planted_secret_that_the_server_echoes_is_found_nowhere(site, server):
    def echo(got):
        everything = " ".join(
            [got.path, str(dict(got.headers)), got.body.decode(), *(each(SECRET) for each in ENCODINGS)]
        )
        if b"Envelope" in got.body:
            return fault(escape(everything))
        if got.path.startswith("/tracked"):
            return {"jobId": "1", "state": everything, "out": SECRET}
        return web.Response(
            status=500,
            reason=f"Bad {quote(SECRET)}",
            text="x" * (65536 - 12) * got.path.startswith("/long") + SECRET + everything,
        )

    server.answer = echo
    on = 'endpoint="server"'
    places = [parameter(place, "s", "secret", in_=place) for place in ("body", "query", "path")]
    track = "<job_id>jobId</job_id><track><url>/tracked</url><{0}>state</{0}>{1}<progress>state</progress></track>"
    site.put(
        "f.py",
        "import os\ndef f(c):\n  s = c.parameters['s']; print(s); os.write(1, s.encode()); raise ValueError(repr(s))",
    )
    site.put("g.py", "from orchestrator import Request\ndef f(c): yield Request('REST', S=c.parameters['s'])")
    for_flow = f"<parameters>{parameter('s', 's', 'secret')}</parameters>"
    jobs = {
        "REST": rest(*places, url="/{path}", attributes=on),
        "LONG": rest(url="/long", attributes=on),
        "UNFIT": rest(parameter("n", "s", "secret", as_="integer"), url="/", attributes=on),
        "SOAP": f"<webservice {on}><jobLocationURI>j</jobLocationURI></webservice>",
        "FAILS": rest(url="/tracked", attributes=on, more=track.format("failed", "<succeeded>no</succeeded>")),
        "WORKS": rest(
            url="/tracked", attributes=on, more=track.format("succeeded", "") + '<output name="Out">out</output>'
        ),
        "FLOW": f"<flow>f.py:f</flow>{for_flow}",
        "YIELDS": f"<flow>g.py:f</flow>{for_flow}",
    }
    auth = '<auth type="basic" user="u" secret="s"/><auth type="wsse" user="u" secret="s"/>'
    site.write('<Secret name="s" env="PLANTED"/>', endpoint(auth), *(orchestration(*each) for each in jobs.items()))
    daemon = site.spawn(environment={"PLANTED": SECRET})
    for name in jobs:
        site.cli("start", name)
    assert [run["state"] for run in site.ended(len(jobs))] == ["failed"] * 5 + ["succeeded"] + ["failed"] * 2
    assert any(each.query.get("query") == SECRET for each in server.received)

    commands = [["runs"], ["status"], ["audit"], ["rejected", "list"], ["check"], ["secret", "list"]]
    commands += [["show", number] for number in range(1, len(jobs) + 1)] + [
        ["preview", name] for name in list(jobs)[:6]
    ]
    shown = "".join(site.cli(*command, *form).output for command in commands for form in ([], ["--json"]))
    stored = site.stored_bytes()
    daemon.terminate()
    daemon.wait()
    everything = shown.encode() + stored + site.log.encode()
    assert b"SOAP Fault" in stored
    assert [trace for trace in traces() if trace.encode() in everything] == []


@given(
    st.text(st.characters(codec="utf-8", exclude_categories=["Cc", "Cn", "Co", "Cf", "Z"]), max_size=12),
    st.sampled_from(ENCODINGS),
)
def test_any_secret_is_masked_in_any_of_these_encodings(middle, encode):
    scrubber = Scrubber()
    scrubber.learn(secret := f"Zq7{middle}Wm9pL4")
    scrubbed = scrubber.scrub(f"before {encode(secret)} after")
    assert (scrubbed.startswith("before "), scrubbed.endswith(" after"), "***" in scrubbed) == (True, True, True)
    assert "Wm9" not in scrubbed


@pytest.fixture
def wallet(local, monkeypatch):
    monkeypatch.setenv("ORCHESTRATOR_WALLET_PASSWORD", "one password")
    job = orchestration("JOB", rest(url="/", attributes='endpoint="server"'))
    local.write('<Secret name="s"/>', endpoint('<auth type="bearer" secret="s"/>'), job)
    return local.folder / ".orchestrator" / "wallet"


def test_a_secret_in_the_wallet_is_sealed_and_rotates_without_a_restart(local, server, wallet):
    local.serve()
    for value in ("first-value", "second-value"):
        local.cli("secret", "set", "s", input=f"{value}\n")
        local.cli("start", "JOB", "--wait")
        assert server.received[-1].headers["Authorization"] == f"Bearer {value}"
    assert ("-value" in wallet.read_text(), wallet.stat().st_mode & 0o077) == (False, 0)
    local.cli("secret", "remove", "s")
    assert [(each["name"], each["remark"]) for each in local.json("secret", "list")] == [("s", "not set")]
    local.cli("start", "JOB")
    until(lambda: "secret set s" in local.runs()[-1]["reason"])
    assert [each["action"] for each in local.json("audit")].count("set secret") == 2


def test_a_wrong_password_or_a_damaged_wallet_changes_nothing(local, wallet, monkeypatch):
    local.cli("secret", "set", "s", input="value")
    before = wallet.read_bytes()
    assert "empty" in local.cli("secret", "set", "s", input="\n", exit_code=1).stderr
    monkeypatch.setenv("ORCHESTRATOR_WALLET_PASSWORD", "another")
    assert "not the password" in local.cli("secret", "set", "t", input="value", exit_code=1).stderr
    assert wallet.read_bytes() == before
    wallet.write_bytes(before[:50])
    assert "not a wallet" in local.cli("secret", "set", "t", input="value", exit_code=1).stderr


def test_a_secret_cannot_be_written_into_the_configuration(local):
    [problem] = local.problems('<Secret name="s">hunter2</Secret>')
    assert "hunter2" not in problem
    assert (
        "a variable's value is stored"
        in local.problems('<Secret name="s" env="E"/><Variable name="V" env="E">x</Variable>')[0]
    )


def test_a_poll_that_echoes_a_secret_parameter_leaks_nothing_after_a_restart(local, server):
    server.answer = lambda got: {"state": f"seen {SECRET}"} if got.method == "GET" else None
    track = '<track every="PT0.05S"><url>/s/{job_id}</url><succeeded>done</succeeded><progress>state</progress></track>'
    local.put("secret", SECRET)
    action = rest(parameter("p", "s", "secret"), more=f"<job_id>jobId</job_id>{track}")
    daemon = local.serve('<Secret name="s" file="secret"/>', orchestration("JOB", action))
    local.cli("start", "JOB")
    local.reaches(1, "running")
    daemon.stop()
    local.serve()
    polls = len(server.received)
    until(lambda: len(server.received) > polls + 2)
    assert local.runs()[0]["reason"].endswith("seen ***")
    assert b"Wm9" not in local.stored_bytes()


def test_a_cookie_that_turns_up_in_a_job_id_does_not_change_it(local, server):
    server.answer_in_turn(web.Response(headers={"Set-Cookie": "tenant=acme-prod"}), {"jobId": "acme-prod-42"})
    action = rest(url="/", more="<job_id>jobId</job_id>", attributes='endpoint="server"')
    local.serve(endpoint('<auth type="login"><url>/login</url></auth>'), orchestration("JOB", action))
    assert local.json("start", "JOB", "--wait")[0]["job_id"] == "acme-prod-42"
