"""Small changes to runs that leave their states as they are, for the features that own their meaning."""

from collections.abc import Collection, Iterable
from datetime import datetime

from sqlalchemy import ColumnElement, bindparam, case, delete, exists, func, literal, update

from orchestrator.model.runs import State, Step
from orchestrator.runs.attempts import submission_keys
from orchestrator.runs.conditions import FAILED_UNSEEN
from orchestrator.runs.run import Run
from orchestrator.runs.tables import keys, runs, successes
from orchestrator.store.queries import among
from orchestrator.store.records import rename_unless_taken
from orchestrator.store.transaction import Transaction

_ONE = update(runs).where(runs.c.id == bindparam("run"))
_SEVERAL = update(runs).where(among(runs.c.id))


def set_reasons(tx: Transaction, reasons: Iterable[tuple[Run, str]]) -> None:
    tx.change_each(_ONE, [{"run": run.id, "reason": reason} for run, reason in reasons if reason != run.reason])


def count_more_missed(tx: Transaction, run_id: int, count: int, last: datetime, reason: str) -> None:
    """Extends a `skipped` run that counts missed firings."""
    tx.change(_ONE, run=run_id, missed=count, due_at=last, reason=reason, ended_at=tx.now)


def change_step(tx: Transaction, queued: Collection[Run], step: Step) -> None:
    """The runs have to be routed again afterwards. The new step repeats no earlier attempt, so it gets a new key."""
    with_keys = zip(queued, submission_keys(len(queued)), strict=True)
    tx.change_each(
        _ONE, [{"run": run.id, "step": step, "submission_key": key, "in_doubt": None} for run, key in with_keys]
    )


def dismiss_failures(tx: Transaction, identifier: str, step: Step, by: str) -> None:
    """Is for failures whose cause is gone. It leaves those that a batch or a workflow waits for."""
    own = runs.c.tree.is_(None), runs.c.identifier == identifier, runs.c.step == step
    tx.change(update(runs).where(FAILED_UNSEEN, *own), dismissed_by=by)


def undismiss(tx: Transaction, run_ids: Collection[int]) -> None:
    """Is for runs that a person has retried by number, and that their feature will queue again."""
    tx.change_among(_SEVERAL.where(runs.c.dismissed_by.is_not(None)), run_ids, dismissed_by=None)


def remove_skipped(tx: Transaction, run: Run) -> None:
    """Removes the record of a skip that was undone before its time. Nothing has happened that it could stand for."""
    assert run.state is State.SKIPPED
    assert not run.attempts
    tx.change(delete(runs).where(runs.c.id == run.id))


def detach_from_timer(tx: Transaction, run_ids: Collection[int]) -> None:
    tx.change_among(_SEVERAL, run_ids, timer=None)


def wake_runs_put_off_beyond(tx: Transaction, ahead: datetime) -> None:
    """What a clock that was ahead has put off is due at once. A poll that is merely early does no harm."""
    tx.change(update(runs).where(runs.c.poll_at > ahead).values(poll_at=tx.now))
    tx.change(update(runs).where(runs.c.wake_at.is_not(None), runs.c.created_at > ahead).values(wake_at=tx.now))


def rename_runs(tx: Transaction, old: str, new: str) -> None:
    """Moves an orchestration's runs, keys and last success to its new name."""

    def renamed(key: ColumnElement[str]) -> ColumnElement[str]:
        return literal(new).concat(func.substr(key, len(old) + 1))

    rename_unless_taken(tx, successes, old, new)
    tx.change(update(runs).where(runs.c.timer == old).values(timer=new))
    # An attempt that has begun is followed under its own revision, which knows it by the old name.
    known_as = case((runs.c.attempts > 0, func.coalesce(runs.c.known_as, old)))
    tx.change(update(runs).where(runs.c.identifier == old).values(identifier=new, known_as=known_as))
    has_old_key = runs.c.identifier == new, func.substr(runs.c.key, 1, len(old) + 1) == f"{old} "
    tx.change(update(runs).where(*has_old_key).values(key=renamed(runs.c.key)))

    is_old, taken = (keys.c.key >= f"{old} ", keys.c.key < f"{old}!"), keys.alias()
    tx.change(delete(keys).where(*is_old, exists().where(taken.c.key == renamed(keys.c.key))))
    tx.change(update(keys).where(*is_old).values(key=renamed(keys.c.key)))
    if pause := tx.pauses.get(f"orchestration {old}"):
        others = {name: each for name, each in tx.pauses.items() if each is not pause}
        tx.pauses = others | {f"orchestration {new}": pause}
