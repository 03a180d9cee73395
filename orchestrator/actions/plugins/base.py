"""The two classes that a plugin's action builds on."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any, Generic, TypeVar

from orchestrator.actions.parameters import Parameters, Place, compile_parameters
from orchestrator.actions.paths import nest
from orchestrator.actions.protocol import Action
from orchestrator.actions.scope import Scope
from orchestrator.config.elements import Element, attribute, children
from orchestrator.config.values import DURATION, TRUTH, whole_number
from orchestrator.model.runs import Job
from orchestrator.secrets.vault import Reference


@dataclass(frozen=True, kw_only=True)
class PluginSettings(Element):
    """The settings that every plugin's element has."""

    timeout: timedelta = attribute(DURATION, "A submission that takes longer is `unknown`.", timedelta(minutes=1))
    concurrency: int = attribute(whole_number(1, 10_000), "How many submissions may be in flight at once.", 4)
    idempotent: bool = attribute(TRUTH, "It is safe to repeat, so a submission in doubt is sent again.", False)
    parameters: tuple[Parameters, ...] = children(Parameters, "The values to send.")


S = TypeVar("S", bound=PluginSettings)


class PluginAction(Action, Generic[S]):
    """An action that runs on the node's event loop. Its constructor is its `compile`, and must have no effects."""

    secrets: tuple[Reference, ...] = ()
    """The secrets that `job.secrets` must hold besides those of its parameters, each from `scope.secret`."""
    poll_every: timedelta = timedelta(seconds=10)
    track_for: timedelta = timedelta(days=1)
    """A tracked job that has not ended by then is `unknown`."""

    def __init__(self, settings: S, scope: Scope) -> None:
        self.settings = settings
        self.bindings = compile_parameters(settings.parameters, scope, [Place.BODY])
        self.is_idempotent = settings.idempotent

    def values(self, job: Job) -> Any:
        """The values of its parameters for this job, as a tree that JSON can hold."""
        return nest([(binding.path, binding.read(job)) for binding in self.bindings])
