"""Which repairs a run can be given as things stand, so that a page offers none that would be refused."""

from collections.abc import Collection
from dataclasses import dataclass
from enum import StrEnum

from orchestrator.compiler.catalog import Catalog
from orchestrator.model.runs import ACTIVE_STATES, State
from orchestrator.runs.correcting import why_not_corrected
from orchestrator.runs.records import runs_by_id
from orchestrator.runs.repairs import RETRY, TRACK_AGAIN
from orchestrator.store.database import Store


class Offer(StrEnum):
    RETRY = "retry"
    CORRECT = "correct"
    DISMISS = "dismiss"
    CANCEL = "cancel"
    RESOLVE = "resolve"
    TRACK = "track"


@dataclass(frozen=True)
class Offers:
    state: State
    attempts: int
    possible: set[Offer]
    why_no_retry: str | None


def offers_for(store: Store, catalog: Catalog, run_ids: Collection[int]) -> dict[int, Offers]:
    """Each run is judged as if it were repaired alone."""
    found = {}
    with store.read() as tx:
        revision = catalog.live(tx)
        for run in runs_by_id(tx, run_ids):
            barred = RETRY.why_barred(tx, revision, [run]).get(run.id) if run.state in RETRY.states else None
            is_unknown = run.state is State.UNKNOWN
            # Other fields may be just what a run lacks whose own were refused.
            may_go = not barred or (not run.attempts and not run.tree and run.identifier in revision.orchestrations)
            judged = {
                Offer.RETRY: run.state in RETRY.states and not barred,
                Offer.CORRECT: run.state in RETRY.states and may_go and not why_not_corrected(tx, revision, run),
                Offer.DISMISS: run.state is State.FAILED and not run.dismissed_by,
                Offer.CANCEL: run.state in ACTIVE_STATES and not run.cancelled_by,
                Offer.RESOLVE: is_unknown,
                Offer.TRACK: is_unknown and not TRACK_AGAIN.why_barred(tx, revision, [run]),
            }
            found[run.id] = Offers(run.state, run.attempts, {each for each, may in judged.items() if may}, barred)
    return found
