"""Finds the one run that a Signal fits, and ends its wait or keeps the Signal until that wait begins."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import NamedTuple

from sqlalchemy import bindparam, exists, insert, or_, select

from orchestrator.model.fields import from_json, single_text, to_json
from orchestrator.model.messages import Signal
from orchestrator.model.problems import Refusal, hint, quoted
from orchestrator.model.runs import State, Step
from orchestrator.runs.records import runs
from orchestrator.store.queries import among, fixed
from orchestrator.workflows.configuration.action import workflow_of
from orchestrator.workflows.configuration.definitions import StepState
from orchestrator.workflows.running.changes import Changes, OpenStep
from orchestrator.workflows.running.inputs import signal_key
from orchestrator.workflows.running.progress import end_if_due
from orchestrator.workflows.running.records import Phase
from orchestrator.workflows.tables import signals, steps, workflows

_MOST_SOUGHT_AS_TEXT = 10
_MOST_NAMED = 5
_WAITS = (
    select(steps.c.awaits, steps.c.id, steps.c.passed_at, workflows.c.run_id, runs.c.identifier)
    .join(workflows, workflows.c.execution_id == steps.c.execution_id)
    .where(among(steps.c.awaits), runs.c.id == workflows.c.run_id, runs.c.cancelled_by.is_(None))
    .where(workflows.c.cancelled_by.is_(None) | ~workflows.c.has_undone)
    .where((runs.c.state + "").in_([fixed(State.RUNNING), fixed(State.QUEUED)]))
)
_GOES_ON = exists().where(workflows.c.run_id == runs.c.id, ~workflows.c.has_undone)
_UNBEGUN = select(runs.c.id, runs.c.fields).where(
    runs.c.identifier + "" == bindparam("name"), runs.c.cancelled_by.is_(None), ~_GOES_ON
)
_QUEUED = _UNBEGUN.where(runs.c.state == fixed(State.QUEUED), runs.c.step.in_([fixed(Step.BEFORE), fixed(Step.ACTION)]))
_IN_AN_EXIT = _UNBEGUN.where(runs.c.state == fixed(State.SENDING), runs.c.step == fixed(Step.BEFORE))
_KEPT = select(signals.c.run_id, signals.c.name).where(among(signals.c.run_id))


class _Wait(NamedTuple):
    run_id: int
    step_id: int
    has_passed: bool


def _keys_of(signal: Signal) -> set[str]:
    """Runs of several revisions may match on different fields, so any of them may be the one."""
    return {key for field, value in signal.fields.items() if (key := signal_key(signal.name, field, value))}


def _has_timed_out(wait: OpenStep) -> bool:
    """Once its run is queued to go on, it will wait again."""
    return wait.record.state is StepState.FAILED and wait.workflow.phase in (Phase.STOPPING, Phase.UNDOING)


class Matcher:
    def __init__(self, changes: Changes, coming: Sequence[Signal]) -> None:
        self._changes, self._tx = changes, changes.tx
        self._waits: dict[tuple[str, str], list[_Wait]] = {}
        for row in self._tx.rows_among(_WAITS, {key for signal in coming for key in _keys_of(signal)}):
            self._waits.setdefault((row.identifier, row.awaits), []).append(
                _Wait(row.run_id, row.id, bool(row.passed_at))
            )
        self._coming, self._unbegun = coming, cache(self._unbegun_runs)
        self._served: set[tuple[int, str]] = set()
        """Each run that has a Signal already, with that Signal's name."""
        self._note_kept({row.run_id for rows in self._waits.values() for row in rows})
        changes.open_by_id(
            [rows[0].step_id for rows in self._waits.values() if len(rows) == 1 and not rows[0].has_passed]
        )

    def deliver(self, signal: Signal) -> int:
        """Runs that have begun come first: one that is queued behind such a run cannot be the subject of news yet."""
        waits = [row for key in _keys_of(signal) for row in self._waits.get((signal.identifier, key), ())]
        step_ids = {run_id: step_id for run_id, step_id, has_passed in waits if not has_passed}
        if not (fitting := self._open_to(signal, step_ids)):
            if waits and not signal.run_id:
                # It may be a late one, or a second one, for that run. The run behind it must not take it on a guess.
                way_out = "if it is for a later run, add that run's RunId"
                raise Refusal(f'run {waits[0].run_id} no longer needs the Signal "{signal.name}"; {way_out}')
            match = self._match_of(signal)
            key = signal_key(signal.name, match, signal.fields[match]) or ""
            fitting = self._open_to(signal, self._unbegun(signal.identifier, signal.name, match).get(key, []))
            if not fitting:
                value = to_json(signal.fields[match]).decode()[:120]
                numbered = f" {signal.run_id}" if signal.run_id else ""
                wanted = f'run{numbered} of "{signal.identifier}" with {match} {value}'
                raise Refusal(f'no unfinished {wanted} still needs the Signal "{signal.name}"')
        if len(fitting) > 1:
            named = ", ".join(map(str, fitting[:_MOST_NAMED])) + (" and more" if fitting[_MOST_NAMED:] else "")
            raise Refusal(f"this Signal fits several runs: {named}; add a RunId to choose one")
        self._give(signal, fitting[0], step_ids.get(fitting[0]))
        return fitting[0]

    def _open_to(self, signal: Signal, run_ids: Collection[int]) -> list[int]:
        """Returns those that have no such Signal yet."""
        chosen = run_ids if signal.run_id is None else [signal.run_id] * (signal.run_id in run_ids)
        return sorted(each for each in chosen if (each, signal.name) not in self._served)

    def _note_kept(self, run_ids: Collection[int]) -> None:
        self._served.update((row.run_id, row.name) for row in self._tx.rows_among(_KEPT, run_ids))

    def _match_of(self, signal: Signal) -> str:
        """Returns the field that the live revision matches on."""
        if not (action := workflow_of(self._changes.revision.find(signal.identifier))):
            raise Refusal(f'"{signal.identifier}" has no <workflow>, so it takes no Signal')
        waits = {step.name: step.match for step in action.definition.steps if step.match}
        if signal.name not in waits:
            raise Refusal(f'"{signal.identifier}" waits for no Signal {quoted(signal.name)}{hint(signal.name, waits)}')
        if not signal_key(signal.name, match := waits[signal.name], signal.fields.get(match)):
            raise Refusal(f'the Signal "{signal.name}" needs a single value in the field "{match}", to find its run')
        return match

    def _give(self, signal: Signal, run_id: int, step_id: int | None) -> None:
        self._served.add((run_id, signal.name))
        step = self._changes.open_by_id([step_id])[step_id] if step_id else None
        if step:
            end_if_due(self._changes, step)
        if step and step.record.state is StepState.WAITING:
            self._changes.end_step(step, StepState.SUCCEEDED, "its Signal came", signal.fields)
        elif step and (step.record.passed_at or _has_timed_out(step)):
            raise Refusal(f'run {run_id} no longer waits for the Signal "{signal.name}": {step.record.reason}')
        else:
            self._tx.change(
                insert(signals), run_id=run_id, name=signal.name, fields=signal.fields, received_at=self._tx.now
            )
        self._tx.note("signal.received", run=run_id, identifier=signal.identifier, step=signal.name)

    def _unbegun_runs(self, identifier: str, wait: str, match: str) -> dict[str | None, list[int]]:
        """Returns runs whose workflows have yet to begin, by the key of the Signal that they will need."""
        values = (each.fields.get(match) for each in self._coming if (each.identifier, each.name) == (identifier, wait))
        texts = {text for value in values if (text := single_text(value))}
        # No index has their fields. For a few Signals, the database at least spares us reading them all.
        sought = [runs.c.fields.contains(to_json(each[:100]).decode()[1:-1], autoescape=True) for each in texts]
        narrowed = [or_(*sought)] if len(sought) <= _MOST_SOUGHT_AS_TEXT and all(map(str.isascii, texts)) else []
        found: dict[str | None, list[int]] = {}
        for query in (_QUEUED, _IN_AN_EXIT):
            for row in self._tx.rows(query.where(*narrowed), name=identifier):
                found.setdefault(signal_key(wait, match, from_json(row.fields).get(match)), []).append(row.id)
        self._note_kept([run_id for text in texts for run_id in found.get(signal_key(wait, match, text), ())])
        return found
