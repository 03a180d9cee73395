"""User exits, and all else that follows a run's success.

The exit before, the action and the exit after are the steps of a graph, so that a failed one is retried without the
others. A run that has no exits, as nearly all have, gets no graph.
"""

from collections.abc import Mapping, Sequence

from sqlalchemy import bindparam, select, update

from orchestrator.compiler.revision import Revision
from orchestrator.model.fields import Fields, from_json, to_json
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import Origin, State, Step
from orchestrator.runs.amending import change_step
from orchestrator.runs.endings import end_runs
from orchestrator.runs.enqueue import Check, enqueue_or_fail
from orchestrator.runs.new_run import NewRun, Relation, inherit
from orchestrator.runs.records import RUNS, fields_of, read_runs, runs
from orchestrator.runs.routing import reroute_queued
from orchestrator.runs.run import Ending, Run
from orchestrator.store.transaction import Row, Transaction
from orchestrator.workflows import engine, followers
from orchestrator.workflows.configuration.action import workflow_of
from orchestrator.workflows.engine import Policy
from orchestrator.workflows.tables import GRAPH_COLUMNS, signals, steps

_IN_ORDER = (Step.BEFORE, Step.ACTION, Step.AFTER)
_IS_QUEUED_EXIT = (
    runs.c.state == State.QUEUED,
    runs.c.step.in_([Step.BEFORE, Step.AFTER]),
    runs.c.pinned_revision.is_(None),
)
_MOVE_SIGNALS = update(signals).where(signals.c.run_id == bindparam("of_exit"))
_QUEUED_EXITS = select(runs.c.identifier, runs.c.step).where(*_IS_QUEUED_EXIT).distinct()


class Exits(Policy):
    """A step follows the success of the run before it, whatever that run has started."""

    name = "exits"
    rows = select(*GRAPH_COLUMNS).where(steps.c.policy == name)

    def __init__(self, tx: Transaction, revision: Revision) -> None:
        super().__init__(tx, revision)
        self.latest: dict[int, Run] = {}
        """The run that has just succeeded, by graph."""

    def enqueue(self, chosen: Sequence[Row], inputs: Mapping[int, Mapping[str, Fields]]) -> Sequence[NewRun]:
        new, fields = [], fields_of(self.tx, [run.id for run in self.latest.values()])
        for step in chosen:
            earlier = self.latest[step.execution_id]
            given = to_json(from_json(fields[earlier.id]) | _merged(inputs[step.id])).decode()
            new.append(run := NewRun(earlier.identifier, Step(step.step), Origin.GENERATED, earlier.due_at, given))
            inherit(run, earlier, Relation.NEXT_STEP, self.tx.now)
        # The first step has passed these checks for them all.
        enqueue_or_fail(self.tx, self.revision, new, skip=Check.ENABLED | Check.SCHEMA | Check.OVERLAP)
        # A Signal that came while a `<before>` was running was kept for that run.
        actions = (
            run
            for run in new
            if run.step is Step.ACTION and workflow_of(self.revision.orchestrations.get(run.identifier))
        )
        self.tx.change_each(_MOVE_SIGNALS, [{"of_exit": run.parent_id, "run_id": run.id} for run in actions])
        return new


def follow_successes(tx: Transaction, revision: Revision, successes: Sequence[Ending]) -> None:
    policy = Exits(tx, revision)
    # Only a step that another has started can have a graph already.
    started = (each.run for each in successes if each.run.parent_id and each.run.step in _IN_ORDER[1:])
    later = [run.id for run in started if not (run.workflow_id and run.id == run.root_id)]
    own_steps = {step.run_id: step for step in engine.open_steps_of(policy, later)}
    for ending in successes:
        compiled, step = revision.orchestrations.get(ending.run.identifier), ending.run.step
        has_after = Step.AFTER in compiled.steps if compiled else ending.outcome.has_after
        ending.is_continued = step is Step.BEFORE or (step is Step.ACTION and has_after)
    if continued := [each for each in successes if each.is_continued]:
        _hand_on(policy, continued, own_steps)
    if last := [
        (each, own_steps[each.run.id]) for each in successes if each.run.id in own_steps and not each.is_continued
    ]:
        _finish(policy, last)
    followers.start_requests(tx, revision, successes)


def _hand_on(policy: Exits, endings: Sequence[Ending], own_steps: Mapping[int, Row]) -> None:
    firsts = [each for each in endings if each.run.id not in own_steps]
    graph_ids = engine.add_graphs(policy.tx, Exits, [_graph_from(each.run) for each in firsts])
    places = {each.run.id: (first, first) for each, first in zip(firsts, graph_ids, strict=True)}
    places |= {run_id: (step.execution_id, step.id) for run_id, step in own_steps.items()}
    policy.latest = {places[each.run.id][0]: each.run for each in endings}
    outputs = {places[each.run.id][1]: each.outcome.outputs for each in endings}
    engine.keep_outputs(policy.tx, outputs)
    engine.succeed(policy, outputs)


def _graph_from(first: Run) -> list[dict[str, object]]:
    """It has an `<after>` in any case, since an edit may add one before the action ends."""
    order = _IN_ORDER[_IN_ORDER.index(first.step) :]
    return [
        followers.step_of(first, step, after=[at - 1] if at else [], run_id=None if at else first.id)
        for at, step in enumerate(order)
    ]


def _finish(policy: Exits, last: Sequence[tuple[Ending, Row]]) -> None:
    """An `<after>` passes on the action's outputs with its own."""
    afters = [(ending, step) for ending, step in last if ending.run.step is Step.AFTER]
    inputs = engine.inputs_of(policy, [step for _, step in afters])
    for ending, step in (each for each in afters if inputs[each[1].id]):
        ending.outcome = ending.outcome.but(outputs=_merged(inputs[step.id]) | (ending.outcome.outputs or {}))
    engine.remove_graphs(policy.tx, [step.execution_id for _, step in last])


def pass_removed_exits(tx: Transaction, revision: Revision) -> None:
    """Lets queued runs go on whose exit an edit has removed. A resend still belongs to its own revision."""
    kinds = (
        (name, Step(step))
        for name, step in tx.rows(_QUEUED_EXITS)
        if (each := revision.orchestrations.get(name)) and Step.ACTION in each.steps and step not in each.steps
    )
    for name, step in kinds:
        stranded = read_runs(tx, RUNS.where(*_IS_QUEUED_EXIT, runs.c.identifier == name, runs.c.step == step))
        if step is Step.BEFORE:
            change_step(tx, stranded, Step.ACTION)
            reroute_queued(tx, revision)
        else:
            outcome = Outcome(State.SUCCEEDED, "there was nothing to run, since an edit had removed the <after>")
            end_runs(tx, revision, [(run, outcome) for run in stranded])


def _merged(outputs: Mapping[str, Fields]) -> Fields:
    return {name: value for each in outputs.values() for name, value in each.items()}
