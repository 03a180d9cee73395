"""A mail as its worker process sends it."""

import smtplib
import ssl
from contextlib import closing, suppress
from dataclasses import dataclass, field
from email.message import EmailMessage
from email.policy import SMTP
from email.utils import formatdate

from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import State
from orchestrator.model.tasks import Link

_ANSWER_SECONDS = 60
_AWAY_SECONDS, _REFUSED_SECONDS = 5.0, 300.0


@dataclass(frozen=True)
class MailServer:
    host: str
    port: int
    is_wrapped: bool
    needs_starttls: bool
    ca: str | None
    login: tuple[str, str] | None = field(repr=False)

    def greet(self, session: smtplib.SMTP, tls: ssl.SSLContext) -> None:
        if self.needs_starttls and not self.is_wrapped:
            session.starttls(context=tls)
        session.ehlo_or_helo_if_needed()
        if self.login:
            session.login(*self.login)

    def connect(self, tls: ssl.SSLContext) -> smtplib.SMTP:
        if self.is_wrapped:
            return smtplib.SMTP_SSL(self.host, self.port, timeout=_ANSWER_SECONDS, context=tls)
        return smtplib.SMTP(self.host, self.port, timeout=_ANSWER_SECONDS)


@dataclass(frozen=True)
class MailTask:
    server: MailServer
    sender: str
    recipients: tuple[str, ...]
    subject: str
    body: str
    key: str

    def perform(self, link: Link) -> Outcome:
        try:
            tls = ssl.create_default_context(cafile=self.server.ca)
            with closing(self.server.connect(tls)) as session:
                self.server.greet(session, tls)
                outcome = self._send(session)
                with suppress(OSError):
                    session.quit()
        except (OSError, UnicodeError) as error:
            is_refused = isinstance(error, smtplib.SMTPAuthenticationError)
            outcome = _later(
                f"no session with {self.server.host}: {_said(error)}", _REFUSED_SECONDS if is_refused else _AWAY_SECONDS
            )
        return outcome.but(request=f"To: {', '.join(self.recipients)}\nSubject: {self.subject}\n\n{self.body}")

    def _send(self, session: smtplib.SMTP) -> Outcome:
        mail = EmailMessage(SMTP.clone(cte_type="7bit"))
        mail["From"], mail["To"], mail["Date"] = self.sender, ", ".join(self.recipients), formatdate(localtime=True)
        # Text that looks like an encoded word would be decoded, line breaks and all.
        mail["Subject"] = self.subject.replace("=?", "= ?")
        mail["Message-ID"], mail["Auto-Submitted"] = f"<{self.key}@{self.sender.rpartition('@')[2]}>", "auto-generated"
        mail.set_content(self.body)
        try:
            refused = session.sendmail(self.sender, self.recipients, mail.as_bytes())
        except smtplib.SMTPRecipientsRefused as error:
            return _refusal(*min(error.recipients.values()))
        except smtplib.SMTPResponseException as error:
            return _refusal(error.smtp_code, error.smtp_error)
        except OSError as error:
            return Outcome(State.UNKNOWN, f"the connection was lost ({_said(error)}); the mail may have been sent")
        return Outcome(
            State.SUCCEEDED, "the server took the mail" + (f", but not for {', '.join(refused)}" if refused else "")
        )


def _refusal(code: int, text: bytes | str) -> Outcome:
    said = f"SMTP {code} {text.decode(errors='replace') if isinstance(text, bytes) else text}"
    return Outcome(State.QUEUED, said, again_in=60) if 400 <= code < 500 else Outcome(State.FAILED, said, code)


def _later(reason: str, seconds: float) -> Outcome:
    return Outcome(State.QUEUED, reason, retry_after=seconds, again_in=_AWAY_SECONDS)


def _said(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error) or type(error).__name__
