"""`<rest>` and `<webservice>`, and the calls that follow a submission."""

from dataclasses import dataclass
from datetime import timedelta
from enum import StrEnum
from typing import ClassVar

from orchestrator.actions.http.selectors import Condition, ReplySelection
from orchestrator.actions.parameters import Parameters
from orchestrator.actions.presets.finding import installed_presets, preset_slots
from orchestrator.config.elements import Element, Slot, attribute, child, children
from orchestrator.config.values import DURATION, NAME, TEXT, TRUTH, WORDS, one_of


class Method(StrEnum):
    POST = "POST"
    PUT = "PUT"
    PATCH = "PATCH"
    DELETE = "DELETE"
    GET = "GET"
    HEAD = "HEAD"


class Format(StrEnum):
    JSON = "json"
    FORM = "form"
    XML = "xml"


@dataclass(frozen=True, kw_only=True)
class CallSettings(Element):
    url: str | None = child(TEXT, "The whole URL, or what follows the endpoint's. It may hold `{name}`.", None)
    parameters: tuple[Parameters, ...] = children(Parameters, "The values to send.")


@dataclass(frozen=True, kw_only=True)
class RestSettings(CallSettings):
    method: Method | None = child(one_of(Method), "By default POST; in `<track>` and `<lookup>`, GET.", None)
    body: Format = child(one_of(Format), "How the body is written.", Format.JSON)


@dataclass(frozen=True, kw_only=True)
class SoapSettings(CallSettings):
    wsdl: str | None = child(WORDS, "The file or URL that describes the service.", None)
    service: str | None = child(WORDS, "Needed only where several offer the operation.", None)
    port: str | None = child(WORDS, "By default the first SOAP port that offers the operation.", None)
    operation: str | None = child(WORDS, "The SOAP operation.", None)


@dataclass(frozen=True, kw_only=True)
class FollowUp(RestSettings, SoapSettings):
    endpoint: str | None = attribute(NAME, "By default the action's.", None)


@dataclass(frozen=True, kw_only=True)
class Cancel(FollowUp):
    """Asks the server to stop a tracked job. Like `<track>` and `<lookup>`, it is SOAP if it names an operation."""

    failed: Condition | None = child(Condition, "A reply that refuses the cancellation despite its status.", None)


@dataclass(frozen=True, kw_only=True)
class Track(FollowUp):
    """Polls until the job has ended. See [Following a job](tracking.md)."""

    enabled: bool = attribute(TRUTH, "`false` says that the submission's reply is the end of the job.", True)
    every: timedelta = attribute(DURATION, "The time between polls.", timedelta(seconds=10))
    timeout: timedelta = attribute(DURATION, "If the job has not ended by then, it is `unknown`.", timedelta(days=1))
    succeeded: Condition | None = child(Condition, "Required. It is tested first.", None)
    failed: Condition | None = child(Condition, "", None)
    progress: ReplySelection | None = child(ReplySelection, "A value to show in the run's reason meanwhile.", None)


@dataclass(frozen=True, kw_only=True)
class Lookup(FollowUp):
    """Asks the server whether a job in doubt arrived. See [Following a job](tracking.md#settling-doubt)."""

    settle: timedelta = attribute(DURATION, 'How long before "not found" is believed.', timedelta(seconds=30))
    timeout: timedelta = attribute(DURATION, "How long a failing lookup is tried again.", timedelta(hours=1))
    job_id: ReplySelection = child(ReplySelection, "Where its reply gives the id of a job that did arrive.")
    not_found: Condition | None = child(Condition, "Required, unless the reply is JSON with an empty list there.", None)


@dataclass(frozen=True, kw_only=True)
class Output(ReplySelection):
    """A value from the job's last reply. It is kept with the run, and is a field for `<then>`."""

    name: str = attribute(NAME, "")


@dataclass(frozen=True, kw_only=True)
class HttpSettings(CallSettings):
    tag: ClassVar[str]

    endpoint: str | None = attribute(NAME, "The `<Endpoint>` to send to.", None)
    preset: str | None = attribute(NAME, "Settings for a known product. See [Presets](presets.md).", None)
    job_id: ReplySelection | None = child(ReplySelection, "Where the reply gives the job's id.", None)
    succeeded: Condition | None = child(Condition, "Judges the submission's own reply. It is tested first.", None)
    failed: Condition | None = child(Condition, "Judges the submission's own reply.", None)
    track: Track | None = child(Track, "", None)
    cancel: Cancel | None = child(Cancel, "", None)
    lookup: Lookup | None = child(Lookup, "", None)
    idempotent: bool = child(TRUTH, "The server drops repeats with the same `Idempotency-Key`.", False)
    outputs: tuple[Output, ...] = children(Output, "", "output")

    @classmethod
    def prepared_slots(cls) -> tuple[Slot, ...]:
        return preset_slots(installed_presets(cls, cls.tag))


@dataclass(frozen=True, kw_only=True)
class Rest(HttpSettings, RestSettings):
    """Submits the job as an HTTP request."""

    tag = "rest"


@dataclass(frozen=True, kw_only=True)
class Webservice(HttpSettings, SoapSettings):
    """Submits the job as a SOAP call. It needs `wsdl` and `operation`. The address in the WSDL is never used."""

    tag = "webservice"
