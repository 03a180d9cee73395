"""Checks a tree against the declared elements, and builds them."""

from functools import cache
from typing import Any, TypeVar

from orchestrator.config.elements import Element, Extension, Slot, SlotForm, declared_slots, find_extension, slots_of
from orchestrator.config.nodes import XmlNode
from orchestrator.config.plugins import error_text
from orchestrator.config.values import ValueKind
from orchestrator.model.problems import Position, Problems, hint, nearest, quoted

E = TypeVar("E", bound=Element)


def read_element(element: type[E], node: XmlNode, problems: Problems) -> E | None:
    """Reports every problem and builds what it can, so that later checks still find theirs."""
    node = element.prepare(node, problems)
    reading = _ElementReading(element, node, problems)
    reading.take_attributes()
    reading.take_text()
    reading.take_children()
    if not reading.is_complete():
        return None
    values = {name: tuple(value) if isinstance(value, list) else value for name, value in reading.values.items()}
    if reading.extensions:
        values["extensions"] = {each: values.pop(each.name, each.slot.default) for each in reading.extensions}
    return element(at=node.at, written=reading.written, supplied=reading.supplied(), **values)


def read_value(kind: ValueKind, node: XmlNode, problems: Problems) -> Any:
    """The value of an element that holds nothing else, or None."""
    for name in node.attributes:
        problems.error(node.at, f'<{node.name}> takes no attribute "{name}"; remove it')
    if node.children:
        inner = node.children[0]
        problems.error(inner.at, f"<{node.name}> holds a value, not <{inner.name}>; to mean the text, write < as &lt;")
        return None
    return _parse(kind, node.text, f"<{node.name}>", node, problems)


def _parse(kind: ValueKind, text: str, label: str, node: XmlNode, problems: Problems) -> Any:
    if node.is_broken:
        return None
    try:
        return kind.parse(text)
    except ValueError as error:
        problems.error(node.at, f"{label}{f' {quoted(text)}' if text else ''} {error}")
        return None


@cache
def _by_form(element: type) -> dict[SlotForm, dict[str, Slot]]:
    return {form: {slot.name: slot for slot in declared_slots(element) if slot.form is form} for form in SlotForm}


class _ElementReading:
    def __init__(self, element: Any, node: XmlNode, problems: Problems) -> None:
        self._element = element
        self._slots = _by_form(element)
        self._node = node
        self._problems = problems
        self.values: dict[str, Any] = {}
        self.written: dict[str, Position] = {}
        self.extensions: dict[Extension[Any], None] = {}

    def take_attributes(self) -> None:
        for name, value in self._node.attributes.items():
            if slot := self._slots[SlotForm.ATTRIBUTE].get(name):
                self._take_value(slot, value, name)
            else:
                self._report_unknown(SlotForm.ATTRIBUTE, name, self._node.at)

    def take_text(self) -> None:
        node = self._node
        for slot in self._slots[SlotForm.TEXT].values():
            self._take_value(slot, node.text, f"<{node.name}>")
        if node.text.strip() and not self._slots[SlotForm.TEXT]:
            self._problems.error(node.at, f"stray text {quoted(node.text)} in <{node.name}>, which holds elements")

    def take_children(self) -> None:
        first: dict[str, XmlNode] = {}
        for node in self._node.children:
            slot = self._slots[SlotForm.CHILD].get(node.name) or self._registered(node.name)
            if slot is None:
                self._report_unknown(SlotForm.CHILD, node.name, node.at)
            elif first.setdefault(node.name, node) is not node and not slot.repeats:
                self._problems.error(node.at, f"<{node.name}> is already on line {first[node.name].at.line}; keep one")
            elif isinstance(slot.kind, ValueKind):
                self._keep(slot, read_value(slot.kind, node, self._problems), node.at)
            else:
                self._keep(slot, self._read_child(slot.kind, node, slot.plugin), node.at)

    def supplied(self) -> frozenset[str]:
        names = self._node.supplied
        return names and frozenset(slot.setting for slot in declared_slots(self._element) if slot.name in names)

    def is_complete(self) -> bool:
        missing = [
            slot for slot in declared_slots(self._element) if slot.is_required and slot.setting not in self.values
        ]
        for slot in missing:
            if slot.setting not in self.written:
                wanted = f"<{slot.name}>" if slot.form is SlotForm.CHILD else f'the attribute {slot.name}="..."'
                self._problems.error(self._node.at, f"<{self._node.name}> lacks {wanted}; add it")
        return not missing

    def _registered(self, name: str) -> Slot | None:
        if not (extension := find_extension(self._element, name)):
            return None
        self.extensions[extension] = None
        return extension.slot

    def _read_child(self, kind: type[Element], node: XmlNode, plugin: str) -> Element | None:
        try:
            return read_element(kind, node, self._problems)
        except Exception as error:
            if not plugin:
                raise
            self._problems.error(node.at, f"the plugin {plugin} failed to read <{node.name}>: {error_text(error)}")
            return None

    def _take_value(self, slot: Slot, text: str, label: str) -> None:
        assert isinstance(slot.kind, ValueKind)
        self._keep(slot, _parse(slot.kind, text, label, self._node, self._problems), self._node.at)

    def _keep(self, slot: Slot, value: Any, at: Position) -> None:
        self.written.setdefault(slot.setting, at)
        if value is not None and slot.repeats:
            self.values.setdefault(slot.setting, []).append(value)
        elif value is not None:
            self.values[slot.setting] = value

    def _report_unknown(self, form: SlotForm, name: str, at: Position) -> None:
        is_child = form is SlotForm.CHILD
        slots = slots_of(self._element)
        alike = {slot.name: slot for slot in slots if slot.form is form}
        other_form = SlotForm.ATTRIBUTE if is_child else SlotForm.CHILD
        meant = next((slot for slot in slots if (slot.form, slot.name) == (other_form, name)), None)
        if meant:
            fix = f'; write it as an attribute: {name}="..."' if is_child else f"; write it as an element: <{name}>"
        else:
            prepared = [slot.name for slot in self._element.prepared_slots() if is_child]
            fix = hint(name, [*alike, *prepared]) or "; remove it"
            meant = alike.get(nearest(name, alike) or "")
        what = f"element <{name}>" if is_child else f'attribute "{name}"'
        text = f"<{self._node.name}> has no {what}{fix}"
        self._problems.error(at, self._element.explain_unknown(name, text) if is_child else text)
        if meant:
            # A misspelt setting is one problem; its absence is not a second.
            self.written.setdefault(meant.setting, at)
            if meant not in declared_slots(self._element):
                self._registered(meant.name)
