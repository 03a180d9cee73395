"""The Requests that a success starts: those that the run has yielded, and those of its `<then>`.

A `<then>` waits for the yielded ones. Its leader is then the root of their tree, and the one step of a graph.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime
from itertools import groupby

from sqlalchemy import select

from orchestrator.compiler.revision import Revision
from orchestrator.messaging.children import start_children, start_followers
from orchestrator.model.fields import from_json
from orchestrator.model.messages import Message
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import UNSUCCESSFUL_STATES, State, Step
from orchestrator.runs.amending import set_reasons
from orchestrator.runs.enqueue import end_unstarted
from orchestrator.runs.records import runs_by_id
from orchestrator.runs.run import Ending, Run
from orchestrator.runs.trees import (
    RunTree,
    cancelled_members,
    lineage_of,
    make_roots,
    members_in,
    outside_own_tree,
    trees_of,
    why_not_done,
)
from orchestrator.store.queries import among
from orchestrator.store.transaction import Row, Transaction
from orchestrator.workflows import engine
from orchestrator.workflows.engine import Policy
from orchestrator.workflows.running.item_endings import note_duplicates
from orchestrator.workflows.tables import GRAPH_COLUMNS, IS_OF_A_THEN, steps

_WAITING = "; its <then> waits for the runs that it has started"
_MOST_LISTED = 1000
_OPEN_STEPS = select(steps.c.execution_id).where(
    among(steps.c.run_id), steps.c.signal + "" == "", steps.c.passed_at.is_(None)
)


class Then(Policy):
    """The step passes when its leader's whole tree has succeeded, and the followers then start."""

    name = "then"
    rows = select(*GRAPH_COLUMNS).where(steps.c.policy == name)

    def on_passed(self, passed: Sequence[Row]) -> None:
        # A run that has succeeded although it was cancelled starts nothing, however far it is from the leader.
        self.release(passed, cancelled_members(self.tx, [step.run_id for step in passed]))

    def release(self, waiting: Sequence[Row], cancelled_by: Mapping[int, str]) -> None:
        leaders, reasons = {run.id: run for run in runs_by_id(self.tx, [step.run_id for step in waiting])}, []
        engine.remove_graphs(self.tx, [step.execution_id for step in waiting])
        for step in waiting:
            leader = outside_own_tree(leaders[step.run_id]).but(cancelled_by=cancelled_by.get(step.run_id))
            # A duplicate of the leader's own ancestor is a link back, which asks for nothing.
            lack = step.needs and why_not_done(self.tx, set(step.needs) - lineage_of(self.tx, leader))
            started = start_followers(self.tx, self.revision, leader, step.then, step.outputs)
            reasons.append((leader, (leader.reason or "").partition(_WAITING)[0] + started.remark))
            if lack and not leader.cancelled_by:
                why = f"run {leader.id} yielded a duplicate of earlier work, in which {lack}"
                outcome = Outcome(State.FAILED, f"not started: {why}; retry this run if it should start", is_final=True)
                end_unstarted(self.tx, self.revision, dict.fromkeys(started.run_ids, outcome))
        set_reasons(self.tx, reasons)


def step_of(run: Run, step: Step, **values: object) -> dict[str, object]:
    """Returns the row of one step of the run's own orchestration. No other graph waits for such a step."""
    return {"name": step, "step": step, "starts": run.identifier, "signal": "", "skip_on_error": False, **values}


def start_requests(tx: Transaction, revision: Revision, successes: Sequence[Ending]) -> None:
    waiting = []
    for ending in successes:
        run, requests, names = ending.run, ending.outcome.requests, _followers_of(revision, ending)
        if not (requests or names):
            continue
        ending.has_children = True
        # A Request for its own orchestration, such as the next page, has a `<then>` of its own.
        awaited = [each for each in requests if names and not _is_for(revision, each, run.identifier)]
        others = [each for each in requests if _is_for(revision, each, run.identifier)] if awaited else requests
        newest, children = tx.last_run_id, start_children(tx, revision, run, others)
        _add_to_reason(ending, children.remark)
        if run.workflow_id:
            note_duplicates(tx, run, [run_id for run_id in children.run_ids if run_id <= newest])
        if awaited:
            waiting.append((ending, names, awaited))
        else:
            _add_to_reason(ending, start_followers(tx, revision, run, names, ending.outcome.outputs).remark)

    graphs = []
    for (ending, names, awaited), root in zip(waiting, make_roots(tx, [each[0].run for each in waiting]), strict=True):
        ending.run, newest = root, tx.last_run_id
        children = start_children(tx, revision, root, awaited)
        _add_to_reason(ending, f"{children.remark}{_WAITING}, before {' and '.join(names)} can start")
        # The runs of duplicates are in other trees, so they are looked at once, when this one has succeeded.
        needs = [run_id for run_id in children.run_ids if run_id <= newest] or None
        graphs.append(
            [
                step_of(
                    root, root.step, after=[], run_id=root.id, then=names, outputs=ending.outcome.outputs, needs=needs
                )
            ]
        )
    engine.add_graphs(tx, Then, graphs)


def _is_for(revision: Revision, request: Message, identifier: str) -> bool:
    name = str(from_json(request.body)["Identifier"])
    return revision.current_name(name) == identifier


def _followers_of(revision: Revision, ending: Ending) -> Sequence[str]:
    """They are those of the attempt's own revision, unless a person has ended the run."""
    if ending.is_continued:
        return ()
    if ending.outcome.followers is not None:
        return ending.outcome.followers
    compiled = revision.orchestrations.get(ending.run.identifier)
    return compiled.followers_of(ending.run.step) if compiled else ()


def _add_to_reason(ending: Ending, remark: str) -> None:
    if remark:
        ending.outcome = ending.outcome.but(reason=ending.outcome.reason + remark)


def start_waiting(tx: Transaction, revision: Revision, progressed: Sequence[Run]) -> None:
    """Inner trees go first, since the followers that they start belong to the trees around them."""
    policy = Then(tx, revision)
    depths = {root_id: depth for run in progressed for depth, root_id in enumerate(run.root_ids)}
    waiting = sorted(engine.steps_to_follow(policy, depths), key=lambda step: -depths[step.run_id])
    for _, level in groupby(waiting, lambda step: depths[step.run_id]):
        engine.follow_trees(policy, list(level))


def cancel_waiting(tx: Transaction, revision: Revision, leaders: Sequence[Run], by: str) -> list[int]:
    """Stores the followers that these runs have waiting as `cancelled`. Returns the runs that had any."""
    policy = Then(tx, revision)
    waiting = engine.open_steps_of(policy, [run.id for run in leaders])
    policy.release(waiting, {step.run_id: by for step in waiting})
    return [step.run_id for step in waiting]


def held_up(tx: Transaction) -> list[tuple[Row, RunTree]]:
    """Returns the newest steps whose trees have ended without succeeding."""
    waiting = tx.rows(select(*GRAPH_COLUMNS).where(IS_OF_A_THEN).order_by(steps.c.id.desc()).limit(_MOST_LISTED))
    trees = trees_of(tx, [step.run_id for step in waiting])
    return [(step, tree) for step in waiting if (tree := trees.get(step.run_id)) and not tree.is_active]


def runs_in_use(tx: Transaction, old: Sequence[Run], cutoff: datetime) -> set[int]:
    """A tree that a `<then>` waits for stays whole while any member that holds it up is kept."""
    waiting = tx.rows_among(Then.rows.where(among(steps.c.run_id)), {each for run in old for each in run.root_ids})
    kept = {
        root_id
        for root_id, tree in trees_of(tx, [step.run_id for step in waiting]).items()
        if tree.is_active
        or tree.state is State.UNKNOWN
        or tree.rejection
        or any((run.ended_at or cutoff) >= cutoff for run in members_in(tx, [root_id], UNSUCCESSFUL_STATES))
    }
    return {run.id for run in old if not kept.isdisjoint(run.root_ids)}


def forget_graphs_of(tx: Transaction, pruned: Sequence[Run]) -> None:
    """Removes the graphs of exits and of `<then>` that these runs could have let go on, had they been retried."""
    run_ids = {each for run in pruned for each in (run.id, *(run.root_ids if run.state is not State.SUCCEEDED else ()))}
    engine.remove_graphs(tx, [row.execution_id for row in tx.rows_among(_OPEN_STEPS, run_ids)])
