"""The outer elements of `orchestration.xml`. Each action declares its own."""

from dataclasses import dataclass, replace
from datetime import time, timedelta
from enum import StrEnum
from zoneinfo import ZoneInfo

from orchestrator.actions.flows.action import Flow
from orchestrator.actions.http.endpoint_settings import Endpoint
from orchestrator.actions.http.settings import Rest, Webservice
from orchestrator.actions.parameters import Parameters
from orchestrator.config.elements import Element, attribute, child, children, text
from orchestrator.config.nodes import Node
from orchestrator.config.values import (
    DURATION,
    NAME,
    QUEUE,
    TEXT,
    TIME_OF_DAY,
    TRUTH,
    WORDS,
    ZONE,
    one_of,
    whole_number,
)
from orchestrator.model.problems import Problems

TIMER_QUEUE = "orchestrator.timers"


class Consumer(StrEnum):
    INTERNAL = "internal"
    EXTERNAL = "external"


class Missed(StrEnum):
    LATEST = "latest"
    ALL = "all"
    NONE = "none"


class Overlap(StrEnum):
    WAIT = "wait"
    SKIP = "skip"
    ALLOW = "allow"
    CANCEL = "cancel"


@dataclass(frozen=True, kw_only=True)
class QueueName(Element):
    """The queue that a timer's TimeoutRequests go to."""

    name: str = text(QUEUE, "")
    consumer: Consumer = attribute(one_of(Consumer), "`external` leaves it to another program.", Consumer.INTERNAL)


@dataclass(frozen=True, kw_only=True)
class Scheduler(Element):
    """A timer. It needs `scheduled_time` or `every`. See [Timers](timers.md)."""

    scheduled_time: time | None = child(TIME_OF_DAY, "The local time at which it fires.", None)
    duration_in_days: int = child(whole_number(1, 36_500), "Calendar days between those firings.", 1)
    every: timedelta | None = child(DURATION, "An interval in whole seconds, counted from deployment.", None)
    timezone: ZoneInfo | None = child(ZONE, "By default the root's.", None)
    queue_name: QueueName | None = child(QueueName, f"By default `{TIMER_QUEUE}`.", None)
    missed: Missed = child(one_of(Missed), "Which firings are kept when they pile up.", Missed.LATEST)
    overlap: Overlap = child(one_of(Overlap), "What a firing does while the last is under way.", Overlap.WAIT)


class RetryOn(StrEnum):
    FAILED = "failed"
    SUBMISSION = "submission"
    JOB = "job"


@dataclass(frozen=True, kw_only=True)
class Retry(Element):
    """Gives a failed run further attempts. It never repeats an `unknown` one, or one whose values do not map."""

    attempts: int = attribute(whole_number(1, 1000), "How many in all, the first included.", 3)
    backoff: timedelta = attribute(
        DURATION, "The first wait. Each further one is twice as long.", timedelta(seconds=10)
    )
    max_backoff: timedelta = attribute(DURATION, "The longest wait, unless `backoff` is longer.", timedelta(hours=1))
    on: RetryOn = attribute(
        one_of(RetryOn), "Any failure, or only a refused `submission` or a tracked `job`.", RetryOn.FAILED
    )


@dataclass(frozen=True, kw_only=True)
class Orchestration(Element):
    """One job. Its timer starts the flow if there is one, else the action; a Request does the reverse."""

    identifier: str = child(NAME, "What timers, Requests and commands call it.", name="Identifier")
    enabled: bool = attribute(TRUTH, "When false, it neither fires nor runs.", True)
    description: str = child(TEXT, "For people.", "")
    scheduler: Scheduler | None = child(Scheduler, "", None)
    flow: Flow | None = child(Flow, "", None)
    parameters: tuple[Parameters, ...] = children(Parameters, "The flow's `context.parameters`.")
    webservice: Webservice | None = child(Webservice, "The action, if it is SOAP.", None)
    rest: Rest | None = child(Rest, "The action, if it is REST.", None)
    request_schema: str | None = child(WORDS, "An XSD file. A Request that it refuses is rejected.", None)
    concurrency: int | None = child(whole_number(1, 1_000_000), "How many of its runs may be unfinished at once.", None)
    retry: Retry | None = child(Retry, "", None)
    then: tuple[str, ...] = children(WORDS, "Orchestrations to start on success, with the outputs as fields.")


@dataclass(frozen=True, kw_only=True)
class Secret(Element):
    """Names a secret, and says where it is. With neither `env` nor `file`, it is in the wallet."""

    name: str = attribute(NAME, "")
    env: str | None = attribute(WORDS, "An environment variable.", None)
    file: str | None = attribute(WORDS, "A file that holds nothing else.", None)

    @classmethod
    def prepare(cls, node: Node, problems: Problems) -> Node:
        if node.text:
            problems.error(node.at, "a secret's value may not stand here; use env, file or `orchestrator secret set`")
        return replace(node, text="")


@dataclass(frozen=True, kw_only=True)
class Variable(Element):
    """A value that `${NAME}` stands for, in any text or attribute of any file. `$${` is a literal `${`."""

    name: str = attribute(NAME, "")
    env: str | None = attribute(WORDS, "An environment variable that overrides it. Values are stored.", None)
    value: str = text(TEXT, "It may use other variables.", "")


@dataclass(frozen=True, kw_only=True)
class Root(Element):
    """The root element."""

    timezone: ZoneInfo | None = attribute(ZONE, "By default the host's.", None)
    request_queue: str = attribute(QUEUE, "Where publishers send Requests.", "orchestrator.requests")
    wallet: str | None = attribute(WORDS, "The wallet's file. By default `.orchestrator/wallet`.", None)
    wsdl_folder: str | None = attribute(WORDS, "For copies of fetched WSDLs. By default `.orchestrator/wsdl`.", None)
    secrets: tuple[Secret, ...] = children(Secret, "", "Secret")
    variables: tuple[Variable, ...] = children(Variable, "", "Variable")
    includes: tuple[str, ...] = children(
        WORDS, "A path or a pattern. Each file holds this root element, or one of its children.", "Include"
    )
    endpoints: tuple[Endpoint, ...] = children(Endpoint, "", "Endpoint")
    orchestrations: tuple[Orchestration, ...] = children(Orchestration, "", "Orchestration")
