"""Merges a preset under the user's element."""

from contextlib import suppress
from dataclasses import replace

from orchestrator.actions.presets.files import Preset
from orchestrator.actions.presets.finding import find_preset
from orchestrator.actions.scope import Scope
from orchestrator.config.elements import Element, Slot
from orchestrator.config.ignored import no_effect
from orchestrator.config.nodes import XmlNode
from orchestrator.config.reader import read_value
from orchestrator.config.values import truth
from orchestrator.config.variables import Variables
from orchestrator.model.fields import as_text
from orchestrator.model.problems import Position, Problems, hint, quoted


def apply_preset(element: type[Element], node: XmlNode, scope: Scope) -> XmlNode | None:
    """None if the preset that it names cannot be used. Without it, the element would only give more errors."""
    if not (preset := find_preset(element, node, scope)):
        return None if node.attributes.get("preset") else node
    name, problems = preset.name, scope.problems
    values: dict[str, str] = {}
    for slot in preset.settings:
        values[slot.name] = _setting(slot, node, name, Variables({}, values), problems)
    under = _placed(preset.action, node.at, values)
    own = [_listed(child, preset) for child in node.children if child.name not in values]
    base = _take_base(own, under, problems)
    _check_settings_are_used(node, preset, _merged(replace(node, children=own), under), problems)
    Variables({}, values | {"base": base}).expand_tree(under, problems)
    return _merged(replace(node, children=own), under)


def _check_settings_are_used(action: XmlNode, preset: Preset, unexpanded: XmlNode, problems: Problems) -> None:
    for slot in (each for each in preset.settings if not each.is_required):
        for given in action.named(slot.name):
            if given.text and not _refers_to(slot.name, unexpanded):
                because = f"the part of the preset {preset.name} that uses it is replaced or disabled here"
                problems.warn(given.at, no_effect(f"<{slot.name}>", because))


def _refers_to(setting: str, node: XmlNode) -> bool:
    with suppress(ValueError):
        if not truth(node.attributes.get("enabled", "true")):
            return False
    return f"${{{setting}}}" in node.text or any(_refers_to(setting, child) for child in node.children)


def _is_whole(url: XmlNode, problems: Problems) -> bool:
    """The reader never sees this `<url>` as it was written, so what else it holds is reported here."""
    for name in url.attributes.keys() - {"whole"}:
        problems.error_unless_stored(url.at, f'<url> has no attribute "{name}"{hint(name, ["whole"])}')
    for inner in url.children:
        problems.error_unless_stored(inner.at, f"<url> holds a value, not <{inner.name}>; remove that")
    try:
        return truth(written := url.attributes.get("whole", "false"))
    except ValueError as error:
        problems.error_unless_stored(url.at, f"whole {quoted(written)} {error}")
        return False


def _take_base(own: list[XmlNode], under: XmlNode, problems: Problems) -> str:
    """Where a preset has paths of its own, the user's URL is their `${base}`, unless it says `whole="true"`."""
    urls = [node for node in own if node.name == "url"]
    if not urls or not under.named("url"):
        return ""
    path = under.named("url")[0].text.removeprefix("${base}").rstrip("/")
    if _is_whole(urls[0], problems):
        own[own.index(urls[0])] = replace(urls[0], attributes={})
        return "/".join(urls[0].text.split("/")[:3]) if "://" in urls[0].text else ""
    for extra in urls[1:]:
        problems.error_unless_stored(extra.at, f"<url> is already on line {urls[0].at.line}; keep one")
    own.remove(urls[0])
    under.named("url")[0].at = urls[0].at
    return urls[0].text.rstrip("/").removesuffix(path)


def _setting(slot: Slot, action: XmlNode, preset: str, earlier: Variables, problems: Problems) -> str:
    given = action.named(slot.name)
    for extra in given[1:]:
        problems.error(extra.at, f"<{slot.name}> is already on line {given[0].at.line}; keep one")
    if not given and slot.is_required:
        problems.error(action.at, f"the preset {preset} needs <{slot.name}>; add it")
    assert not isinstance(slot.kind, type)
    value = read_value(slot.kind, given[0], problems) if given else None
    return str(as_text(value) if value is not None else "" if slot.is_required else earlier.expand(slot.default))


def _placed(node: XmlNode, at: Position, values: dict[str, str]) -> XmlNode:
    """A copy whose problems are reported at the user's element, less each part whose `if` names an empty setting."""
    kept = [child for child in node.children if "if" not in child.attributes or values[child.attributes["if"]]]
    attributes = {name: value for name, value in node.attributes.items() if name != "if"}
    children = [_placed(child, at, values) for child in kept]
    return replace(node, at=at, attributes=attributes, children=children, supplied=_names_in(node))


def _names_in(node: XmlNode) -> frozenset[str]:
    return frozenset((*node.attributes, *(child.name for child in node.children)))


def _listed(node: XmlNode, preset: Preset) -> XmlNode:
    if node.name != "parameters" or "into" in node.attributes:
        return node
    supplied = frozenset(preset.parameter_list.keys() - node.attributes.keys())
    return replace(node, attributes=preset.parameter_list | node.attributes, supplied=supplied)


def _merged(own: XmlNode, under: XmlNode) -> XmlNode:
    """The user's element wins. Parameters are joined, and one with a preset's name replaces it."""
    groups = [group for group in own.named("parameters") if not group.attributes.get("into")]
    replaced = {name.text for group in groups for each in group.children for name in each.named("name")}
    children = list(own.children)
    for child in under.children:
        if child.name == "parameters":
            kept = [each for each in child.children if each.named("name")[0].text not in replaced]
            children.insert(0, replace(child, children=kept))
        elif not (same := own.named(child.name)):
            children.append(child)
        elif child.children:
            children[children.index(same[0])] = _merged(same[0], child)
    supplied = _names_in(under) - _names_in(own)
    return replace(own, attributes=under.attributes | own.attributes, children=children, supplied=supplied)
