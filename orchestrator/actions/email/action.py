"""`<email>`: a plain-text mail over SMTP."""

import re
from dataclasses import dataclass
from email.utils import unquote
from itertools import chain
from urllib.parse import urlsplit

from orchestrator.actions.email.task import Mailbox, MailServer, MailTask
from orchestrator.actions.local import InWorker, LocalAction, worker_group
from orchestrator.actions.parameters import Parameters, Place, Type, compile_parameters, implied
from orchestrator.actions.protocol import ActionType
from orchestrator.actions.scope import Scope
from orchestrator.actions.templates import Template, all_of, compile_template
from orchestrator.config.elements import attribute, child, children
from orchestrator.config.ignored import no_effect, warn_of_ignored
from orchestrator.config.sources import beside
from orchestrator.config.values import TEXT, TRUTH, WORDS
from orchestrator.model.alarms import ALERT_FIELDS
from orchestrator.model.problems import Problems, quoted
from orchestrator.model.runs import ActionKind, Job

_ATOM = r"[\w!#$%&'*+/=?^`|~-]+"
# `=?` would begin an encoded word, which can hold anything.
_ADDRESS = re.compile(rf"(?!.*=\?){_ATOM}(\.{_ATOM})*@[\w-]+(\.[\w-]+)*", re.ASCII)
_QUOTED = r'"(?:[^"\\]|\\.)*"'
# Each finds a name and its address, or else a bare address. In a list, a comma outside quotes ends an entry.
_SENDER = re.compile(rf'({_QUOTED}|[^"<>@]*)\s*<([^<>]*)>\Z|(.+)', re.DOTALL)
_RECIPIENT = re.compile(rf'({_QUOTED}|[^"<>@,;]*)\s*<([^<>]*)>|([^\s,;]+)')
_LONGEST_ADDRESS, _LONGEST_NAME, _LONGEST_SUBJECT = 254, 150, 1000
_PORTS = {"smtp": 587, "smtps": 465}


@dataclass(frozen=True, kw_only=True)
class Email(InWorker):
    """Sends a mail. Its texts may hold `{name}`, and the fields of an alert. See [Sending mail](mail.md)."""

    url: str = child(WORDS, "`smtp://host:587`, which uses STARTTLS, or `smtps://host:465`.")
    user: str | None = attribute(WORDS, "", None)
    secret: str | None = attribute(WORDS, "The name of the `<Secret>` with its password.", None)
    tls: bool | None = attribute(
        TRUTH, "Whether STARTTLS is required. By default it is, unless the host is this one.", None
    )
    ca: str | None = attribute(WORDS, "A PEM file of authorities to trust, instead of the system's.", None)
    sender: str = child(WORDS, "An address, perhaps with a name.", name="from")
    recipients: tuple[str, ...] = children(WORDS, "One or more addresses, perhaps with names.", "to")
    subject: str = child(TEXT, "")
    body: str = child(TEXT, "", "")
    parameters: tuple[Parameters, ...] = children(Parameters, "For `{name}`.")


def _is_address(text: str) -> bool:
    return len(text) <= _LONGEST_ADDRESS and bool(_ADDRESS.fullmatch(text))


def _names_and_addresses(pattern: re.Pattern[str], text: str) -> list[tuple[str, str]]:
    return [(unquote(name.strip()), address.strip() or bare) for name, address, bare in pattern.findall(text)]


def _mailbox(name: str, address: str) -> Mailbox:
    words = "".join(each if each.isprintable() else " " for each in name).split()
    return Mailbox(" ".join(words)[:_LONGEST_NAME], address)


def _one_address(template: Template, job: Job) -> str:
    if not _is_address(text := template.fill(job).strip()):
        raise template.bindings[0].refusal(f"{quoted(text)} is not one mail address")
    return text


def _host_and_port(written: str) -> tuple[str, int] | None:
    try:
        url = urlsplit(written)
        return (
            (url.hostname, url.port or _PORTS[url.scheme])
            if url.hostname and url.scheme in _PORTS and "@" not in url.netloc
            else None
        )
    except ValueError:
        return None


def _check_server(settings: Email, is_wrapped: bool, needs_tls: bool, problems: Problems) -> None:
    if is_wrapped and settings.tls is False:
        warn_of_ignored(settings, ["tls"], "smtps:// always uses TLS", "write smtp://", problems)
    if not (is_wrapped or needs_tls):
        warn_of_ignored(settings, ["ca"], "this mail is sent without TLS", 'write tls="true"', problems)
    url = urlsplit(settings.url)
    if url.path.strip("/") or url.query or url.fragment:
        because = "a mail server has only a host and a port"
        problems.warn(settings.position("url"), no_effect("the path or query of this URL", because))


def compile_email(settings: Email, scope: Scope) -> LocalAction | None:
    problems, at = scope.problems, settings.at
    declared = compile_parameters(settings.parameters, scope, [Place.PATH], Place.PATH)
    known = {name: implied(name, name, Type.DYNAMIC, at, scope) for name in ALERT_FIELDS} | {
        each.name: each for each in declared
    }
    subject, body = (
        compile_template(getattr(settings, name), settings.position(name), known, scope) for name in ("subject", "body")
    )
    sender = _mailbox(*next(iter(_names_and_addresses(_SENDER, settings.sender)), ("", "")))
    written = [entry for each in settings.recipients for entry in _names_and_addresses(_RECIPIENT, each)]
    recipients = [
        [compile_template(text, settings.position("recipients"), known, scope) for text in entry] for entry in written
    ]
    fixed = [address for (_, address), (_, filled) in zip(written, recipients, strict=True) if not filled.bindings]
    for address in (sender.address, *fixed):
        if not _is_address(address):
            examples = 'ops@example.com or "Doe, Jo" &lt;jo@example.com&gt;'
            problems.error(at, f"{quoted(address)} is no mail address; write one such as {examples}")
    if not recipients:
        problems.error(at, "<email> needs a <to>")
    if bool(settings.user) != bool(settings.secret):
        problems.error(at, "<email> takes user and secret only together")
    for binding in (each for each in declared if each.secrets):
        problems.error(binding.at, f'parameter "{binding.name}" is a secret, which no mail may carry')
    if not (place := _host_and_port(settings.url)):
        problems.error(settings.position("url"), "write the server as smtp://host:587 or smtps://host:465")
        return None
    secrets = (scope.secret(settings.secret, at),) if settings.secret else ()
    needs_tls = place[0] not in ("localhost", "127.0.0.1", "::1") if settings.tls is None else settings.tls
    is_wrapped = settings.url.lower().startswith("smtps")
    ca = settings.ca and beside(at.file, settings.ca)

    def task(job: Job) -> MailTask:
        login = (settings.user or "", job.secrets[settings.secret]) if settings.secret else None
        server = MailServer(*place, is_wrapped, needs_tls, ca, login)
        names = {_one_address(address, job): name.fill(job) for name, address in recipients}
        to = tuple(_mailbox(name, address) for address, name in names.items())
        one_line = " ".join(subject.fill(job).split())[:_LONGEST_SUBJECT]
        return MailTask(server, sender, to, one_line, body.fill(job), job.submission_key)

    used = [binding for each in chain((subject, body), *recipients) for binding in each.bindings]
    for unused in (each for each in declared if each not in used and not each.secrets):
        because = f"no <to>, <subject> or <body> has {{{unused.name}}}"
        problems.warn(unused.at, no_effect(f'parameter "{unused.name}"', because, "add that"))
    _check_server(settings, is_wrapped, needs_tls, problems)
    return LocalAction(
        noun="mail",
        settings=settings,
        group=worker_group(f"mail {scope.identifier}", ActionKind.PROCESS, settings, scope, settings.user),
        bindings=all_of(declared, used),
        task=task,
        inherited_secrets=scope.inherited_secrets,
        reuse_key=MailTask,
        secrets=secrets,
        can_fail_by_timeout=settings.idempotent,
        unlisted_parameters=settings.parameters,
    )


EMAIL = ActionType("email", Email, compile_email, "The action, if it is a mail.")
