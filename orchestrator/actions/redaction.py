"""Redaction, the last step before an outcome leaves an action: secrets are masked, and long texts are cut."""

from orchestrator.model.fields import to_json
from orchestrator.model.messages import BODY_LIMIT
from orchestrator.model.outcomes import Outcome
from orchestrator.model.runs import State
from orchestrator.secrets.scrubber import Scrubber

KEPT_LIMIT = 64 * 1024
_LOG_LIMIT = 1024 * 1024
_REASON_LIMIT = 1000


def redact(outcome: Outcome, scrubber: Scrubber) -> Outcome:
    """Masks and cuts every text but the request, which is redacted where it is sent and its secrets are known."""
    cut = scrubber.scrub_and_cut
    outcome = _without_secret_values(outcome, scrubber)
    return outcome.but(
        reason=" ".join(cut(outcome.reason, _REASON_LIMIT).split()),
        reply=outcome.reply and cut(outcome.reply, KEPT_LIMIT),
        last_reply=outcome.last_reply and cut(outcome.last_reply, KEPT_LIMIT),
        log=outcome.log and cut(outcome.log, _LOG_LIMIT),
    )


def _without_secret_values(outcome: Outcome, scrubber: Scrubber) -> Outcome:
    """A job id or an output is acted on, so one that holds a secret is withheld rather than masked."""
    if outcome.job_id and scrubber.finds_in(outcome.job_id):
        state = State.UNKNOWN if outcome.state is State.RUNNING else outcome.state
        reason = f"{outcome.reason}; its job id holds a secret, and so cannot be kept"
        outcome = outcome.but(state=state, job_id=None, reason=reason, again_in=None, is_final=True)
    if not (outputs := outcome.outputs):
        return outcome
    for name, value in outputs.items():
        written = to_json(value)
        is_too_large = len(written) > BODY_LIMIT
        if is_too_large or scrubber.finds_in(written.decode()):
            why = f"is larger than {BODY_LIMIT >> 20} MiB" if is_too_large else "holds a secret"
            kept = {other: each for other, each in (outcome.outputs or {}).items() if other != name}
            reason = f"{outcome.reason}; the output {name} {why}, and is withheld"
            outcome = outcome.but(outputs=kept or None, reason=reason)
    return outcome
