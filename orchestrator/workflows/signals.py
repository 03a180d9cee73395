"""Gives each Signal to the one run that it fits, or keeps it until that run's wait begins."""

from collections.abc import Mapping, Sequence
from functools import cache, partial

from sqlalchemy import bindparam, exists, insert, select

from orchestrator.compiler.catalog import Catalog
from orchestrator.compiler.revision import Revision
from orchestrator.messaging.formats import read_message
from orchestrator.model.fields import Fields, from_json, to_json
from orchestrator.model.messages import JSON, Delivery, Message, Signal
from orchestrator.model.problems import Refusal, hint, quoted
from orchestrator.model.runs import State, Step
from orchestrator.runs.idempotency import KeyLedger, digest_of, message_key
from orchestrator.runs.records import runs
from orchestrator.store.audit import Actor, record
from orchestrator.store.database import Store
from orchestrator.store.queries import among, fixed
from orchestrator.store.transaction import Row, Transaction
from orchestrator.workflows.configuration.action import workflow_of
from orchestrator.workflows.configuration.definitions import StepState
from orchestrator.workflows.running.changes import Changes
from orchestrator.workflows.running.inputs import signal_key
from orchestrator.workflows.running.progress import changing, end_if_due
from orchestrator.workflows.tables import signals, steps, workflows

_MOST_NAMED = 5
_WAITS = (
    select(steps.c.awaits, steps.c.id, workflows.c.run_id, runs.c.identifier)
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
_KEPT = select(signals.c.run_id).where(among(signals.c.run_id), signals.c.name == bindparam("wait"))


def admit_signals(
    tx: Transaction, revision: Revision, deliveries: Mapping[int, Delivery], is_replay: bool
) -> dict[int, int | Refusal]:
    """Returns for each Signal its run, or why it has none."""
    found = {
        position: (each, each.content) for position, each in deliveries.items() if isinstance(each.content, Signal)
    }
    if not found:
        return {}
    found = {
        at: (each, signal.but(identifier=revision.renamed.get(signal.identifier, signal.identifier)))
        for at, (each, signal) in found.items()
    }
    keys = {at: _key_of(each.message, signal) for at, (each, signal) in found.items()}
    digests = {at: digest_of(each.message.body) for at, (each, _) in found.items()}
    # A person who replays a message that clashed with another's id wants it to count, though only once.
    own_keys = {at: f"{key} {digests[at].hex()}" for at, key in keys.items() if key}
    ledger = KeyLedger(tx, [*filter(None, keys.values()), *own_keys.values()])
    results: dict[int, int | Refusal] = {}
    with changing(tx, revision) as changes:
        matcher = _Matcher(changes, [signal for _, signal in found.values()])
        for at, (delivery, signal) in found.items():
            key = keys[at]
            seen = ledger.find(key, digests[at]) if key else None
            if seen and not seen.has_same_body and (is_replay or ledger.find(own_keys[at], None)):
                seen = ledger.find(key := own_keys[at], digests[at])
            try:
                if seen and seen.run_id and seen.has_same_body:
                    tx.note("message.repeated", run=seen.run_id, message_id=delivery.message.message_id)
                    results[at] = seen.run_id
                    continue
                if seen:
                    clash = (
                        f"a Signal for run {seen.run_id} had the message_id {quoted(delivery.message.message_id or '')}"
                    )
                    raise Refusal(f"{clash} with another body; replay this one if both count")
                if delivery.suspected_copy_of:
                    raise Refusal("this Signal has no message_id; replay it only if it was a separate one")
                results[at] = run_id = matcher.deliver(signal)
            except Refusal as refusal:
                results[at] = refusal
            else:
                if key:
                    ledger.remember(key, digests[at], run_id, answer=b"")
    ledger.save()
    return results


def send_signal(
    store: Store,
    catalog: Catalog,
    actor: Actor,
    identifier: str,
    name: str,
    fields: Fields,
    run_id: int | None = None,
    message_id: str | None = None,
) -> int:
    """Returns the run that has taken it. One that fits no run is refused, since there is a person to tell."""
    if clash := next((each for each in ("Identifier", "Name", "RunId") if each in fields), None):
        raise Refusal(f'a Signal has a "{clash}" of its own, so that cannot be one of its fields')
    body = to_json({"Signal": {"Identifier": identifier, "Name": name, "RunId": run_id, **fields}})
    with catalog.writing(store) as (tx, revision):
        message = Message(revision.request_queue, body, JSON, message_id, user=actor.user)
        [result] = admit_signals(tx, revision, {0: Delivery(message, read_message(message))}, False).values()
        if isinstance(result, Refusal):
            raise result
        record(tx, actor, "signal", f"run {result}, step {name}")
        return result


def _key_of(message: Message, signal: Signal) -> str | None:
    return message_key(message, signal.identifier, "signal") if message.message_id or message.place_in_stream else None


def _keys_of(signal: Signal) -> set[str]:
    """Runs of several revisions may match on different fields, so any of them may be the one."""
    return {key for field, value in signal.fields.items() if (key := signal_key(signal.name, field, value))}


class _Matcher:
    def __init__(self, changes: Changes, coming: Sequence[Signal]) -> None:
        self._changes, self._tx = changes, changes.tx
        self._waits: dict[tuple[str, str], list[Row]] = {}
        for row in self._tx.rows_among(_WAITS, {key for signal in coming for key in _keys_of(signal)}):
            self._waits.setdefault((row.identifier, row.awaits), []).append(row)
        self._unbegun = cache(partial(_unbegun_runs, self._tx))
        self._served: set[tuple[int, str]] = set()

    def deliver(self, signal: Signal) -> int:
        """Runs that have begun come first: one that is queued behind such a run cannot be the subject of news yet."""
        step_ids = {
            row.run_id: row.id for key in _keys_of(signal) for row in self._waits.get((signal.identifier, key), ())
        }
        if not (fitting := self._open_to(signal, list(step_ids))):
            match = self._match_of(signal)
            key = signal_key(signal.name, match, signal.fields[match]) or ""
            fitting = self._open_to(signal, self._unbegun(signal.identifier, signal.name, match).get(key, []))
            if not fitting:
                value, numbered = (
                    to_json(signal.fields[match]).decode()[:120],
                    f" {signal.run_id}" * bool(signal.run_id),
                )
                wanted = f'run{numbered} of "{signal.identifier}" with {match} {value}'
                raise Refusal(f'no unfinished {wanted} still needs the Signal "{signal.name}"')
        if len(fitting) > 1:
            named = ", ".join(map(str, fitting[:_MOST_NAMED])) + (" and more" if fitting[_MOST_NAMED:] else "")
            raise Refusal(f"this Signal fits several runs: {named}; add a RunId to choose one")
        self._give(signal, fitting[0], step_ids.get(fitting[0]))
        return fitting[0]

    def _open_to(self, signal: Signal, run_ids: Sequence[int]) -> list[int]:
        """Returns those that have no such Signal yet."""
        chosen = {each for each in run_ids if signal.run_id in (None, each) and (each, signal.name) not in self._served}
        return sorted(chosen - {row.run_id for row in self._tx.rows_among(_KEPT, chosen, wait=signal.name)})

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
        elif step and step.record.passed_at:
            raise Refusal(f'run {run_id} no longer waits for the Signal "{signal.name}": {step.record.reason}')
        else:
            self._tx.change(
                insert(signals), run_id=run_id, name=signal.name, fields=signal.fields, received_at=self._tx.now
            )
        self._tx.note("signal.received", run=run_id, identifier=signal.identifier, step=signal.name)


def _unbegun_runs(tx: Transaction, identifier: str, wait: str, match: str) -> dict[str | None, list[int]]:
    """Returns the runs whose workflows have yet to begin, by the key of the Signal that they will need."""
    found: dict[str | None, list[int]] = {}
    for row in (*tx.rows(_QUEUED, name=identifier), *tx.rows(_IN_AN_EXIT, name=identifier)):
        found.setdefault(signal_key(wait, match, from_json(row.fields).get(match)), []).append(row.id)
    return found
