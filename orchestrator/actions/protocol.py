"""The action protocol: all that the rest of the program knows about an action, whether built in or from a plugin."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, TypeVar

from orchestrator.actions.groups import ConcurrencyGroup
from orchestrator.actions.http.servers import Server
from orchestrator.actions.parameters import Binding
from orchestrator.actions.processes.workers import Workers
from orchestrator.actions.scope import Scope
from orchestrator.config.elements import Element, Extension, optional_child
from orchestrator.config.nodes import XmlNode
from orchestrator.model.fields import Fields
from orchestrator.model.outcomes import Outcome
from orchestrator.model.problems import Problem, Problems, Refusal
from orchestrator.model.runs import Job, State
from orchestrator.secrets.vault import Reference, Unreadable, Vault

if TYPE_CHECKING:
    # It imports the HTTP client, which `check` does not need.
    from orchestrator.actions.http.sessions import Sessions

SECRET_WAIT_SECONDS = 5
"""How long a run waits before a secret that could not be read is tried again."""

S = TypeVar("S", bound=Element)


@dataclass(frozen=True)
class Tools:
    """What a node lends to its actions."""

    vault: Vault
    sessions: "Sessions"
    workers: Workers

    def follow(self, secrets: Mapping[str, Reference], endpoints: Mapping[str, Server]) -> None:
        """Switches to the live revision's credentials, which the attempts of earlier revisions use too."""
        self.vault.live, self.sessions.live = secrets, endpoints

    def with_secrets(self, job: Job, wanted: Iterable[Reference], inherited: Iterable[Reference]) -> Job:
        """Gives the job the wanted secrets, or raises Unreadable. These and the inherited ones are then masked."""
        for secret in inherited:
            with suppress(Unreadable):
                self.workers.scrubber.learn(self.vault.read(secret))
        secrets = {each.name: self.vault.read(each) for each in wanted}
        for value in secrets.values():
            self.workers.scrubber.learn(value)
        return job.but(secrets=secrets)


@dataclass(frozen=True)
class Preview:
    """What a submission would send. An action that is not HTTP gives its own verb and address."""

    method: str
    url: str
    headers: Mapping[str, str] = field(default_factory=dict)
    body: bytes | None = None


@dataclass(frozen=True)
class LookupPolicy:
    """How far the answers of `look_up` are trusted."""

    settle: timedelta = timedelta(seconds=30)
    """How long it takes before "not found" is believed."""
    timeout: timedelta = timedelta(hours=1)
    """How long a lookup that proves nothing is tried again."""
    uses_submission_key: bool = False
    """Without the key, a lookup could find the job of an earlier attempt, so only a first attempt is looked up."""


class Action:
    """A compiled action. It needs only `group` and `submit`. The defaults suit a job that ends with its submission."""

    group: ConcurrencyGroup
    bindings: tuple[Binding, ...] = ()
    """Its compiled parameters."""
    is_idempotent: bool = False
    output_names: tuple[str, ...] = ()
    has_undeclared_outputs: bool = False
    """It may return outputs whose names only a run shows."""
    knows_the_end: bool = True
    """Its success means that the job is done, and not only that it was accepted."""
    is_tracked: bool = False
    """`submit` may return `running`, and `poll` then follows the job."""
    can_cancel: bool = False
    """`cancel` can stop a tracked job."""
    lookup_policy: LookupPolicy | None = None
    """Given if `look_up` can ask whether a job in doubt arrived."""
    can_fail_by_timeout: bool = False
    """A timeout may leave its run `failed`, and not always `unknown`."""
    match_fields: frozenset[str] = frozenset()
    """The fields by which Signals find its runs. A Signal must not overtake its Request."""
    started: tuple[str, ...] = ()
    """The orchestrations that do its work for it."""
    server: Server | None = None
    """The server whose circuit breaker applies."""
    url: str | None = None
    """The URL template that it submits to, without its query."""

    @property
    def longest_run(self) -> timedelta:
        """How long a job in doubt may still be running."""
        return self.group.timeout

    @property
    def can_settle_doubt(self) -> bool:
        return self.is_idempotent or self.lookup_policy is not None

    @property
    def declarations(self) -> Mapping[str, Element]:
        """The elements outside its orchestration that it uses, such as `endpoint`. An edit of one changes it too."""
        return {}

    def check(self, problems: Problems) -> None:
        """Reports settings that have no effect. It is called only if the orchestration has compiled without errors."""

    def check_host(self) -> Iterable[Problem]:
        """Warnings about this host, such as a missing program. Only the command `check` asks, as nodes may differ."""
        return ()

    def try_value(self, binding: Binding, text: str) -> None:
        """Raises Unmappable if this parameter could not carry this value."""

    def objection_to(self, fields: Fields) -> Refusal | None:
        """Why a published Request with these fields is not to be taken for one. No run is stored yet."""
        return None

    def preview(self, job: Job) -> Preview:
        """What `submit` would send for this job, whose secrets are masked. It must send nothing."""
        raise Refusal(f'"{job.identifier}" has no <rest> or <webservice>, and its action has no preview')

    async def submit(self, job: Job, tools: Tools) -> Outcome:
        """Starts the job, once. `queued` says that it certainly has not started, and `unknown` that it may have."""
        raise NotImplementedError

    def was_accepted(self, status: int | None) -> bool:
        """Whether a submission that ended with this status is known to have arrived, and so is never resent."""
        return False

    def get_ready(self, tools: Tools) -> None:
        """A run's claim is being committed. It may still fail, so nothing may be sent."""

    async def poll(self, job: Job, tools: Tools) -> Outcome:
        """`running` until a good reply says how the job has ended."""
        return Outcome(State.UNKNOWN, "its action does not track jobs")

    async def cancel(self, job: Job, tools: Tools) -> Outcome:
        """`cancelled` if the server agreed, `failed` if it refused, and `running` if neither is certain."""
        return Outcome(State.FAILED, "its action cannot cancel jobs")

    async def look_up(self, job: Job, tools: Tools) -> Outcome:
        """A job that is found has a `job_id`. Else `queued` if it certainly never arrived, or `unknown`."""
        return Outcome(State.UNKNOWN, "its action cannot look up jobs")

    async def clean_up(self, job: Job, tools: Tools) -> Outcome:
        """Removes what an interrupted attempt of the kind `transaction` has left. It may be called twice."""
        return Outcome(State.SUCCEEDED, "it leaves nothing behind")


class ActionType(Extension[S | None]):
    """Registers an action: its element inside `<Orchestration>`, and the function that compiles that element."""

    def __init__(
        self,
        tag: str,
        settings: type[S],
        compile: Callable[[S, Scope], Action | None],
        doc: str = "",
        *,
        prepare: Callable[[XmlNode, Scope], XmlNode | None] | None = None,
        request_settings: str | None = None,
    ) -> None:
        """`prepare` may rewrite the element before it is read. It and `compile` return None after reporting an error.

        `request_settings` is a pattern for the paths of the settings that `plan` lists as changes to the request.
        """
        super().__init__(optional_child(tag, settings, doc).slot)
        self.settings, self.compile, self.prepare, self.request_settings = settings, compile, prepare, request_settings
