"""All that a plugin imports. See docs/plugins.md."""

from orchestrator.actions.plugins.base import PluginAction, PluginSettings
from orchestrator.actions.protocol import ActionType, LookupPolicy, Preview, Tools
from orchestrator.actions.scope import Scope
from orchestrator.config.elements import Element, attribute, child, children
from orchestrator.config.values import DURATION, NAME, TEXT, TRUTH, WORDS, ValueKind, one_of, whole_number
from orchestrator.model.fields import to_json
from orchestrator.model.outcomes import Outcome
from orchestrator.model.problems import Refusal
from orchestrator.model.runs import Job, State

__all__ = [
    "DURATION",
    "NAME",
    "TEXT",
    "TRUTH",
    "WORDS",
    "ActionType",
    "Element",
    "Job",
    "LookupPolicy",
    "Outcome",
    "PluginAction",
    "PluginSettings",
    "Preview",
    "Refusal",
    "Scope",
    "State",
    "Tools",
    "ValueKind",
    "attribute",
    "child",
    "children",
    "one_of",
    "to_json",
    "whole_number",
]
