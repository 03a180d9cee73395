"""What follows a run's success: the next of its user exits, the Requests that it has yielded, and its `<then>`.

The exit before, the action and the exit after are the steps of a graph, so that a failed one is retried without the
others. `<then>` starts when the last step has passed, and that step waits for the Requests which it has yielded.
A run that has nothing to wait for, as nearly all have, gets no graph.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime

from sqlalchemy import select

from orchestrator.compiler.revision import Revision
from orchestrator.messaging.children import start_children, start_followers
from orchestrator.model.fields import Fields, to_json
from orchestrator.model.runs import Origin, State, Step
from orchestrator.runs.amending import set_reason
from orchestrator.runs.enqueue import Check, enqueue_or_fail
from orchestrator.runs.new_run import NewRun, Relation, inherit
from orchestrator.runs.records import fields_of, runs_by_id
from orchestrator.runs.run import Ending, Run
from orchestrator.runs.trees import make_root, outside_own_tree, trees_of
from orchestrator.store.queries import among
from orchestrator.store.transaction import Row, Transaction
from orchestrator.workflows import engine
from orchestrator.workflows.engine import Policy
from orchestrator.workflows.tables import steps

_WAITING = "; its <then> waits for the runs that it has started"
_IN_ORDER = (Step.BEFORE, Step.ACTION, Step.AFTER)


class Exits(Policy):
    """A step follows the success of the run before it, whatever that run has started."""

    name = "exits"
    rows = select(steps).where(steps.c.policy == name)

    def __init__(self, tx: Transaction, revision: Revision) -> None:
        super().__init__(tx, revision)
        self.latest: dict[int, Run] = {}
        """The run that has just succeeded, by graph."""

    def enqueue(self, chosen: Sequence[Row], inputs: Mapping[int, Mapping[str, Fields]]) -> Sequence[NewRun]:
        new = []
        for step in chosen:
            earlier = self.latest[step.execution_id]
            fields = fields_of(self.tx, earlier) | _merged(inputs[step.id])
            run = NewRun(
                earlier.identifier, Step(step.step), Origin.GENERATED, earlier.due_at, to_json(fields).decode()
            )
            inherit(run, earlier, Relation.NEXT_STEP, self.tx.now)
            new.append(run)
        # The first step has passed these checks for them all.
        enqueue_or_fail(self.tx, self.revision, new, skip=Check.ENABLED | Check.SCHEMA | Check.OVERLAP)
        return new

    def on_passed(self, passed: Sequence[Row]) -> None:
        for step in (each for each in passed if each.then):
            leader = self.latest[step.execution_id]
            remark = start_followers(self.tx, self.revision, outside_own_tree(leader), step.then, step.outputs)
            set_reason(self.tx, leader, (leader.reason or "").removesuffix(_WAITING) + remark)
            engine.remove_graphs(self.tx, [step.execution_id])


def follow_successes(tx: Transaction, revision: Revision, successes: Sequence[Ending]) -> None:
    policy = Exits(tx, revision)
    # Only a step that another has started can have a graph already.
    later = [each.run.id for each in successes if each.run.parent_id and each.run.step in _IN_ORDER[1:]]
    own_steps = {step.run_id: step for step in engine.open_steps_of(policy, later)}
    for ending in successes:
        run, step = ending.run, own_steps.get(ending.run.id)
        compiled = revision.orchestrations.get(run.identifier)
        if run.step is Step.BEFORE or (run.step is Step.ACTION and compiled and Step.AFTER in compiled.steps):
            _hand_on(policy, ending, step)
            continue
        followers = ending.outcome.followers
        if followers is None:
            followers = compiled.followers_of(run.step) if compiled else ()
        if step or followers or ending.outcome.requests:
            _finish(policy, ending, step, followers)


def _hand_on(policy: Exits, ending: Ending, step: "Row | None") -> None:
    step = step or _add_graph(policy, ending.run, _IN_ORDER[_IN_ORDER.index(ending.run.step) :])
    policy.latest[step.execution_id], ending.is_continued = ending.run, True
    engine.keep_outputs(policy.tx, {step.id: ending.outcome.outputs})
    engine.succeed(policy, [step.id])
    _add_to_reason(ending, start_children(policy.tx, policy.revision, ending.run, ending.outcome.requests))


def _finish(policy: Exits, ending: Ending, step: "Row | None", followers: Sequence[str]) -> None:
    tx, revision, requests = policy.tx, policy.revision, ending.outcome.requests
    if step:
        if ending.run.step is Step.AFTER:  # It passes on the action's outputs with its own.
            outputs = _merged(engine.inputs_of(policy, [step])[step.id]) | (ending.outcome.outputs or {})
            ending.outcome = ending.outcome.but(outputs=outputs or None)
        engine.remove_graphs(tx, [step.execution_id])
    if followers and requests:
        ending.run = make_root(tx, ending.run)
        _add_to_reason(ending, start_children(tx, revision, ending.run, requests) + _WAITING)
        _add_graph(policy, ending.run, [ending.run.step], then=followers, outputs=ending.outcome.outputs)
    else:
        _add_to_reason(ending, start_children(tx, revision, ending.run, requests))
        _add_to_reason(ending, start_followers(tx, revision, ending.run, followers, ending.outcome.outputs))


def start_waiting_followers(tx: Transaction, revision: Revision, progressed: Sequence[Run]) -> None:
    """Inner trees go first, since the followers that they start belong to the trees around them."""
    policy = Exits(tx, revision)
    root_ids = {root_id for run in progressed for root_id in run.root_ids}
    for step in sorted(
        (each for each in engine.open_steps_of(policy, root_ids) if each.then), key=lambda each: -each.run_id
    ):
        [leader] = runs_by_id(tx, [step.run_id])
        # A run that has succeeded although it was cancelled starts nothing, however far it is from the leader.
        stopped = next((run for run in progressed if run.was_cancelled and leader.id in run.root_ids), leader)
        policy.latest[step.execution_id] = leader.but(
            cancelled_by=stopped.cancelled_by, is_cancel_refused=stopped.is_cancel_refused
        )
        engine.follow_trees(policy, [step])


def release_runs(tx: Transaction, old: Sequence[Run], cutoff: datetime) -> set[int]:
    """A graph goes with the run of its open step, unless a run that its `<then>` waits for is still kept."""
    roots = {each for run in old for each in (run.id, *run.root_ids)}
    open_steps = tx.rows_among(Exits.rows.where(among(steps.c.run_id), steps.c.succeeded_at.is_(None)), roots)
    trees = trees_of(tx, [step.run_id for step in open_steps if step.then])
    waiting = {
        root_id
        for root_id, tree in trees.items()
        if tree.state is State.UNKNOWN or tree.rejection or (tree.run.ended_at or cutoff) >= cutoff
    }
    kept = {run.id for run in old if not waiting.isdisjoint(run.root_ids)}
    gone = {each for run in old if run.id not in kept for each in (run.id, *run.root_ids)}
    engine.remove_graphs(tx, [step.execution_id for step in open_steps if step.run_id in gone - waiting])
    return kept


def _add_graph(policy: Exits, first: Run, order: Sequence[Step], **of_first: object) -> Row:
    """Returns its first step, which already has its run."""
    common = {"signal": "", "starts": first.identifier, "skip_on_error": False, **dict.fromkeys([*of_first, "run_id"])}
    rows = [common | {"name": each, "step": each, "after": [at - 1] if at else []} for at, each in enumerate(order)]
    engine.add_graph(policy.tx, Exits, [{**rows[0], **of_first, "run_id": first.id}, *rows[1:]])
    return max(engine.open_steps_of(policy, [first.id]), key=lambda step: step.id)


def _merged(outputs: Mapping[str, Fields]) -> Fields:
    return {name: value for each in outputs.values() for name, value in each.items()}


def _add_to_reason(ending: Ending, remark: str) -> None:
    if remark:
        ending.outcome = ending.outcome.but(reason=ending.outcome.reason + remark)
