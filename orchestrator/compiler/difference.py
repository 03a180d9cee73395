"""Which orchestrations an edit adds, changes, renames and removes, and what it changes in each."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

import isodate

from orchestrator.actions.parameters import Parameter
from orchestrator.actions.registry import BUILT_IN_ACTIONS
from orchestrator.compiler.revision import Compiled, Revision
from orchestrator.config.elements import Element, SlotForm
from orchestrator.model.runs import Step
from orchestrator.schedule.words import describe


@dataclass(frozen=True)
class Difference:
    added: tuple[str, ...]
    removed: tuple[str, ...]
    renamed: Mapping[str, str]
    """The old name, by the new."""
    changed: Mapping[str, tuple["Edit", ...]]

    def __str__(self) -> str:
        renamed = [f"{old} to {new}" for new, old in self.renamed.items()]
        groups = {"added": self.added, "changed": [*self.changed], "renamed": renamed, "removed": self.removed}
        said = [f"{verb} {_some(list(names))}" for verb, names in groups.items() if names]
        return "; ".join(said) or "no orchestration changed"


@dataclass(frozen=True)
class Edit:
    setting: str
    was: str | None
    now: str | None

    @property
    def is_in_request(self) -> bool:
        sent = (f"{each.name}/{each.request_settings}" for each in BUILT_IN_ACTIONS if each.request_settings)
        return bool(re.match("|".join([*sent, "endpoint/(url|auth)"]), self.setting))

    def __str__(self) -> str:
        return f"{self.setting}: {self.was or '(none)'} -> {self.now or '(none)'}"


def compare(old: Revision | None, new: Revision) -> Difference:
    before, after = old.orchestrations if old else {}, new.orchestrations
    renamed = {name: former for former, name in new.renamed.items() if former in before and name not in before}
    # Putting back the file from before a rename undoes it.
    renamed |= {
        former: name
        for former, name in (old.renamed if old else {}).items()
        if former in after and former not in renamed and name not in after and name not in new.renamed
    }
    changed = {}
    for name, compiled in after.items():
        earlier = before.get(renamed.get(name, name))
        if earlier and earlier is not compiled and (edits := _edits(earlier, compiled)):
            changed[name] = edits
    added = tuple(name for name in after if name not in before and name not in renamed)
    kept = after.keys() | renamed.values()
    return Difference(added, tuple(name for name in before if name not in kept), renamed, changed)


def _edits(old: Compiled, new: Compiled) -> tuple[Edit, ...]:
    if _essence(old) == _essence(new):
        return ()
    before, after = dict(_outline(old)), dict(_outline(new))
    edits = [
        Edit(name, before.get(name), after.get(name)) for name in before | after if before.get(name) != after.get(name)
    ]
    if old.files != new.files:
        edits.append(Edit("a file that it names", "as it was", "edited"))
    if old.timer and new.timer and before["schedule"] == after["schedule"]:
        was, now = old.timer.schedule, new.timer.schedule
        if was.cron and now.cron and was.cron != now.cron:
            edits.append(Edit("cron", was.cron[0], now.cron[0]))
        elif was != now:
            edits.append(Edit("its calendar" if was.calendar != now.calendar else "schedule", "as it was", "edited"))
    return tuple(edits)


def _essence(compiled: Compiled) -> tuple[object, ...]:
    return (
        compiled.settings,
        compiled.zone,
        compiled.timer,
        compiled.files,
        _declarations(compiled),
        compiled.trigger and [*compiled.trigger.outline()],
    )


def _declarations(compiled: Compiled) -> Mapping[str, Element]:
    return action.declarations if (action := compiled.steps.get(Step.ACTION)) else {}


def _outline(compiled: Compiled) -> Iterator[tuple[str, str]]:
    yield "zone", compiled.zone.key
    if compiled.trigger:
        yield from compiled.trigger.outline()
    if compiled.timer:
        yield "schedule", describe(compiled.timer.schedule)
    for name, value in _flattened(compiled.settings, ""):
        if not re.match(r"Identifier|scheduler/(?!queue_name|missed|overlap)", name):
            yield name, value
    for tag, element in _declarations(compiled).items():
        yield from _flattened(element, f"{tag}/")


def in_a_line(element: Element) -> str:
    """Returns an element's settings, but for its name."""
    return ", ".join(f"{name} {text}" for name, text in _flattened(element, "") if name != "name")


def _flattened(element: Element, prefix: str) -> Iterator[tuple[str, str]]:
    for slot, value in element.slot_values():
        items = value if slot.repeats else () if value is None or value == slot.default else [value]
        for number, item in enumerate(items, 1):
            label = prefix.rstrip("/") if slot.form is SlotForm.TEXT else f"{prefix}{slot.name}"
            if isinstance(item, Parameter):
                yield f"{prefix}{item.name}", in_a_line(item)
            elif isinstance(item, Element):
                yield from _flattened(
                    item, f"{label}{f'[{number}]' if number > 1 and slot.name != 'parameters' else ''}/"
                )
            else:
                yield f"{label}[{number}]" if number > 1 else label, _text(item)


def _text(value: Any) -> str:
    if isinstance(value, timedelta):
        return str(isodate.duration_isoformat(value))
    if isinstance(value, tuple | frozenset):
        return " ".join(map(str, value if isinstance(value, tuple) else sorted(value)))
    return str(value).lower() if isinstance(value, bool) else str(getattr(value, "pattern", value)) or '""'


def _some(names: list[str]) -> str:
    return ", ".join(names[:20]) + (f" and {len(names) - 20} more" if len(names) > 20 else "")
