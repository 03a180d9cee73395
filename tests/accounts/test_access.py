"""Who gets an answer from the API, and where it listens."""

import re
import socket
import time
from concurrent.futures import ThreadPoolExecutor

import pytest
import trustme

from orchestrator.model.problems import Refusal
from orchestrator.web import listener, logins
from orchestrator.web.connection import CONNECTION_LIMIT
from tests.support.api import PASSWORD, Api
from tests.support.site import orchestration, rest
from tests.support.waiting import free_port

JOB = orchestration("JOB", rest())
START = {"identifier": "JOB"}


@pytest.fixture
def api(local):
    return Api(local, JOB)


def routes(api):
    paths = api.get("openapi.json")["paths"]
    return [(method.upper(), re.sub(r"\{\w+\}", "1", path)) for path, methods in paths.items() for method in methods]


def bearing(token):
    return {"user": None, "headers": {"Authorization": f"Bearer {token}"}}


def test_nothing_but_the_health_checks_answers_without_an_account(api):
    for method, path in [*routes(api), ("GET", "/api/v1/openapi.json"), ("GET", "/api/v1/nothing")]:
        api(method, path, user=None, status=401)
    assert [api.get(path, user=None) for path in ("/healthz", "/readyz")] == [{"status": "ok"}] * 2


def test_a_viewer_changes_nothing_and_an_operator_keeps_no_accounts(api):
    changes = [(method, path) for method, path in routes(api) if method != "GET" and "/tokens" not in path]
    assert len(changes) > 20
    for method, path in changes:
        api(method, path, user="viewer", status=403)
    for_admins = {path.split("/")[-1] for method, path in changes if api.request(method, path).status_code == 403}
    assert for_admins == {"accounts", "1", "enabled", "apply", "schedule"}
    api.post("tokens", {"account": "admin"}, status=403)


def test_a_change_of_an_account_applies_at_once(api):
    api.get("me")
    api.site.cli("user", "set", "operator", "--role", "viewer")
    api.post("runs", START, status=403)
    api("PATCH", "accounts/operator", {"password": "another one"}, user="admin")
    api.get("me", status=401)
    api.get("me", password="another one")
    api.site.cli("user", "remove", "operator")
    api.get("me", password="another one", status=401)


def test_a_token_works_until_it_is_revoked_or_expires_and_is_not_stored(api, log):
    lasting, brief = (
        api.post("tokens", {"label": "cron"}),
        api.site.json("token", "add", "operator", "--for", "PT1H")[0],
    )
    api.post("runs", START, **bearing(brief["token"]))
    assert "gives a password" in api.post("tokens", {}, status=403, **bearing(lasting["token"]))
    api("DELETE", f"tokens/{lasting['id']}", user="viewer", status=404)
    api.site.clock.jump(hours=2)
    api.get("me", status=401, **bearing(brief["token"]))
    assert api.get("me", **bearing(lasting["token"])) == {"name": "operator", "role": "operator"}
    api.site.cli("token", "revoke", lasting["id"])
    api.get("me", status=401, **bearing(lasting["token"]))
    for secret in (PASSWORD, lasting["token"], brief["token"]):
        assert secret.encode() not in api.site.stored_bytes() + str(log).encode()


def test_guesses_take_turns_and_lock_nobody_out(api, monkeypatch):
    monkeypatch.setattr(logins, "LONGEST_DELAY", 0.2)
    began = time.monotonic()
    with ThreadPoolExecutor(6) as threads:
        list(threads.map(lambda guess: api.get("me", password=guess, status=401), "abcdef"))
    assert time.monotonic() - began >= 0.1 + 5 * 0.2
    api.get("me")


def test_a_page_of_another_site_cannot_use_a_browsers_password(api):
    api.post("runs", START, headers={"Origin": "https://elsewhere.example"}, status=403)
    api.post("runs", START, headers={"Sec-Fetch-Site": "same-site"}, status=403)
    assert api.site.runs() == []


def test_idle_connections_keep_nobody_out(api):
    idle = [
        socket.create_connection(("127.0.0.1", int(api.url.rpartition(":")[2]))) for _ in range(CONNECTION_LIMIT + 9)
    ]
    api.get("me")
    for each in idle:
        each.close()


def test_tls(local):
    authority = trustme.CA()
    both = local.put("node.pem", authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.bytes())
    api = Api(local, JOB, listener=listener.listen("127.0.0.1:0", str(both)))
    assert api.url.startswith("https://")
    api.get("me", verify=str(local.put("ca.pem", authority.cert_pem.bytes())))
    with pytest.raises(Refusal, match="needs a PEM certificate, and its key"):
        listener.listen("127.0.0.1:0", str(local.folder / "ca.pem"))


def test_a_taken_port_is_fatal_only_when_it_was_named(local, monkeypatch, log):
    address = f"127.0.0.1:{free_port()}"
    local.write(JOB)
    local.spawn("--http", address)
    assert local.status()["nodes"][0]["report"]["url"] == f"http://{address}"
    assert local.popen("serve", "--http", address).wait() == 1
    assert "address already in use" in local.log
    monkeypatch.setattr(listener, "USUAL_ADDRESS", address)
    assert (listener.listen(None), log[-1]["event"]) == (None, "http.not_served")


@pytest.mark.parametrize("typed", [b"pass word\n", b"pass word\r\n", b"\xef\xbb\xbfpass word"])
def test_a_password_is_read_as_it_was_meant(api, typed):
    api.site.cli("user", "add", "ops@example.com", "--role", "viewer", "--password-stdin", input=typed)
    api.get("me", user="ops@example.com", password="pass word")
    assert "not empty" in api.site.cli("user", "set", "viewer", "--password-stdin", input="\n", exit_code=1).stderr


def test_an_empty_lifetime_does_not_mean_for_ever(desk):
    desk.cli("user", "add", "ops", "--role", "operator", "--password-stdin", input="a password")
    assert "--for" in desk.cli("token", "add", "ops", "--for", "", exit_code=2).stderr
