"""The settings that `<rest>` and `<webservice>` share."""

from dataclasses import dataclass
from typing import ClassVar

from orchestrator.actions.http.selectors import Selection
from orchestrator.actions.parameters import Parameters
from orchestrator.actions.presets import apply_preset, preset_slots
from orchestrator.config.elements import Element, Slot, attribute, child, children
from orchestrator.config.nodes import Node
from orchestrator.config.values import NAME, TEXT
from orchestrator.model.problems import Problems


@dataclass(frozen=True, kw_only=True)
class HttpSettings(Element):
    tag: ClassVar[str]

    endpoint: str | None = attribute(NAME, "The `<Endpoint>` to send to.", None)
    preset: str | None = attribute(NAME, "Settings for a known product. See [Presets](presets.md).", None)
    url: str | None = child(TEXT, "The whole URL, or what follows the endpoint's. It may hold `{name}`.", None)
    parameters: tuple[Parameters, ...] = children(Parameters, "The values to send.")
    job_id: Selection | None = child(Selection, "Where the reply gives the job's id.", None)

    @classmethod
    def prepare(cls, node: Node, problems: Problems) -> Node:
        return apply_preset(node, problems)

    @classmethod
    def prepared_slots(cls) -> tuple[Slot, ...]:
        return preset_slots(cls.tag)
