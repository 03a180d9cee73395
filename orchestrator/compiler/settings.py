"""The outer elements of `orchestration.xml`. Each action declares its own."""

from dataclasses import dataclass, replace
from datetime import timedelta
from enum import StrEnum
from zoneinfo import ZoneInfo

from orchestrator.actions.command import Command
from orchestrator.actions.data.settings import Database, Extract, Import, OnFile, Sql, Storage
from orchestrator.actions.flows.action import Flow
from orchestrator.actions.http.endpoint_settings import Endpoint
from orchestrator.actions.http.settings import Rest, Webservice
from orchestrator.actions.mail import Email
from orchestrator.actions.parameters import Parameters
from orchestrator.alerts.settings import Alert
from orchestrator.batches.configuration.settings import Batch
from orchestrator.compiler.retry_settings import Retry
from orchestrator.compiler.schedule_settings import Calendar, NamedSchedule, Scheduler
from orchestrator.config.elements import Element, attribute, child, children, text
from orchestrator.config.nodes import Node
from orchestrator.config.values import (
    DURATION,
    NAME,
    QUEUE,
    TEXT,
    TRUTH,
    WORDS,
    ZONE,
    listed,
    one_of,
    whole_number,
)
from orchestrator.loads.slicing import Slices
from orchestrator.model.problems import Problems

ACTIONS = ("webservice", "rest", "sql", "extract", "import_", "command", "email")
_WORK = frozenset({*ACTIONS, "flow", "cycle"})


class History(StrEnum):
    FULL = "full"
    SUMMARY = "summary"
    MINIMAL = "minimal"


@dataclass(frozen=True, kw_only=True)
class Identifier(Element):
    """What timers, Requests and commands call an orchestration."""

    current: str = text(NAME, "")
    was: str = attribute(TEXT, "Former names. It takes over their phase, their history and their Requests.", "")


@dataclass(frozen=True, kw_only=True)
class Orchestration(Element):
    """One job. Its timer starts the flow if there is one, else the action; a Request does the reverse."""

    name: Identifier = child(Identifier, "", name="Identifier")
    tags: str = attribute(TEXT, "Words by which `pause` and `resume` take several orchestrations at once.", "")
    for_each: str | None = attribute(NAME, "A product. There is one of it for each `<Instance>`, as `ID.NAME`.", None)
    enabled: bool = attribute(TRUTH, "When false, it neither fires nor runs.", True)
    description: str = child(TEXT, "For people.", "")
    scheduler: Scheduler | None = child(Scheduler, "", None)
    slices: Slices | None = child(Slices, "", None)
    on_file: OnFile | None = child(OnFile, "", None)
    flow: Flow | None = child(Flow, "", None)
    parameters: tuple[Parameters, ...] = children(Parameters, "The `context.parameters` of its flow and its exits.")
    webservice: Webservice | None = child(Webservice, "The action, if it is SOAP.", None)
    rest: Rest | None = child(Rest, "The action, if it is REST.", None)
    sql: Sql | None = child(Sql, "The action, if it is SQL.", None)
    extract: Extract | None = child(Extract, "The action, if it writes a query to a file.", None)
    import_: Import | None = child(Import, "The action, if it loads a file into a table.", None, "import")
    command: Command | None = child(Command, "The action, if it is a program.", None)
    email: Email | None = child(Email, "The action, if it is a mail.", None)
    before: Flow | None = child(Flow, "A user exit: a Python function that runs before the action.", None)
    after: Flow | None = child(Flow, "A user exit that runs once the action has succeeded.", None)
    request_schema: str | None = child(WORDS, "An XSD file. A Request that it refuses is rejected.", None)
    concurrency: int | None = child(whole_number(1, 1_000_000), "How many of its runs may be unfinished at once.", None)
    retry: Retry | None = child(Retry, "", None)
    then: tuple[str, ...] = children(WORDS, "Orchestrations to start on success, with the outputs as fields.")
    history: History = child(one_of(History), "How much of a successful run is kept.", History.FULL)
    deadline: timedelta | None = child(
        DURATION, "A run is overdue if it has not ended this long after it was due.", None
    )
    start_within: timedelta | None = child(DURATION, "A run that has not started by then is skipped.", None)

    @property
    def identifier(self) -> str:
        return self.name.current

    @property
    def has_work(self) -> bool:
        return not _WORK.isdisjoint(self.written)

    @property
    def former_names(self) -> list[str]:
        return list(listed(self.name.was))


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
class Instance(Element):
    """One installation of a source product. See [Sliced loads](loads.md#instances)."""

    name: str = attribute(NAME, "")
    product: str = attribute(NAME, "What `for_each` names.")
    timezone: ZoneInfo | None = attribute(ZONE, "By default the root's.", None)
    enabled: bool = attribute(TRUTH, "When false, so are all its orchestrations.", True)
    variables: tuple[Variable, ...] = children(Variable, "They may use the root's, and override those.", "Variable")


@dataclass(frozen=True, kw_only=True)
class Root(Element):
    """The root element."""

    timezone: ZoneInfo | None = attribute(ZONE, "By default the host's.", None)
    request_queue: str = attribute(QUEUE, "Where publishers send Requests.", "orchestrator.requests")
    keep_history: timedelta = attribute(DURATION, "How long ended runs are kept.", timedelta(days=90))
    console_url: str | None = attribute(WORDS, "For the links in alerts. By default the address of a node.", None)
    wallet: str | None = attribute(WORDS, "The wallet's file. By default `.orchestrator/wallet`.", None)
    wsdl_folder: str | None = attribute(WORDS, "For copies of fetched WSDLs. By default `.orchestrator/wsdl`.", None)
    secrets: tuple[Secret, ...] = children(Secret, "", "Secret")
    variables: tuple[Variable, ...] = children(Variable, "", "Variable")
    includes: tuple[str, ...] = children(
        WORDS, "A path or a pattern. Each file holds this root element, or one of its children.", "Include"
    )
    calendars: tuple[Calendar, ...] = children(Calendar, "", "Calendar")
    schedules: tuple[NamedSchedule, ...] = children(NamedSchedule, "", "Schedule")
    endpoints: tuple[Endpoint, ...] = children(Endpoint, "", "Endpoint")
    databases: tuple[Database, ...] = children(Database, "", "Database")
    storages: tuple[Storage, ...] = children(Storage, "", "Storage")
    instances: tuple[Instance, ...] = children(Instance, "", "Instance")
    orchestrations: tuple[Orchestration, ...] = children(Orchestration, "", "Orchestration")
    alerts: tuple[Alert, ...] = children(Alert, "", "Alert")
    batches: tuple[Batch, ...] = children(Batch, "", "Batch")
