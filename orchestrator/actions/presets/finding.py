"""Finds a preset among the built-in ones, then in `presets/` beside the configuration, and then among plugins.

The later two are consulted only for a name that is not built in. So neither can change what a configuration
without them does, nor what its revision records.
"""

import glob
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from orchestrator.actions.presets.files import Preset, name_of, read_preset
from orchestrator.actions.scope import Scope
from orchestrator.config.elements import Slot
from orchestrator.config.nodes import XmlNode
from orchestrator.config.plugins import PRESET_GROUP, installed_plugins, plugin_preset
from orchestrator.config.sources import Sources, beside
from orchestrator.model.problems import Position, Problem, Refusal, hint, nearest

_FOLDER = "presets"
_TAGS = ("rest", "webservice")


def find_preset(element: type, node: XmlNode, scope: Scope) -> Preset | None:
    """The preset that an action names or selects. None if there is none, or if a problem is reported."""
    tag, built_in = node.name, _built_in(element, node.name)
    if not (name := node.attributes.get("preset", "").lower()):
        return next((each for each in built_in.values() if node.named(each.selected_by or "")), None)
    if name in built_in:
        return built_in[name]
    in_folder, file_name = _in_folder(scope.sources, tag), f"{name}.{tag}.xml"
    found: Preset | list[Problem]
    if paths := [path for path in in_folder if name_of(path) == name]:
        if paths[1:]:
            scope.problems.error(node.at, f'{len(paths)} files in {_FOLDER}/ are named "{file_name}"; keep one')
        found = scope.once((Preset, paths[0]), partial(_read_file, element, paths[0], scope.sources))
    elif isinstance(content := scope.sources.plugin_preset(file_name), bytes):
        found = scope.once((Preset, content, file_name), partial(read_preset, element, file_name, content))
        if isinstance(found, list):
            found = [Problem(node.at, f'the preset "{name}" of a plugin is broken: {each}') for each in found]
    else:
        known = [*(each.name for each in installed_presets(element, tag)), *map(name_of, in_folder)]
        way_out = "" if nearest(name, known) else f"; write {_FOLDER}/{file_name}, or install its plugin"
        found = [Problem(node.at, content or f'<{tag}> has no preset "{name}"{hint(name, known)}{way_out}')]
    if isinstance(found, Preset):
        return found
    for problem in found:
        scope.problems.error(problem.at, problem.text)
    return None


def installed_presets(element: type, tag: str) -> Iterator[Preset]:
    """The built-in presets, and those of plugins that can be read."""
    yield from (built_in := _built_in(element, tag)).values()
    for name, plugin in installed_plugins(PRESET_GROUP).items():
        if name not in built_in and isinstance(content := plugin_preset(file_name := f"{name}.{tag}.xml"), bytes):
            found = read_preset(element, file_name, content, plugin=plugin.package)
            yield from [found] if isinstance(found, Preset) else []


def folder_presets(element: type, tag: str, sources: Sources) -> list[Preset]:
    """The presets beside the configuration that can be read."""
    found = (_read_file(element, path, sources) for path in _in_folder(sources, tag))
    return [each for each in found if isinstance(each, Preset)]


def preset_slots(presets: Iterable[Preset]) -> tuple[Slot, ...]:
    slots: dict[str, Slot] = {}
    for slot in (slot for preset in presets for slot in preset.settings):
        slots.setdefault(slot.name, replace(slot, default=None))
    return tuple(slots.values())


def unusable_presets(sources: Sources) -> Iterator[str]:
    """Says which presets of the folder and of plugins are broken, or hidden by another of their name."""
    built_in = {path.name for path in Path(__file__).parent.glob("*.xml")}
    in_folder = {f"{name_of(path)}.{tag}.xml" for tag in _TAGS for path in _in_folder(sources, tag)}
    for file_name in sorted(in_folder & built_in):
        yield f"{_FOLDER}/{file_name} is not used, because a built-in preset has that name; rename it"
    for name, plugin in installed_plugins(PRESET_GROUP).items():
        answers = {file_name: plugin_preset(file_name) for file_name in (f"{name}.{tag}.xml" for tag in _TAGS)}
        offered = {file_name for file_name, answer in answers.items() if isinstance(answer, bytes)}
        if not offered:
            yield str(max(map(str, answers.values())) or plugin.failing(f"it has no {' or '.join(answers)}").failure)
        for file_name in sorted(offered & (built_in | in_folder)):
            other = "a built-in preset" if file_name in built_in else f"{_FOLDER}/{file_name}"
            yield f'the preset "{name}" of the plugin {plugin.package} is not used, because {other} has that name'


@cache
def _built_in(element: type, tag: str) -> dict[str, Preset]:
    presets = {}
    for path in sorted(Path(__file__).parent.glob(f"*.{tag}.xml")):
        preset = read_preset(element, str(path), path.read_bytes(), is_built_in=True)
        assert isinstance(preset, Preset), preset
        presets[preset.name] = preset
    return presets


def _in_folder(sources: Sources, tag: str) -> list[str]:
    paths = sources.matches(beside(glob.escape(sources.root), f"{_FOLDER}/*.[xX][mM][lL]"))
    return [path for path in paths if path.lower().endswith(f".{tag}.xml")]


def _read_file(element: type, path: str, sources: Sources) -> Preset | list[Problem]:
    try:
        return read_preset(element, path, sources.file(path))
    except Refusal as refusal:
        return [Problem(Position(path, 1), str(refusal))]
