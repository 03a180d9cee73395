"""Answers an approval for a person who may have read its question long ago."""

from datetime import datetime

from orchestrator.compiler.catalog import Catalog
from orchestrator.model.problems import Refusal
from orchestrator.store.audit import Actor
from orchestrator.store.database import Store
from orchestrator.workflows.steering import answer
from orchestrator.workflows.views import StepView, steps_of


def answer_as_asked(
    store: Store, catalog: Catalog, actor: Actor, run_id: int, name: str, is_approved: bool, asked_at: datetime | None
) -> StepView:
    """With `asked_at`, the answer is refused if a retry has asked again since, perhaps about other values."""
    catalog.load(store)
    with store.as_one() as joined:
        # Answering comes first, so that the second of two people is told whose answer counts. A refusal rolls it back.
        answer(joined, catalog, actor, run_id, name, is_approved)
        [step] = (each for each in steps_of(joined, run_id) if each.name == name)
        if asked_at and step.started_at != asked_at:
            raise Refusal(f'the approval "{name}" of run {run_id} has been asked again since then; look at it again')
        return step
