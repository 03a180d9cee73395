"""How an element is declared: once, as a dataclass. The reader, the XSD and the reference page all follow it."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import MISSING, dataclass, field, fields, replace
from enum import StrEnum
from functools import cache
from typing import Any, Generic, Self, TypeVar

from orchestrator.config.nodes import XmlNode
from orchestrator.config.values import ValueKind
from orchestrator.model.problems import Position, Problems

REQUIRED: Any = object()


@dataclass(frozen=True, kw_only=True, eq=False)
class Element:
    at: Position = field(compare=False, repr=False)
    written: Mapping[str, Position] = field(compare=False, repr=False)
    """Where each setting stands, even one whose value was refused."""
    supplied: frozenset[str] = field(default=frozenset(), compare=False, repr=False)
    """The settings in `written` that come from a preset or a named schedule."""

    def is_own(self, setting: str) -> bool:
        """Whether the user wrote it in this very element."""
        return setting in self.written and setting not in self.supplied

    def position(self, setting: str) -> Position:
        return self.written.get(setting, self.at)

    def slot_values(self) -> Iterator[tuple["Slot", Any]]:
        """Each declared slot with its value, and then each registered slot that is written."""
        declared: type = type(self)
        return ((slot, getattr(self, slot.setting)) for slot in declared_slots(declared))

    @classmethod
    def explain_unknown(cls, name: str, usual: str) -> str:
        """The message about a child that this element does not have."""
        return usual

    @classmethod
    def prepare(cls, node: XmlNode, problems: Problems) -> XmlNode:
        """A chance to rewrite the element before it is read."""
        return node

    @classmethod
    def prepared_slots(cls) -> tuple["Slot", ...]:
        """Children that are taken away before the element is read, such as a preset's. The XSD lists them too."""
        return ()


E = TypeVar("E", bound=Element)
T = TypeVar("T", covariant=True)


def by_name(elements: Iterable[E], what: str, problems: Problems) -> dict[str, E]:
    """Indexes elements by their `name`, and reports each name that is declared twice."""
    found: dict[str, E] = {}
    for each in elements:
        if (first := found.setdefault(name := vars(each)["name"], each)) is not each:
            problems.error(each.at, f'{what} "{name}" is already declared at {first.at}; rename one')
    return found


class SlotForm(StrEnum):
    ATTRIBUTE = "attribute"
    CHILD = "child"
    TEXT = "text"


@dataclass(frozen=True)
class Slot:
    form: SlotForm
    kind: ValueKind | type[Element]
    doc: str
    name: str = ""
    default: Any = REQUIRED
    repeats: bool = False
    setting: str = ""
    plugin: str = ""
    """The installed package that adds it, if any."""

    @property
    def is_required(self) -> bool:
        return self.default is REQUIRED


def attribute(kind: ValueKind, doc: str, default: Any = REQUIRED, name: str = "") -> Any:
    return _declare(Slot(SlotForm.ATTRIBUTE, kind, doc, name, default))


def child(kind: ValueKind | type[Element], doc: str, default: Any = REQUIRED, name: str = "") -> Any:
    return _declare(Slot(SlotForm.CHILD, kind, doc, name, default))


def children(kind: ValueKind | type[Element], doc: str, name: str = "") -> Any:
    return _declare(Slot(SlotForm.CHILD, kind, doc, name, (), repeats=True))


def text(kind: ValueKind, doc: str, default: Any = REQUIRED) -> Any:
    return _declare(Slot(SlotForm.TEXT, kind, doc, "", default))


def _declare(slot: Slot) -> Any:
    return field(default=MISSING if slot.is_required else slot.default, metadata={"slot": slot})


@cache
def declared_slots(element: type) -> tuple[Slot, ...]:
    declared = [(each.name, each.metadata["slot"]) for each in fields(element) if each.metadata]
    return tuple(replace(slot, name=slot.name or setting, setting=setting) for setting, slot in declared)


@dataclass(frozen=True, kw_only=True, eq=False)
class Extensible(Element):
    """An element to which other packages add children, through `register_slots`."""

    extensions: Mapping["Extension[Any]", Any] = field(default_factory=dict, hash=False)
    """The registered slots that are written. One whose value was refused has its default."""

    def slot_values(self) -> Iterator[tuple[Slot, Any]]:
        yield from super().slot_values()
        yield from ((extension.slot, value) for extension, value in self.extensions.items())

    def with_value(self, extension: "Extension[Any]", value: object) -> Self:
        """A copy in which a registered slot is written, with this value."""
        written = {extension.name: self.at, **self.written}
        return replace(self, written=written, extensions={**self.extensions, extension: value})


class Extension(Generic[T]):
    """A registered slot, and the key by which its value is read back."""

    def __init__(self, slot: Slot) -> None:
        self.name = slot.name
        self.slot = replace(slot, setting=slot.name)

    def of(self, element: Extensible) -> T:
        value: T = element.extensions.get(self, self.slot.default)
        return value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Extension) and other.name == self.name

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return f"<{self.name}>"


def optional_child(name: str, kind: type[E], doc: str = "") -> Extension[E | None]:
    return Extension(Slot(SlotForm.CHILD, kind, doc, name, None))


def repeated_child(name: str, kind: type[E], doc: str = "") -> Extension[tuple[E, ...]]:
    return Extension(Slot(SlotForm.CHILD, kind, doc, name, (), repeats=True))


_PROVIDERS: dict[tuple[type, bool], list[Callable[[], Iterable[Extension[Any]]]]] = {}


def register_slots(
    element: type[Extensible], provider: Callable[[], Iterable[Extension[Any]]], *, from_plugins: bool = False
) -> None:
    """Gives an element the further children that `provider` returns. It is called at each use.

    A provider `from_plugins` is asked only for a name that no other has, so most configurations load no plugin.
    """
    _PROVIDERS.setdefault((element, from_plugins), []).append(provider)


def extensions_of(element: type, *, with_plugins: bool = True) -> Iterator[Extension[Any]]:
    for from_plugins in (False, True) if with_plugins else (False,):
        for provider in _PROVIDERS.get((element, from_plugins), ()):
            yield from provider()


def find_extension(element: type, name: str) -> Extension[Any] | None:
    return next((each for each in extensions_of(element) if each.name == name), None)


def slots_of(element: type, *, with_plugins: bool = True) -> tuple[Slot, ...]:
    """All of an element's slots: the declared ones, and then the registered ones."""
    return (*declared_slots(element), *(each.slot for each in extensions_of(element, with_plugins=with_plugins)))
