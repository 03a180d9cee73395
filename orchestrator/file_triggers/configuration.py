"""`<on_file>`."""

from dataclasses import dataclass
from datetime import timedelta

from orchestrator.actions.files.locations import Location, compile_location
from orchestrator.actions.files.settings import OnFile
from orchestrator.actions.places import secrets_of
from orchestrator.actions.scope import Scope
from orchestrator.secrets.vault import Reference

_SHORTEST_WAIT, _LONGEST_WAIT = timedelta(seconds=0.2), timedelta(seconds=30)


@dataclass(frozen=True)
class Arrivals:
    location: Location
    pattern: str
    stable: timedelta
    every: timedelta
    secrets: tuple[Reference, ...]


def compile_arrivals(settings: OnFile, scope: Scope) -> Arrivals | None:
    location = compile_location(settings.pattern, settings.at, {}, scope)
    if location is None:
        return None
    if location.rest.bindings:
        scope.problems.error(settings.at, "<on_file> has no run to take {name} from; write * instead")
    every = max(settings.every or min(settings.stable / 3, _LONGEST_WAIT), _SHORTEST_WAIT)
    pattern = "".join(map(str, location.rest.pieces))
    return Arrivals(location, pattern, settings.stable, every, secrets_of(location.places, scope))
