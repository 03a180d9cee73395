"""Finds an orchestration's `<scheduler>` in the text of its file, and changes its settings there."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from orchestrator.compiler.revision import Compiled, Revision
from orchestrator.compiler.schedule_settings import Scheduler
from orchestrator.config.documents import load_document
from orchestrator.config.editing import ElementEditor, Span, parse_spans
from orchestrator.config.elements import Slot, SlotForm, declared_slots
from orchestrator.config.sources import Source, Sources
from orchestrator.config.values import ValueKind
from orchestrator.model.message_text import body_for, text_of
from orchestrator.model.problems import Problems, Refusal, hint, quoted

_SCHEDULER = "scheduler"


@dataclass(frozen=True)
class ScheduleSetting:
    name: str
    """As in the file, such as `every`. An attribute of a child is written as in `window/from`."""
    written: str
    """What stands in the file, with its variables. It is empty if nothing does."""
    about: str
    choices: tuple[str, ...]
    default: str


@dataclass(frozen=True)
class _Place:
    path: tuple[str, ...]
    attribute: str | None
    slot: Slot
    about: str


def _places() -> Iterator[tuple[str, _Place]]:
    """The queue is left out, since it says nothing of when a timer fires."""
    for slot in (each for each in declared_slots(Scheduler) if each.name != "queue_name"):
        if slot.form is SlotForm.ATTRIBUTE:
            yield slot.name, _Place((_SCHEDULER,), slot.name, slot, slot.doc)
        elif isinstance(slot.kind, ValueKind):
            yield slot.name, _Place((_SCHEDULER, slot.name), None, slot, slot.doc)
        else:
            element: type = slot.kind
            for part in declared_slots(element):
                attribute = part.name if part.form is SlotForm.ATTRIBUTE else None
                about = part.doc or slot.kind.__doc__ or ""
                yield (
                    "/".join(filter(None, [slot.name, attribute])),
                    _Place((_SCHEDULER, slot.name), attribute, part, about),
                )


_PLACES = dict(_places())


class ScheduleText:
    """The file in which an orchestration is written, as a revision has it."""

    def __init__(self, revision: Revision, compiled: Compiled) -> None:
        self.file = compiled.settings.at.file
        content = revision.snapshot.answers.get((Source.FILE, self.file))
        if not isinstance(content, bytes) or (text := text_of(content)) is None:
            raise Refusal(f"the text of {self.file} cannot be changed here; edit the file itself")
        self.content, self._document = content, text.encode()
        self._element = _element_of(compiled, parse_spans(self._document), revision)

    def settings(self) -> list[ScheduleSetting]:
        found = []
        for name, place in _PLACES.items():
            slot, span = place.slot, self._element.find(*place.path)
            written = span and (span.attributes.get(place.attribute) if place.attribute else span.text)
            default = "" if slot.is_required or slot.default is None else str(slot.default)
            choices = slot.kind.choices if isinstance(slot.kind, ValueKind) else ()
            found.append(ScheduleSetting(name, (written or "").strip(), place.about, choices, default))
        return found

    def changed(self, settings: Mapping[str, str]) -> bytes:
        """Returns the file with these settings. An empty one is removed."""
        for name, value in settings.items():
            if name not in _PLACES:
                raise Refusal(f"a schedule has no setting {quoted(name)}{hint(name, _PLACES)}")
            if not re.sub("[\t\xa0\u2000-\u200a\u202f]", " ", value.strip()).isprintable() or len(value) > 1000:
                raise Refusal(f"{name} must be one line of up to 1,000 characters")
        editor, old = (
            ElementEditor(self._document, self._element),
            {each.name: each.written for each in self.settings()},
        )
        new = {name: value.strip() for name, value in settings.items() if value.strip() != old[name]}
        emptied = {_PLACES[name].path for name, value in new.items() if not value and not _PLACES[name].attribute}
        # What is set comes first, so that it can be laid out like what it replaces.
        for name, value in sorted(new.items(), key=lambda each: not each[1]):
            place = _PLACES[name]
            if place.path in emptied:
                editor.remove(place.path)
            elif not place.attribute:
                editor.set_text(place.path, value)
            else:
                editor.set_attribute(place.path, place.attribute, value or None)
                span = editor.find(place.path)
                if span and place.path[1:] and not (span.attributes or span.children or span.text.strip()):
                    editor.remove(place.path)
        return body_for(editor.document.decode(), self.content, "xmlcharrefreplace")


def _element_of(compiled: Compiled, top: Span, revision: Revision) -> Span:
    document = load_document(Sources(revision.snapshot.root, revision.snapshot), Problems())
    assert document

    def meant(text: str | None) -> str | None:
        try:
            return document.variables.expand(text or "").strip()
        except Refusal:
            return None  # It has a variable of an instance.

    name = compiled.identifier
    for element in (top, *top.children):
        identifier = element.find("Identifier") if element.name == "Orchestration" else None
        if identifier and (own := meant(identifier.text)):
            product = element.attributes.get("for_each", "").strip()
            instances = [f"{own}.{each.name}" for each in revision.root.instances if each.product == product]
            if name in (instances if product else [own]):
                return element
        for cycle in element.children if element.name == "Batch" else ():
            if cycle.name == "cycle" and name == ".".join(
                str(meant(each.attributes.get("name"))) for each in (element, cycle)
            ):
                return cycle
    raise Refusal(f"the schedule of {name} cannot be changed here; edit {compiled.settings.at.short_file} itself")
