"""What the console shows of a `<then>` that cannot go on."""

from orchestrator.compiler.revision import Revision
from orchestrator.model.problems import Concern
from orchestrator.model.runs import State
from orchestrator.store.transaction import Transaction
from orchestrator.workflows.followers import held_up


def stuck_work(tx: Transaction, _revision: Revision) -> list[Concern]:
    """A tree that has only a skipped, cancelled or dismissed run is among no failed runs, but still holds it up."""
    return [
        Concern(
            f"run {step.run_id} of {step.starts}",
            f"its <then> waits for run {tree.run.id}, which is {tree.state}; "
            f"retry that run, or cancel run {step.run_id}",
        )
        for step, tree in held_up(tx)
        if tree.state in (State.CANCELLED, State.SKIPPED) or tree.run.dismissed_by
    ]
