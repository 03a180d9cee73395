"""A mail as its worker process sends it."""

import smtplib
import ssl
from base64 import b64encode
from contextlib import closing, suppress
from dataclasses import dataclass, field
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formataddr, formatdate

from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import State
from orchestrator.model.tasks import Link

_ANSWER_SECONDS = 60
_AWAY_SECONDS, _BUSY_SECONDS, _REFUSED_SECONDS = 5.0, 60.0, 300.0

Answer = tuple[int, bytes | str]


@dataclass(frozen=True)
class Mailbox:
    name: str
    address: str

    @property
    def encoded(self) -> str:
        return formataddr((_literal(self.name), self.address))


@dataclass(frozen=True)
class MailServer:
    host: str
    port: int
    is_wrapped: bool
    needs_starttls: bool
    ca: str | None
    login: tuple[str, str] | None = field(repr=False)

    def greet(self, session: smtplib.SMTP) -> None:
        if self.needs_starttls and not self.is_wrapped:
            session.starttls(context=self._tls())
        session.ehlo_or_helo_if_needed()
        if self.login:
            _log_in(session, *self.login)

    def connect(self) -> smtplib.SMTP:
        if self.is_wrapped:
            return smtplib.SMTP_SSL(self.host, self.port, timeout=_ANSWER_SECONDS, context=self._tls())
        return smtplib.SMTP(self.host, self.port, timeout=_ANSWER_SECONDS)

    def _tls(self) -> ssl.SSLContext:
        return ssl.create_default_context(cafile=self.ca)


@dataclass(frozen=True)
class MailTask:
    server: MailServer
    sender: Mailbox
    recipients: tuple[Mailbox, ...]
    subject: str
    body: str
    key: str

    @property
    def addresses(self) -> list[str]:
        return [each.address for each in self.recipients]

    def perform(self, link: Link) -> Outcome:
        text = self._text()
        try:
            with closing(self.server.connect()) as session:
                self.server.greet(session)
                outcome = self._send(session, text)
                with suppress(OSError):
                    session.quit()
        except (OSError, UnicodeError) as error:
            rest = _REFUSED_SECONDS if isinstance(error, smtplib.SMTPAuthenticationError) else _AWAY_SECONDS
            reason = f"no session with {self.server.host}: {_said(error)}"
            outcome = Outcome(State.QUEUED, reason, retry_after=rest, again_in=_AWAY_SECONDS)
        return outcome.but(request=f"To: {', '.join(self.addresses)}\nSubject: {self.subject}\n\n{self.body}")

    def _text(self) -> bytes:
        # Addresses are set as they are to be sent, since folding them can lose a name's quotes or a list's commas.
        mail = EmailMessage(SMTP.clone(cte_type="7bit", refold_source="none"))
        mail.set_raw("From", self.sender.encoded)
        mail.set_raw("To", ",\n ".join(each.encoded for each in self.recipients))
        mail["Date"], mail["Subject"] = formatdate(localtime=True), _literal(self.subject)
        mail["Message-ID"] = f"<{self.key}@{self.sender.address.rpartition('@')[2]}>"
        mail["Auto-Submitted"] = "auto-generated"
        mail.set_content(self.body)
        return mail.as_bytes()

    def _send(self, session: smtplib.SMTP, text: bytes) -> Outcome:
        """Step by step, since only a connection that is lost in the last step leaves doubt."""
        if not _is_taken(answer := session.mail(self.sender.address)):
            return _refusal(answer)
        refused = {each: answer for each in self.addresses if not _is_taken(answer := session.rcpt(each))}
        if len(refused) == len(self.recipients):
            return _refusal(min(refused.values()))
        try:
            answer = session.data(text)
        except smtplib.SMTPDataError as error:
            return _refusal((error.smtp_code, error.smtp_error))
        except OSError as error:
            return Outcome(State.UNKNOWN, f"the connection was lost ({_said(error)}); the mail may have been sent")
        if _is_taken(answer):
            left_out = ", ".join(f"{each} ({_in_words(why)})" for each, why in refused.items())
            return Outcome(State.SUCCEEDED, "the server took the mail" + (left_out and f", but not for {left_out}"))
        if answer[0] < 400:
            return Outcome(State.UNKNOWN, "the server's last answer was not SMTP; the mail may have been sent")
        return _refusal(answer)


def _literal(text: str) -> str:
    """Text that looks like an encoded word would be decoded, line breaks and all."""
    return text.replace("=?", "= ?")


def _log_in(session: smtplib.SMTP, user: str, password: str) -> None:
    if (user + password).isascii():
        session.login(user, password)
        return
    # smtplib takes only ASCII, and its error would quote from the password.
    answer = session.docmd("AUTH", "PLAIN " + b64encode(f"\0{user}\0{password}".encode()).decode())
    if not _is_taken(answer):
        raise smtplib.SMTPAuthenticationError(*answer)


def _is_taken(answer: Answer) -> bool:
    return 200 <= answer[0] < 300


def _in_words(answer: Answer) -> str:
    code, text = answer
    return f"SMTP {code} {text.decode(errors='replace') if isinstance(text, bytes) else text}"


def _refusal(answer: Answer) -> Outcome:
    if 400 <= answer[0] < 500:
        return Outcome(State.QUEUED, _in_words(answer), again_in=_BUSY_SECONDS)
    return Outcome(State.FAILED, _in_words(answer), answer[0])


def _said(error: Exception) -> str:
    if isinstance(error, smtplib.SMTPResponseException):
        return _in_words((error.smtp_code, error.smtp_error))
    if isinstance(error, FileNotFoundError):
        return "the file that ca names is missing"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
