"""Each way of proving who calls."""

import base64
import hashlib
import ssl
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from urllib.parse import parse_qs

import pytest
import trustme
from aiohttp import web
from lxml import etree
from zeep.wsse.username import UsernameToken

from tests.support.job_server import JobServer, fault
from tests.support.site import endpoint, orchestration, parameter, request, rest
from tests.support.tunnel import Tunnel
from tests.support.waiting import until

PASSWORD = "pä$$ w&rd<1>"
JOB = orchestration("JOB", rest(url="/jobs", attributes='endpoint="server"'))
SOAP = orchestration(
    "JOB", '<webservice endpoint="server"><jobLocationURI>j</jobLocationURI><track enabled="false"/></webservice>'
)


def serve(site, *settings, secret=PASSWORD, job=JOB, **options):
    site.put("secret", f"{secret}\n")
    return site.serve('<Secret name="s" file="secret"/>', endpoint(*settings, **options), job)


def basic(text):
    return f"Basic {base64.b64encode(text.encode()).decode()}"


@pytest.mark.parametrize(
    ("auth", "secret", "header", "value"),
    [
        ('type="basic" user="Native//admin"', PASSWORD, "Authorization", basic(f"Native//admin:{PASSWORD}")),
        ('type="bearer"', "t0ken", "Authorization", "Bearer t0ken"),
        ('type="api_key"', "k3y", "X-API-Key", "k3y"),
        ('type="api_key" header="Authorization" prefix="Key"', "k3y", "Authorization", "Key k3y"),
    ],
)
def test_credentials_in_a_header(local, server, auth, secret, header, value):
    serve(local, f'<auth {auth} secret="s"/>', secret=secret)
    local.cli("start", "JOB", "--wait")
    assert server.received[0].headers[header] == value
    assert local.preview()["headers"][header].endswith("***")


@pytest.mark.parametrize("form", ["text", "digest"])
def test_ws_security_is_made_anew_for_each_call_and_has_zeeps_shape(local, server, form):
    serve(local, f'<auth type="wsse" user="a&amp;b" secret="s" password_form="{form}" timestamp="true"/>', job=SOAP)
    local.send(request(), request())
    local.ended(2)
    tokens = [each.xml.find("{*}Header/{*}Security/{*}UsernameToken") for each in server.received]
    user, password, nonce, created = (each.text for each in tokens[0])
    digest = base64.b64encode(
        hashlib.sha1(base64.b64decode(nonce) + created.encode() + PASSWORD.encode()).digest()
    ).decode()
    assert (user, password) == ("a&b", PASSWORD if form == "text" else digest)
    assert nonce != tokens[1][2].text
    assert tokens[0].getprevious().findtext("{*}Expires") > created
    blank = etree.XML('<Envelope xmlns="http://schemas.xmlsoap.org/soap/envelope/"/>')
    zeeps = UsernameToken("u", "p", use_digest=True).apply(blank, {})[0].find(".//{*}UsernameToken")
    assert [each.tag for each in tokens[0]] == [each.tag for each in zeeps]
    assert tokens[0][1].get("Type") == zeeps[1].get("Type").replace("Digest", form.capitalize())


class Issuer:
    """Hands out tokens, and takes only the latest."""

    def __init__(self, server, grant, carried, refusal=lambda: 401):
        self.logins, self.valid = [], None

        def answer(got):
            if got.path == "/login":
                self.logins.append(got)
                self.valid = f"token-number-{len(self.logins)}"
                return grant(self.valid)
            return None if self.valid and carried(got).endswith(self.valid) else refusal()

        server.answer = answer


def test_oauth2_fetches_one_token_for_many_runs_and_another_when_it_is_revoked_or_old(local, server):
    lifetime = 3600
    issuer = Issuer(
        server, lambda token: {"access_token": token, "expires_in": lifetime}, lambda got: got.headers["Authorization"]
    )
    serve(local, '<auth type="oauth2" user="my client" secret="s" scope="jobs"><url>/login</url></auth>', secret="a:b")
    local.send(*[request()] * 30)
    local.ended(30)
    [login] = issuer.logins
    assert parse_qs(login.body.decode()) == {"grant_type": ["client_credentials"], "scope": ["jobs"]}
    assert login.headers["Authorization"] == basic("my+client:a%3Ab")
    issuer.valid, lifetime = None, 0
    assert local.json("start", "JOB", "--wait")[0]["attempts"] == 1
    local.cli("start", "JOB", "--wait")
    assert len(issuer.logins) == 3


def test_a_token_service_on_another_host_gets_no_other_credentials(local, server):
    with JobServer() as other:
        other.answer = lambda _: {"access_token": "the-token"}
        oauth = f'<auth type="oauth2" user="c" secret="s" client_auth="body"><url>{other.url}</url></auth>'
        serve(local, '<auth type="api_key" secret="s"/>', oauth, secret="k3y")
        local.cli("start", "JOB", "--wait")
    assert (parse_qs(other.received[0].body.decode())["client_secret"], "X-API-Key" in other.received[0].headers) == (
        ["k3y"],
        False,
    )
    assert [server.received[0].headers[name] for name in ("X-API-Key", "Authorization")] == ["k3y", "Bearer the-token"]


def test_a_login_cookie_is_reused_and_renewed_when_a_fault_says_so(local, server):
    def grant(token):
        return web.Response(headers={"Set-Cookie": f"session={token}; Path=/; HttpOnly"})

    issuer = Issuer(server, grant, lambda got: got.headers["Cookie"], lambda: fault("session expired"))
    login = f"""<auth type="login"><url>/login</url><parameters>{parameter("password", "s", "secret")}</parameters>
        <expired>contains(//faultstring, 'expired')</expired></auth>"""
    serve(local, login, job=SOAP)
    for revoked in (False, False, True):
        issuer.valid = None if revoked else issuer.valid
        local.cli("start", "JOB", "--wait")
    assert [each.json for each in issuer.logins] == [{"password": PASSWORD}] * 2


@pytest.mark.parametrize(
    "auth", ['<auth type="basic" user="u" secret="s"/>', '<auth type="oauth2" user="u" secret="s"><url>/</url></auth>']
)
def test_a_wrong_password_is_tried_once_fails_no_backlog_and_a_rotated_one_applies_at_once(site, server, auth):
    def answer(got):
        return {"access_token": "good"} if got.headers["Authorization"] in (basic("u:right"), "Bearer good") else 401

    server.answer = answer
    serve(site, auth, secret="wrong")
    site.send(*[request()] * 40)
    until(lambda: len([run for run in site.runs("--state", "queued") if "401" in run["reason"]]) == 40)
    assert len(server.received) == 1
    site.put("secret", "right")
    assert {run["state"] for run in site.ended(40, seconds=20)} == {"succeeded"}


def test_a_secret_that_cannot_be_read_keeps_runs_waiting_with_the_reason(local, server):
    local.serve('<Secret name="s" file="secret"/>', endpoint('<auth type="bearer" secret="s"/>'), JOB)
    local.send(request())
    until(lambda: [run for run in local.runs() if 'the secret "s" cannot be read' in run["reason"]])
    local.put("secret", "t0ken")
    assert local.ended(seconds=20)[0]["state"] == "succeeded"


@pytest.fixture
def secure(folder):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(folder / "ca.pem")
    authority.issue_cert("client").private_key_and_cert_chain_pem.write_to_path(folder / "client.pem")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    authority.configure_trust(context)
    with JobServer(context) as server:
        server.context = context
        yield server


def test_tls_is_verified_and_takes_a_private_authority_and_a_client_certificate(local, secure):
    secure.context.verify_mode = ssl.CERT_REQUIRED
    serve(local, url=secure.url)
    local.send(request())
    until(lambda: [run for run in local.runs() if "its certificate is refused" in run["reason"]])
    local.edit(endpoint('<tls ca="ca.pem" certificate="client.pem"/>', url=secure.url), JOB)
    assert local.ended()[0]["state"] == "succeeded"
    assert b"PRIVATE KEY" not in local.stored_bytes()


def test_a_certificate_for_another_name_is_refused(local, secure):
    serve(local, '<tls ca="ca.pem"/>', url=secure.url.replace("127.0.0.1", "localhost"))
    local.send(request())
    until(lambda: [run for run in local.runs() if "mismatch" in run["reason"]])


def test_plain_http_goes_through_a_proxy(local, server):
    serve(local, f'<proxy user="u" secret="s">{server.url}</proxy>', url="http://127.0.0.1:9")
    local.cli("start", "JOB", "--wait")
    assert [server.received[0].headers[name] for name in ("Host", "Proxy-Authorization")] == [
        "127.0.0.1:9",
        basic(f"u:{PASSWORD}"),
    ]


def test_https_is_tunnelled_and_a_proxy_that_refuses_costs_no_run(local, secure):
    with Tunnel(secure.port, basic("u:right")) as proxy:
        serve(
            local,
            '<tls ca="ca.pem"/>',
            f'<proxy user="u" secret="s">{proxy.url}</proxy>',
            url=secure.url,
            secret="wrong",
        )
        local.send(request())
        until(lambda: [run for run in local.runs() if "the proxy answered HTTP 407" in run["reason"]])
        local.put("secret", "right")
        assert local.ended(seconds=20)[0]["state"] == "succeeded"
    assert "Proxy-Authorization" not in secure.received[0].headers


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ('<auth type="basic" secret="s"/>', "needs its user"),
        ('<auth type="bearer" secret="hunter2"/>', "no <Secret> has this name"),
        ('<auth type="bearer" secret="s" user="u"/>', "has no use for user"),
        ('<auth type="bearer" secret="s"/><auth type="basic" user="u" secret="s"/>', "cannot be combined"),
        ('<auth type="login"/>', "lacks a <url> or an <operation>"),
        ('<tls ca="orchestration.xml"/>', "holds no PEM certificate"),
        ("<proxy>http://u:hunter2@127.0.0.1:9</proxy>", "user name or password"),
    ],
)
def test_check_finds_incomplete_credentials_and_repeats_no_password(local, settings, said):
    [problem] = local.problems('<Secret name="s"/>', endpoint(settings), JOB)
    assert said in problem
    assert "hunter2" not in problem


LOGIN = '<auth type="login"><url>/login</url></auth>'


def setting(*cookies, status=200):
    return web.Response(status=status, headers=[("Location", "/home"), *(("Set-Cookie", each) for each in cookies)])


def cookies_sent(server):
    return [each.headers.get("Cookie") for each in server.received if each.path != "/login"]


def test_a_401_that_carries_a_fault_renews_the_token(local, server):
    def refusal():
        return web.Response(status=401, text=fault("token expired").text, content_type="text/xml")

    issuer = Issuer(server, lambda token: {"access_token": token}, lambda got: got.headers["Authorization"], refusal)
    serve(local, '<auth type="oauth2" user="c" secret="s"><url>/login</url></auth>', job=SOAP)
    local.cli("start", "JOB", "--wait")
    issuer.valid = None
    assert (local.json("start", "JOB", "--wait")[0]["state"], len(issuer.logins)) == ("succeeded", 2)


def test_a_proxys_407_neither_renews_the_login_nor_repeats_the_call(local, server):
    server.answer_in_turn(setting("session=1"), None, 407)
    serve(local, LOGIN)
    local.cli("start", "JOB", "--wait")
    local.cli("start", "JOB")
    until(lambda: [run for run in local.runs("--state", "queued") if "the proxy's credentials" in run["reason"]])
    assert [each.path for each in server.received] == ["/login", "/jobs", "/jobs"]


@pytest.mark.parametrize("status", [302, 303])
def test_a_login_may_answer_with_a_redirect_and_its_cookie(local, server, status):
    server.answer_in_turn(setting("session=1; Path=/", status=status))
    serve(local, LOGIN)
    local.cli("start", "JOB")
    assert (local.ended(seconds=10)[0]["state"], cookies_sent(server)) == ("succeeded", ["session=1"])


@pytest.mark.parametrize(
    ("status", "cookies", "test"),
    [
        (302, [], ""),
        (200, ["session=; Max-Age=0"], ""),
        (307, ["route=1"], ""),
        (302, ["session=1"], '<expired from="header" pattern="/home">Location</expired>'),
    ],
)
def test_a_login_that_brings_no_session_sends_no_job(local, server, status, cookies, test):
    server.answer_in_turn(setting(*cookies, status=status))
    serve(local, LOGIN.replace("</auth>", f"{test}</auth>"))
    local.cli("start", "JOB")
    until(lambda: [run for run in local.runs("--state", "queued") if "the login failed" in run["reason"]])
    assert cookies_sent(server) == []


def test_a_cookie_goes_only_where_and_while_its_attributes_allow(local, server):
    cookies = [
        *("session=wide; Path=/", 'session="a b=="; Path=/jobs; HttpOnly; SameSite=Lax', "session=other; Path=/job"),
        *("gone=1", "gone=; Max-Age=0", "old=1", "old=deleted; Expires=Thu, 01 Jan 1970 00:00:00 GMT"),
        *("secure=1; Secure", "foreign=1; Domain=example.com"),
    ]
    server.answer_in_turn(setting(*cookies))
    serve(local, LOGIN)
    local.cli("start", "JOB", "--wait")
    assert cookies_sent(server) == ['session="a b=="; session=wide']


@pytest.mark.parametrize("attributes", ["Domain=localhost; Path=/", 'Version=1; Path="/"'])
def test_cookies_of_a_host_without_a_dot_and_of_an_old_server_are_sent(local, server, attributes):
    server.answer_in_turn(setting(f"session=1; {attributes}"))
    serve(local, LOGIN, url=server.url.replace("127.0.0.1", "localhost"))
    local.cli("start", "JOB", "--wait")
    assert cookies_sent(server) == ["session=1"]


def test_later_replies_replace_and_delete_cookies_which_are_never_stored(local, server):
    replacing = setting("session=second-session", "extra=; Max-Age=0")
    replacing.text = "you are now second-session"
    deleting = setting("session=; Max-Age=0")
    deleting.text = "goodbye, second-session"
    server.answer_in_turn(setting("session=first-session", "extra=1"), replacing, deleting, setting("session=3"))
    serve(local, LOGIN)
    for _ in range(3):
        local.cli("start", "JOB", "--wait")
    assert [sorted(each.split("; ")) for each in cookies_sent(server)] == [
        ["extra=1", "session=first-session"],
        ["session=second-session"],
        ["session=3"],
    ]
    assert [local.show(number)["reply"] for number in (1, 2)] == ["you are now ***", "goodbye, ***"]


def test_a_login_is_renewed_before_its_cookie_expires(local, server):
    server.answer = lambda got: setting("session=1; Max-Age=2", "route=a") if got.path == "/login" else None
    serve(local, LOGIN)
    until(lambda: local.cli("start", "JOB", "--wait") and len(server.received) - len(cookies_sent(server)) > 1)
    assert all("session=1" in each for each in cookies_sent(server))


def test_a_cookie_that_is_not_for_the_job_is_named_as_the_cause_and_can_be_sent_as_a_token(local, server):
    def answer(got):
        return setting("session=1; Path=/login") if got.path == "/login" else None if "Cookie" in got.headers else 401

    server.answer = answer
    serve(local, LOGIN)
    local.cli("start", "JOB")
    until(lambda: [run for run in local.runs() if "no cookie of the login is for this URL" in run["reason"]])
    token = '<token from="header" pattern="session=[^;]+">Set-Cookie</token>'
    local.edit(endpoint(f'<auth type="login" header="Cookie"><url>/login</url>{token}</auth>'), JOB)
    assert (local.ended()[0]["state"], cookies_sent(server)[-1]) == ("succeeded", "session=1")


def test_an_attribute_that_is_not_understood_is_ignored_and_its_cookie_is_sent(local, server):
    attributes = [
        *("Domain=", "Domain", "Path=jobs", "Path", "Max-Age=", "Max-Age=soon", f"Max-Age={'9' * 5000}", "Version=2"),
        *("Version=x", "Port=1", "Expires=", "Expires=Mon, 01 Jax 2020 00:00:00 GMT", "Path=/other; Path=/"),
        "Max-Age=600; Expires=Thu, 01 Jan 1970 00:00:00 GMT",
    ]
    server.answer_in_turn(setting(*(f"c{number}=1; {each}" for number, each in enumerate(attributes))))
    serve(local, LOGIN)
    local.cli("start", "JOB", "--wait")
    assert set(cookies_sent(server)[0].split("; ")) == {f"c{number}=1" for number in range(len(attributes))}


@pytest.mark.parametrize("year", [2001, 2090])
def test_a_cookie_expires_by_the_servers_own_date(local, server, year):
    login = setting(
        f"session=1; Expires=Mon, 01-Jan-{year} 13:00:00 GMT", f"old=1; Expires=Mon, 01 Jan {year} 11:00:00 GMT"
    )
    login.headers["Date"] = f"Mon, 01 Jan {year} 12:00:00 GMT"
    server.answer_in_turn(login)
    serve(local, LOGIN)
    local.cli("start", "JOB")
    assert until(lambda: cookies_sent(server), seconds=10) == ["session=1"]


def test_cookies_that_are_not_ascii_fail_neither_the_login_nor_the_job(local):
    sent = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers.get("Content-Length", 0)))
            sent.append(self.headers.get("Cookie", "").encode("latin-1").decode())
            self.send_response(204)
            self.send_header("Job", "Müller")
            for each in ("latin=Müller", "session=1; Comment=für", "far=1; Path=/ü", "utf=MÃ¼ller"):
                self.send_header("Set-Cookie", each)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as latin:
        threading.Thread(target=latin.serve_forever, daemon=True).start()
        try:
            job = rest(url="/jobs", attributes='endpoint="server"', more='<job_id from="header">Job</job_id>')
            serve(local, LOGIN, job=orchestration("JOB", job), url=f"http://127.0.0.1:{latin.server_port}")
            local.cli("start", "JOB")
            [run] = local.ended(seconds=10)
        finally:
            latin.shutdown()
    assert (run["state"], run["job_id"], sent) == ("succeeded", "Müller", ["", "session=1; utf=Müller"])


def test_a_token_in_the_cookie_header_goes_with_the_other_cookies_of_its_login(local, server):
    server.answer_in_turn(setting("route=a", "session=1", "last=z"))
    token = '<token from="header" pattern="session=[^;]+">Set-Cookie</token>'
    serve(local, f'<auth type="login" header="Cookie"><url>/login</url>{token}</auth>')
    local.cli("start", "JOB")
    assert sorted(until(lambda: cookies_sent(server), seconds=10)[0].split("; ")) == ["last=z", "route=a", "session=1"]


@pytest.mark.parametrize(
    ("cookies", "said"),
    [
        (["session=hunter2; Domain=example.com"], 'the cookie "session" has the Domain "example.com"'),
        (["session=hunter2; Max-Age=0"], 'the cookie "session" has expired'),
        (["session=hunter2; Secure"], 'the cookie "session" is Secure'),
        (["route=a", "session=hunter2; Path=/login"], 'the cookie "session" has the Path "/login"'),
    ],
)
def test_the_reason_names_a_cookie_that_was_set_but_does_not_apply(local, server, cookies, said):
    server.answer = lambda got: setting(*cookies) if got.path == "/login" else 401
    serve(local, LOGIN)
    local.cli("start", "JOB")
    [reason] = until(lambda: [run["reason"] for run in local.runs() if said in run["reason"]], seconds=10)
    assert "hunter2" not in reason
