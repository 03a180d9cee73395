"""How an element is declared: once, as a dataclass. The reader, the XSD and the reference page all follow it."""

from collections.abc import Iterable, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from enum import StrEnum
from functools import cache
from typing import Any, TypeVar

from orchestrator.config.nodes import Node
from orchestrator.config.values import Kind
from orchestrator.model.problems import Position, Problems

REQUIRED: Any = object()


@dataclass(frozen=True, kw_only=True, eq=False)
class Element:
    at: Position = field(compare=False, repr=False)
    written: Mapping[str, Position] = field(compare=False, repr=False)
    """Where each setting stands, even one whose value was refused."""
    supplied: frozenset[str] = field(default=frozenset(), compare=False, repr=False)
    """Those of `written` that come from a preset or a named schedule."""

    def is_own(self, setting: str) -> bool:
        """Whether the user wrote it in this very element."""
        return setting in self.written and setting not in self.supplied

    def position(self, setting: str) -> Position:
        return self.written.get(setting, self.at)

    @classmethod
    def prepare(cls, node: Node, problems: Problems) -> Node:
        """A chance to rewrite the element before it is read."""
        return node

    @classmethod
    def prepared_slots(cls) -> tuple["Slot", ...]:
        """The children that `prepare` takes away, for the XSD and the reference."""
        return ()


E = TypeVar("E", bound=Element)


def by_name(elements: Iterable[E], what: str, problems: Problems) -> dict[str, E]:
    """For elements that have a `name`, which each must have alone."""
    found: dict[str, E] = {}
    for each in elements:
        if (first := found.setdefault(name := vars(each)["name"], each)) is not each:
            problems.error(each.at, f'{what} "{name}" is already declared at {first.at}; rename one')
    return found


class Form(StrEnum):
    ATTRIBUTE = "attribute"
    CHILD = "child"
    TEXT = "text"


@dataclass(frozen=True)
class Slot:
    form: Form
    kind: Kind | type[Element]
    doc: str
    name: str = ""
    default: Any = REQUIRED
    repeats: bool = False
    setting: str = ""

    @property
    def is_required(self) -> bool:
        return self.default is REQUIRED


def attribute(kind: Kind, doc: str, default: Any = REQUIRED, name: str = "") -> Any:
    return _declare(Slot(Form.ATTRIBUTE, kind, doc, name, default))


def child(kind: Kind | type[Element], doc: str, default: Any = REQUIRED, name: str = "") -> Any:
    return _declare(Slot(Form.CHILD, kind, doc, name, default))


def children(kind: Kind | type[Element], doc: str, name: str = "") -> Any:
    return _declare(Slot(Form.CHILD, kind, doc, name, (), repeats=True))


def text(kind: Kind, doc: str, default: Any = REQUIRED) -> Any:
    return _declare(Slot(Form.TEXT, kind, doc, "", default))


def _declare(slot: Slot) -> Any:
    return field(default=MISSING if slot.is_required else slot.default, metadata={"slot": slot})


@cache
def slots_of(element: type) -> tuple[Slot, ...]:
    declared = [(each.name, each.metadata["slot"]) for each in fields(element) if each.metadata]
    return tuple(replace(slot, name=slot.name or setting, setting=setting) for setting, slot in declared)
