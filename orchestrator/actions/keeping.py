"""The last step before an outcome leaves an action: secrets are masked, and long texts are cut."""

from dataclasses import replace
from typing import Any

from orchestrator.model.outcomes import Outcome
from orchestrator.secrets.scrubber import DISTINCT_LENGTH, Scrubber

KEPT_LIMIT = 64 * 1024
_LOG_LIMIT = 1024 * 1024
_REASON_LIMIT = 1000


def fit_to_keep(outcome: Outcome, scrubber: Scrubber) -> Outcome:
    """A request is made fit where it is sent, since only there is it known whether it holds a secret."""
    cut = scrubber.scrub_and_cut
    return replace(
        outcome,
        reason=" ".join(cut(outcome.reason, _REASON_LIMIT).split()),
        reply=outcome.reply and cut(outcome.reply, KEPT_LIMIT),
        last_reply=outcome.last_reply and cut(outcome.last_reply, KEPT_LIMIT),
        log=outcome.log and cut(outcome.log, _LOG_LIMIT),
        job_id=outcome.job_id and scrubber.scrub(outcome.job_id, DISTINCT_LENGTH),
        outputs=outcome.outputs and _scrubbed(outcome.outputs, scrubber),
    )


def _scrubbed(tree: Any, scrubber: Scrubber) -> Any:
    if isinstance(tree, dict):
        return {_scrubbed(name, scrubber): _scrubbed(value, scrubber) for name, value in tree.items()}
    if isinstance(tree, list):
        return [_scrubbed(value, scrubber) for value in tree]
    return scrubber.scrub(tree, DISTINCT_LENGTH) if isinstance(tree, str) else tree
