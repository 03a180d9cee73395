"""Reads and checks the file of one preset."""

import os
import re
from dataclasses import dataclass, replace
from enum import StrEnum

from orchestrator.actions.parameters import Parameters
from orchestrator.config.elements import (
    REQUIRED,
    Element,
    Slot,
    SlotForm,
    attribute,
    by_name,
    child,
    children,
    declared_slots,
    text,
)
from orchestrator.config.nodes import XmlNode, node_of
from orchestrator.config.reader import read_element
from orchestrator.config.values import NAME, TEXT, TRUTH, WORDS, one_of
from orchestrator.model.markup import BadXml, parse_xml
from orchestrator.model.problems import Position, Problem, Problems, hint, quoted


class _SettingKind(StrEnum):
    WORDS = "words"
    TEXT = "text"
    TRUTH = "truth"
    NAME = "name"


_KINDS = dict(zip(_SettingKind, (WORDS, TEXT, TRUTH, NAME), strict=True))


@dataclass(frozen=True, kw_only=True)
class _Setting(Element):
    name: str = attribute(NAME, "")
    kind: _SettingKind = attribute(one_of(_SettingKind), "", _SettingKind.WORDS)
    default: str | None = attribute(TEXT, "", None)
    doc: str = text(TEXT, "", "")


@dataclass(frozen=True, kw_only=True)
class _Head(Element):
    """All of `<Preset>` but the action, which is read only once it is merged with the user's."""

    selected_by: str | None = attribute(NAME, "", None)
    settings: tuple[_Setting, ...] = children(_Setting, "", "setting")
    parameter_list: Parameters | None = child(Parameters, "", None)


@dataclass(frozen=True)
class Preset:
    name: str
    selected_by: str | None
    """A child whose presence selects this preset without its name."""
    settings: tuple[Slot, ...]
    action: XmlNode
    parameter_list: dict[str, str]
    """The attributes that the user's `<parameters>` get, unless they have an `into` of their own."""


def name_of(path: str) -> str:
    return os.path.basename(path).rsplit(".", 2)[0].lower()


def read_preset(
    element: type, path: str, content: bytes, *, is_built_in: bool = False, plugin: str = ""
) -> Preset | list[Problem]:
    """`path` ends in NAME.TAG.xml, and `element` declares that tag."""
    problems, name, tag = Problems(), name_of(path), path.split(".")[-2].lower()
    try:
        root = node_of(parse_xml(content), path, problems)
    except BadXml as error:
        return [Problem(Position(path, error.line), str(error))]
    if root.name != "Preset" or len(actions := root.named(tag)) != 1:
        return [Problem(root.at, f"this file has to be a <Preset> that holds one <{tag}>")]
    head = read_element(_Head, replace(root, children=[each for each in root.children if each.name != tag]), problems)
    assert head
    if head.selected_by and not is_built_in:
        problems.error(root.at, f'selected_by is only for the built-in presets; remove it, and write preset="{name}"')
    if head.parameter_list and head.parameter_list.items:
        problems.error(head.parameter_list.at, f"<parameter_list> takes only attributes; move these into <{tag}>")
    known: list[str] = []
    for setting in by_name(head.settings, "setting", problems).values():
        if setting.name in ("base", *(slot.name for slot in declared_slots(element))):
            problems.error(setting.at, f'"{setting.name}" already has a meaning in <{tag}>; rename this setting')
        elif not re.fullmatch(r"[^\W\d][\w.-]*", setting.name):
            problems.error(setting.at, f'"{setting.name}" cannot be the name of an element; rename this setting')
        _check_references(setting.default or "", known, setting.at, problems)
        known.append(setting.name)
    if not problems.errors:
        _check_action(actions[0], known, problems)
    if problems.errors:
        return list(problems)
    slots = (
        Slot(
            SlotForm.CHILD,
            _KINDS[each.kind],
            f"Preset `{name}`: {each.doc}",
            each.name,
            REQUIRED if each.default is None else each.default,
            plugin=plugin,
        )
        for each in head.settings
    )
    parameter_list = {key: value for node in root.named("parameter_list") for key, value in node.attributes.items()}
    return Preset(name, head.selected_by, tuple(slots), actions[0], parameter_list)


def _check_action(node: XmlNode, known: list[str], problems: Problems) -> None:
    for written in (node.text, *node.attributes.values()):
        _check_references(written, [*known, "base"], node.at, problems)
    if (condition := node.attributes.get("if")) is not None and condition not in known:
        problems.error(node.at, f'if="{condition}" names no <setting> of this preset{hint(condition, known)}')
    for inner in node.children:
        if node.name == "parameters" and not inner.named("name"):
            problems.error(inner.at, f"<{inner.name}> lacks <name>; add it")
        _check_action(inner, known, problems)


def _check_references(written: str, known: list[str], at: Position, problems: Problems) -> None:
    for match in re.finditer(r"\$\$\{|\$\{([^{}]*)(\}?)", written):
        if match[1] is not None and not (match[2] and match[1].strip() in known):
            fix = hint(match[1], known) if match[2] else "; close its brace"
            problems.error(at, f"{quoted(match[0])} names no earlier <setting> of this preset{fix}")
