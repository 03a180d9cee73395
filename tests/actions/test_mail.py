"""`<email>`, against a real SMTP server."""

import logging
import ssl
from contextlib import ExitStack
from email import message_from_bytes, policy

import pytest
import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult

from tests.support.site import orchestration, parameter, request, rest
from tests.support.waiting import free_port, until

PASSWORD = "hunter2-and-more"
SECRET = '<Secret name="smtp" file="password"/>'
LOGIN = 'user="jobs" secret="smtp" tls="true" ca="ca.pem"'
DROP = "drop"

pytestmark = pytest.mark.filterwarnings("ignore:Session.login_data is deprecated")
logging.getLogger("mail.log").setLevel(logging.CRITICAL)


class Postbox:
    """`answers` has what to say to a recipient, or after the text, instead of yes. Each is said once."""

    def __init__(self):
        self.port, self.password = free_port(), PASSWORD
        self.mails, self.logins, self.answers = [], [], {}

    def authenticate(self, server, session, envelope, mechanism, given):
        self.logins.append((given.login.decode(), given.password.decode()))
        return AuthResult(success=given.password.decode() == self.password, handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address not in self.answers:
            envelope.rcpt_tos.append(address)
        return self._answer(server, address)

    async def handle_DATA(self, server, session, envelope):
        self.sender = envelope.mail_from
        self.mails.append((envelope.rcpt_tos, message_from_bytes(envelope.content, policy=policy.default)))
        return self._answer(server, "text")

    def _answer(self, server, to):
        if (answer := self.answers.pop(to, "250 OK")) == DROP:
            server.transport.abort()
        return answer


@pytest.fixture
def listen(local):
    def start(security=None, box=None):
        box, authority = box or Postbox(), trustme.CA()
        tls = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
        authority.issue_cert("127.0.0.1").configure_cert(tls)
        local.put("ca.pem", authority.cert_pem.bytes())
        local.put("password", PASSWORD)
        options = {"starttls": {"tls_context": tls, "auth_required": True}, "wrapped": {"ssl_context": tls}, None: {}}
        controller = Controller(
            box, "127.0.0.1", box.port, server_hostname="box", authenticator=box.authenticate, **options[security]
        )
        controller.start()
        stack.callback(controller.stop)
        return box

    with ExitStack() as stack:
        yield start
        local.close()


def email(port=25, attributes="", to="ops@example.com", subject="Hello", more="", scheme="smtp", name="JOB"):
    content = f"<url>{scheme}://127.0.0.1:{port}</url><from>jobs@example.com</from><to>{to}</to>"
    return orchestration(name, f"<email {attributes}>{content}<subject>{subject}</subject>{more}</email>")


def dynamic(*names):
    return f"<parameters>{''.join(parameter(name, name, 'dynamic') for name in names)}</parameters>"


def waiting(site, words, run_id=1):
    return until(lambda: [run for run in site.runs() if run["id"] == run_id and words in (run["reason"] or "")])[0]


@pytest.mark.parametrize("password", [PASSWORD, "grüne-wiese-7"])
def test_an_alert_goes_by_mail_with_starttls_and_a_login(local, server, listen, password):
    box = listen("starttls")
    box.password = password
    local.put("password", password)
    server.answer = lambda received: 500
    body = "<body>{Reason}\n.\nGrüße</body>"
    mail = email(box.port, LOGIN, "ops@example.com, boss@example.com", "{Subject}: {Event} ✗", body, name="MAIL")
    local.serve(SECRET, mail, orchestration("JOB", rest()), '<Alert on="failed" starts="MAIL"/>')
    local.send(request())
    assert [run["state"] for run in local.ended(2)] == ["failed", "succeeded"]
    [(recipients, mail)] = box.mails
    assert (recipients, mail["Subject"]) == (["ops@example.com", "boss@example.com"], "JOB: failed ✗")
    assert mail.get_content().startswith("JOB failed: HTTP 500")
    assert mail.get_content().splitlines()[-2:] == [".", "Grüße"]
    assert box.logins == [("jobs", password)]
    assert password.encode() not in local.stored_bytes()


def test_smtps_is_tls_from_the_start(local, listen):
    box = listen("wrapped")
    local.serve(email(box.port, 'ca="ca.pem"', scheme="smtps"))
    local.send(request())
    assert (local.ended()[0]["state"], len(box.mails)) == ("succeeded", 1)


@pytest.mark.parametrize(
    ("security", "attributes", "words"),
    [(None, LOGIN, "STARTTLS extension not supported"), ("starttls", LOGIN.partition(" ca=")[0], "verify failed")],
    ids=["no starttls", "untrusted"],
)
def test_no_password_goes_to_a_server_that_is_not_proven(local, listen, security, attributes, words):
    box = listen(security)
    local.serve(SECRET, email(box.port, attributes))
    local.send(request())
    assert (waiting(local, words)["state"], box.logins, box.mails) == ("queued", [], [])


def test_a_refused_password_is_not_tried_again_until_it_is_changed(local, listen):
    box = listen("starttls")
    box.password = "the-new-one"
    local.serve(SECRET, email(box.port, LOGIN))
    local.send(request())
    waiting(local, "SMTP 535")
    tries = len(box.logins)
    local.send(request())
    waiting(local, "SMTP 535", 2)
    assert len(box.logins) == tries
    local.put("password", box.password)
    local.clock.jump(minutes=1)
    assert ([run["state"] for run in local.ended(2)], len(box.mails)) == (["succeeded"] * 2, 2)


def test_each_answer_of_the_server_gives_its_state_and_no_mail_goes_twice(local, listen):
    box = listen()
    local.serve(email(box.port, to="{To}", more=f"<to>{{Cc}}</to>{dynamic('To', 'Cc')}"))
    cases = [
        ({"a@x.org": "550 who?"}, "a@x.org", "failed", "SMTP 550 who?", 0),
        ({"a@x.org": "550 who?"}, "b@x.org", "succeeded", "but not for a@x.org (SMTP 550 who?)", 1),
        ({"text": "554 spam"}, "a@x.org", "failed", "SMTP 554 spam", 1),
        ({"text": DROP}, "a@x.org", "unknown", "the mail may have been sent", 1),
        ({"text": "all right"}, "a@x.org", "unknown", "the mail may have been sent", 1),
        ({"a@x.org": "451 greylisted"}, "a@x.org", "queued", "SMTP 451 greylisted", 0),
    ]
    for run_id, (answers, second, state, words, mails) in enumerate(cases, 1):
        box.answers, box.mails = answers, []
        local.send(request(To="a@x.org", Cc=second))
        assert (waiting(local, words, run_id)["state"], len(box.mails)) == (state, mails)
    local.clock.jump(minutes=2)
    local.reaches(len(cases), "succeeded")
    assert len(box.mails) == 1


def test_a_mail_that_cannot_have_left_waits_and_is_not_in_doubt(local, listen):
    box = listen()
    box.answers = {"ops@example.com": DROP}
    local.serve(email(box.port), email(free_port(), name="AWAY"))
    local.send(request(), request("AWAY"))
    assert [waiting(local, "no session with 127.0.0.1", run_id)["state"] for run_id in (1, 2)] == ["queued"] * 2


@pytest.mark.parametrize(
    ("written", "name"),
    [("Night jobs", "Night jobs"), ("Müller, Söhne &amp; Co.", "Müller, Söhne & Co."), (r'"a@b \"c\""', 'a@b "c"')],
)
def test_any_address_may_have_a_display_name(local, listen, written, name):
    box, long = listen(), "Accounts payable, receivable and overdue, " * 3 + "all"
    to = f"""a@example.com Ops team &lt;b@example.com>, "Müller, Jo" &lt;c@example.com>; 経理部&lt;d@example.com>
        "{long}" &lt;e@example.com>, &lt;f@example.com>, {{Name}} &lt;{{Team}}@example.com>"""
    mail = email(box.port, to=to, more=dynamic("Name", "Team"))
    local.serve(mail.replace("jobs@example.com", f"{written} &lt;jobs@example.com>"))
    local.send(request(Name='x" &lt;x@x.org>,&#13;&#10;Bcc: x@x.org', Team="g"))
    assert local.ended()[0]["state"] == "succeeded"
    [(recipients, mail)] = box.mails
    assert (box.sender, recipients) == ("jobs@example.com", [f"{each}@example.com" for each in "abcdefg"])
    assert [(each.display_name, each.addr_spec) for each in mail["From"].addresses] == [(name, box.sender)]
    names = ["", "Ops team", "Müller, Jo", "経理部", long, "", 'x" <x@x.org>, Bcc: x@x.org']
    assert [(each.display_name, each.addr_spec) for each in mail["To"].addresses] == [
        *zip(names, recipients, strict=True)
    ]
    assert (mail["Bcc"], mail["Message-ID"].strip().endswith("@example.com>")) == (None, True)


def test_an_alerts_action_may_take_all_its_fields(local, server):
    server.answer_in_turn(500)
    hook = orchestration("HOOK", rest(parameter("alert", ".", "dynamic", as_="json")))
    local.serve(hook, orchestration("JOB", rest()), '<Alert on="failed" starts="HOOK"/>')
    local.send(request())
    assert local.ended(2)[1]["state"] == "succeeded"
    assert server.received[1].json["alert"].items() >= {"Event": "failed", "Subject": "JOB"}.items()


def test_no_field_can_add_a_header_or_a_recipient(local, listen):
    box = listen()
    local.serve(email(box.port, 'concurrency="1"', "{Team}@example.com", "{Text}", dynamic("Team", "Text")))
    texts = ["a&#13;&#10;Bcc: x@x.org", "=?utf-8?q?a=0D=0ABcc:_x@x.org?=", "a\u2028Bcc: x@x.org"]
    teams = ["x@x.org, ops", "ops&#13;&#10;Bcc: x", "=?utf-8?q?x=40x.org=2C_ops?=", "x@x.org> &lt;ops"]
    local.send(*(request(Team="ops", Text=text) for text in texts), *(request(Team=team, Text="a") for team in teams))
    runs = local.ended(7)
    assert [run["state"] for run in runs] == ["succeeded"] * 3 + ["failed"] * 4
    assert all("is not one mail address" in run["reason"] for run in runs[3:])
    assert [(to, mail["To"], mail["Bcc"]) for to, mail in box.mails] == [
        (["ops@example.com"], "ops@example.com", None)
    ] * 3


@pytest.mark.parametrize(
    ("mail", "problem"),
    [
        (email(to="ops"), "is no mail address"),
        (email(to="{}@example.com"), "is no mail address"),
        (email(to="Doe, Jo &lt;jo@example.com>"), '"Doe" is no mail address'),
        (email().replace("jobs@example.com", "a@example.com, B &lt;b@example.com>"), "is no mail address"),
        (email(scheme="http"), "write the server as"),
        (email(attributes='user="jobs"'), "only together"),
        (email(subject="{Reasn}"), 'did you mean "Reason"'),
        (email(more=f"<parameters>{parameter('p', 'smtp', 'secret')}</parameters>"), "no mail may carry"),
    ],
    ids=["address", "braces", "comma", "senders", "url", "user", "placeholder", "secret"],
)
def test_check_refuses_a_mail_that_could_not_go(local, mail, problem):
    [found] = local.problems(SECRET, mail)
    assert problem in found
