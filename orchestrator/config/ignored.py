"""Reports a setting that is valid by itself, but does nothing beside the others."""

from collections.abc import Iterable

from orchestrator.config.elements import Element, SlotForm
from orchestrator.model.problems import Problems


def no_effect(what: str, because: str, instead: str = "") -> str:
    return f"{what} has no effect, because {because}; {f'{instead}, or ' if instead else ''}remove it"


def refuse_ignored(element: Element, settings: Iterable[str], because: str, instead: str, problems: Problems) -> None:
    """Reports an error for settings without which a job does something other than what the file says."""
    for setting in filter(element.is_own, settings):
        problems.error_unless_stored(element.position(setting), no_effect(_label(element, setting), because, instead))


def warn_of_ignored(element: Element, settings: Iterable[str], because: str, instead: str, problems: Problems) -> None:
    """Warns of settings that do no harm, or that a variable may switch off in one environment."""
    for setting in filter(element.is_own, settings):
        problems.warn(element.position(setting), no_effect(_label(element, setting), because, instead))


def _label(element: Element, setting: str) -> str:
    slot = next(each for each, _ in element.slot_values() if each.setting == setting)
    return f"<{slot.name}>" if slot.form is SlotForm.CHILD else f"the attribute {slot.name}"
