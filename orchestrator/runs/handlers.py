"""The events that the core tells features of. A feature's `handlers.py` overrides those that concern it."""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from functools import cache
from typing import TYPE_CHECKING

from orchestrator.features import modules_named
from orchestrator.model.alarms import Incident
from orchestrator.model.fields import Fields
from orchestrator.model.messages import Delivery
from orchestrator.model.problems import Refusal
from orchestrator.runs.run import Ending, Run
from orchestrator.store.transaction import Topic, Transaction

if TYPE_CHECKING:
    # It imports the actions, which a command that only reads does not need.
    from orchestrator.compiler.revision import Revision


class Handlers:
    """Each method runs inside the transaction of its event."""

    waits_for_trees = False
    """Whether it gets a completion event for each run that ends in a tree. It has to take them in `advance`.

    The trees of a workflow's steps concern that workflow alone.
    """
    advances_on: Collection[Topic] = (Topic.PROGRESS,)

    # Runs

    def follow_successes(self, tx: Transaction, revision: Revision, successes: Sequence[Ending]) -> None:
        """Starts what these runs' success starts."""

    def trees_progressed(self, tx: Transaction, revision: Revision, runs: Sequence[Run]) -> None:
        """These runs no longer keep their trees from succeeding. Nothing else has looked at the trees yet."""

    def runs_ended(self, tx: Transaction, endings: Sequence[Ending]) -> None:
        """No retry policy, lookup or further step will change how these have ended."""

    def advance(self, tx: Transaction, revision: Revision) -> None:
        """Starts whatever can start now. It closes each commit that may have freed something."""

    def stop_waiting(self, tx: Transaction, waiting: Sequence[Run], is_replaced: bool) -> Collection[int]:
        """These runs only wait for others, and are being cancelled. Returns the roots of the trees to cancel too.

        `is_replaced` says that a newer firing has cancelled them, and will ask for the same work.
        """
        return ()

    def cancel_followers(
        self, tx: Transaction, revision: Revision, succeeded: Sequence[Run], by: str
    ) -> Collection[int]:
        """Cancels what these runs have yet to start. Returns the runs that had any such thing."""
        return ()

    def why_not_retried(self, tx: Transaction, runs: Sequence[Run]) -> Mapping[int, str]:
        """Returns the reason, by run, for those that must not be retried."""
        return {}

    def redirect_retries(self, tx: Transaction, revision: Revision, runs: Sequence[Run]) -> Sequence[Run]:
        """A person retries these runs. Returns those to queue again, having dealt with the others in its own way."""
        return runs

    def check_outputs(self, tx: Transaction, revision: Revision, runs: Sequence[Run], outputs: Fields) -> None:
        """A person says that these runs have succeeded. Raises a Refusal if what follows needs other outputs."""

    def explain(self, tx: Transaction, workflows: Sequence[Run]) -> Mapping[int, str]:
        """Returns what each of these running workflows is waiting for."""
        return {}

    def audit_subjects(self, tx: Transaction, runs: Sequence[Run]) -> Mapping[int, str]:
        """Returns what the audit log should name besides the run, by run."""
        return {}

    # Messages and incidents

    def admit_messages(
        self, tx: Transaction, revision: Revision, deliveries: Mapping[int, Delivery], is_replay: bool
    ) -> Mapping[int, int | str | Refusal]:
        """Takes the messages of its own kinds. Returns for each its run, what else became of it, or the refusal."""
        return {}

    def incidents_happened(self, tx: Transaction, incidents: Sequence[Incident]) -> None:
        """They are committed with their cause, so no crash can lose one."""

    # Time

    def has_work(self, tx: Transaction) -> bool:
        """Whether `advance` may have something to do within a minute, even if nothing is written."""
        return False

    def time_passed(self, tx: Transaction, revision: Revision) -> None:
        """A node that runs flows calls this several times a second, for as long as any run is active."""

    def next_waking(self, tx: Transaction) -> int | None:
        """The second at which AutoTrigger should next call `wake`."""
        return None

    def wake(self, tx: Transaction, revision: Revision) -> None:
        """Starts what has fallen due."""

    def clock_went_back(self, tx: Transaction, ahead: datetime) -> None:
        """What is dated after `ahead` was written by a wrong clock."""

    # Revisions and history

    def renamed(self, tx: Transaction, old: str, new: str) -> None:
        """An orchestration has a new Identifier, with `was`."""

    def runs_needing(self, tx: Transaction, identifiers: Collection[str]) -> Mapping[str, int]:
        """Returns how many running runs may yet start each of these orchestrations, whatever an edit says."""
        return {}

    def revision_went_live(self, tx: Transaction, previous: Revision | None, revision: Revision) -> None:
        """`previous` is None if there was none, or if this release cannot compile it."""

    def runs_in_use(self, tx: Transaction, old: Sequence[Run], cutoff: datetime) -> Collection[int]:
        """These runs are old enough to be pruned. Returns those that it still needs."""
        return ()

    def runs_pruned(self, tx: Transaction, pruned: Sequence[Run]) -> None:
        """No feature needed these runs, and they are gone."""

    def prune(self, tx: Transaction, cutoff: datetime) -> bool:
        """Removes a portion of its own old records. Returns whether there may be more."""
        return False


@cache
def handlers_by_feature() -> Mapping[str, Handlers]:
    return {feature: module.HANDLERS for feature, module in modules_named("handlers").items()}


def all_handlers() -> Iterable[Handlers]:
    return handlers_by_feature().values()


def next_waking(tx: Transaction) -> int | None:
    """The second at which AutoTrigger next has work for any feature."""
    return min((at for each in all_handlers() if (at := each.next_waking(tx)) is not None), default=None)
