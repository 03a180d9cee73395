"""Turns the entry points of `orchestrator.actions` into action types, or into reasons why they cannot be used."""

import re
from collections.abc import Collection
from dataclasses import Field, replace
from functools import partial
from typing import Any

from orchestrator.actions.plugins.base import PluginSettings
from orchestrator.actions.plugins.guard import GuardedAction, UnavailableAction
from orchestrator.actions.protocol import Action, ActionType
from orchestrator.actions.scope import Scope
from orchestrator.config.elements import Element, declared_slots
from orchestrator.config.plugins import ACTION_GROUP, Plugin, error_text, installed_plugins
from orchestrator.config.values import ValueKind
from orchestrator.model.problems import Refusal


def plugin_actions(taken: Collection[str]) -> dict[str, Plugin]:
    """The value of each usable one is an ActionType whose actions are guarded."""
    return {name: _checked(plugin, taken) for name, plugin in installed_plugins(ACTION_GROUP).items()}


def _checked(plugin: Plugin, taken: Collection[str]) -> Plugin:
    given = plugin.value
    if plugin.failure:
        return plugin
    if plugin.name in taken:
        return plugin.failing("<Orchestration> already has a setting of that name")
    if not isinstance(given, ActionType) or given.name != plugin.name:
        return plugin.failing(f'its entry point has to name an ActionType with the tag "{plugin.name}"')
    if not re.fullmatch(r"[^\W\d][\w.-]*", plugin.name):
        return plugin.failing("that cannot be the name of an element")
    if not (isinstance(given.settings, type) and issubclass(given.settings, PluginSettings)):
        return plugin.failing("its settings have to be a subclass of PluginSettings")
    if mistake := _mistake_in(given.settings, set()):
        return plugin.failing(mistake)
    guarded = ActionType(given.name, given.settings, partial(_compile, given, plugin.package))
    guarded.slot = replace(given.slot, plugin=plugin.package)
    return replace(plugin, value=guarded)


def _mistake_in(element: object, seen: set[type]) -> str | None:
    """A declaration that the reader or the XSD could not follow."""
    if not (isinstance(element, type) and issubclass(element, Element)):
        return f"{element!r} is neither a kind of value, such as TEXT, nor a subclass of Element"
    if any(isinstance(each, Field) for each in vars(element).values()):
        return f"{element.__name__} lacks @dataclass(frozen=True, kw_only=True)"
    declared: type = element
    seen.add(declared)
    inner = [slot.kind for slot in declared_slots(declared) if not isinstance(slot.kind, ValueKind)]
    return next(filter(None, (_mistake_in(each, seen) for each in inner if each not in seen)), None)


def _compile(given: ActionType[Any], package: str, settings: PluginSettings, scope: Scope) -> Action | None:
    scope.sources.note_plugin_action(given.name)
    try:
        inner: Any = given.compile(settings, scope)
        return GuardedAction(inner, given.name, package, scope)
    except Refusal as refusal:
        why = str(refusal)
    except (Exception, SystemExit) as error:
        why = f"the plugin {package} failed to compile <{given.name}>: {error_text(error)}"
    scope.problems.error_unless_stored(settings.at, why)
    return UnavailableAction(given.name, why, scope)


def unavailable_type(tag: str, why: str) -> ActionType[Element]:
    """For a stored revision's element that no plugin on this host can read."""
    return ActionType(tag, Element, lambda _, scope: UnavailableAction(tag, why, scope))
