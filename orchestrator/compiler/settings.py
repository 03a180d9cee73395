"""The outer elements of `orchestration.xml`. Each action declares its own."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from datetime import timedelta
from enum import StrEnum
from functools import cache, partial
from typing import Any
from zoneinfo import ZoneInfo

from orchestrator.actions.http.endpoint_settings import Endpoint
from orchestrator.actions.parameters import Parameters
from orchestrator.actions.place_settings import Database, Storage
from orchestrator.actions.plugins.loading import plugin_actions
from orchestrator.actions.protocol import ActionType
from orchestrator.actions.python.action import FlowSettings
from orchestrator.actions.registry import BUILT_IN_ACTIONS
from orchestrator.compiler.concurrency_settings import Concurrency
from orchestrator.compiler.retry_settings import Retry
from orchestrator.compiler.schedule_settings import Calendar, NamedSchedule, Scheduler
from orchestrator.config.elements import (
    Element,
    Extensible,
    Extension,
    attribute,
    child,
    children,
    register_slots,
    slots_of,
    text,
)
from orchestrator.config.nodes import XmlNode
from orchestrator.config.plugins import Plugin
from orchestrator.config.values import (
    DURATION,
    NAME,
    QUEUE,
    TEXT,
    TRUTH,
    WORDS,
    ZONE,
    ValueKind,
    listed,
    one_of,
)
from orchestrator.features import modules_named
from orchestrator.model.labels import checked_label
from orchestrator.model.problems import Problems

_IF_A_PLUGIN = "if a plugin adds this element, install the plugin on this host"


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
class Orchestration(Extensible):
    """One job. Its timer starts the flow if there is one, else the action; a Request does the reverse."""

    name: Identifier = child(Identifier, "", name="Identifier")
    tags: str = attribute(TEXT, "Words by which `pause` and `resume` take several orchestrations at once.", "")
    for_each: str | None = attribute(NAME, "A product. There is one of it for each `<Instance>`, as `ID.NAME`.", None)
    enabled: bool = attribute(TRUTH, "When false, it neither fires nor runs.", True)
    description: str = child(TEXT, "For people.", "")
    label: str | None = child(
        ValueKind("text", checked_label), "Tells its runs apart in lists, as in `Order {Order}`.", None
    )
    scheduler: Scheduler | None = child(Scheduler, "", None)
    flow: FlowSettings | None = child(FlowSettings, "", None)
    parameters: tuple[Parameters, ...] = children(Parameters, "The `context.parameters` of its flow and its exits.")
    before: FlowSettings | None = child(
        FlowSettings, "A user exit: a Python function that runs before the action.", None
    )
    after: FlowSettings | None = child(FlowSettings, "A user exit that runs once the action has succeeded.", None)
    request_schema: str | None = child(WORDS, "An XSD file. A Request that it refuses is rejected.", None)
    concurrency: Concurrency | None = child(Concurrency, "How many of its runs may be unfinished at once.", None)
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
        return bool(self.action_types) or "flow" in self.written or "cycle" in self.written

    @property
    def action_types(self) -> list[ActionType[Any]]:
        """The types of the actions that are written. More than one is an error."""
        return [each for each in self.extensions if isinstance(each, ActionType)]

    @property
    def action(self) -> Element | None:
        """The settings of its action."""
        return next((each.of(self) for each in self.action_types), None)

    @property
    def former_names(self) -> list[str]:
        return list(listed(self.name.was))

    @classmethod
    def explain_unknown(cls, name: str, usual: str) -> str:
        if (plugin := action_plugins().get(name)) and plugin.failure:
            return plugin.failure
        from difflib import get_close_matches

        is_misspelt = get_close_matches(name.lower(), [slot.name.lower() for slot in slots_of(cls)], cutoff=0.75)
        return usual if is_misspelt else f"{usual} ({_IF_A_PLUGIN})"


@cache
def action_plugins() -> dict[str, Plugin]:
    slots = slots_of(Orchestration, with_plugins=False)
    return plugin_actions({"cycle", *(slot.name for slot in slots), *(slot.setting for slot in slots)})


def _usable_plugins() -> Iterator[ActionType[Any]]:
    return (each.value for each in action_plugins().values() if isinstance(each.value, ActionType))


register_slots(Orchestration, lambda: BUILT_IN_ACTIONS)
register_slots(Orchestration, _usable_plugins, from_plugins=True)


@dataclass(frozen=True, kw_only=True)
class Secret(Element):
    """Names a secret, and says where it is. With neither `env` nor `file`, it is in the wallet."""

    name: str = attribute(NAME, "")
    env: str | None = attribute(WORDS, "An environment variable.", None)
    file: str | None = attribute(WORDS, "A file that holds nothing else.", None)

    @classmethod
    def prepare(cls, node: XmlNode, problems: Problems) -> XmlNode:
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
    """One installation of a source product. See [Instances and tags](instances.md)."""

    name: str = attribute(NAME, "")
    product: str = attribute(NAME, "What `for_each` names.")
    timezone: ZoneInfo | None = attribute(ZONE, "By default the root's.", None)
    enabled: bool = attribute(TRUTH, "When false, so are all its orchestrations.", True)
    variables: tuple[Variable, ...] = children(Variable, "They may use the root's, and override those.", "Variable")


@dataclass(frozen=True, kw_only=True)
class Root(Extensible):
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


def _slots_of_features(kind: str) -> list[Extension[Any]]:
    return [slot for module in modules_named("extension").values() if (slot := getattr(module.EXTENSION, kind))]


register_slots(Orchestration, partial(_slots_of_features, "action_type"))
register_slots(Orchestration, partial(_slots_of_features, "trigger_slot"))
register_slots(Root, partial(_slots_of_features, "root_slot"))
