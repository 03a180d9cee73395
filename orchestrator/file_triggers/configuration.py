"""`<on_file>`."""

from dataclasses import dataclass
from datetime import timedelta

from orchestrator.actions.files.locations import Location, compile_location
from orchestrator.actions.places import secrets_of
from orchestrator.actions.scope import Scope
from orchestrator.compiler.revision import Trigger
from orchestrator.config.elements import Element, attribute, text
from orchestrator.config.values import DURATION, WORDS
from orchestrator.secrets.vault import Reference

_SHORTEST_WAIT, _LONGEST_WAIT = timedelta(seconds=0.2), timedelta(seconds=30)


@dataclass(frozen=True, kw_only=True)
class OnFile(Element):
    """Starts a run, with the field `File`, for each file that arrives. See [Files](files.md#arrivals)."""

    pattern: str = text(WORDS, "A location with `*` or `?`.")
    stable: timedelta = attribute(DURATION, "How long it must have stopped growing.", timedelta(seconds=30))
    every: timedelta | None = attribute(DURATION, "The time between looks. By default a third of `stable`.", None)


@dataclass(frozen=True)
class Arrivals(Trigger):
    needs_autotrigger = True

    location: Location
    pattern: str
    stable: timedelta
    every: timedelta
    secrets: tuple[Reference, ...]

    def in_words(self) -> str:
        return "when a file arrives"


def compile_arrivals(settings: OnFile, scope: Scope) -> Arrivals | None:
    location = compile_location(settings.pattern, settings.at, {}, scope)
    if location is None:
        return None
    if location.rest.bindings:
        scope.problems.error(settings.at, "<on_file> has no run to take {name} from; write * instead")
    every = max(settings.every or min(settings.stable / 3, _LONGEST_WAIT), _SHORTEST_WAIT)
    pattern = "".join(map(str, location.rest.pieces))
    return Arrivals(location, pattern, settings.stable, every, secrets_of(location.places, scope))
