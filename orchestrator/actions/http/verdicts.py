"""What an answer says about the job: started, not started, refused, or nothing certain."""

from email.utils import parsedate_to_datetime

from orchestrator.actions.http.endpoint_settings import Endpoint
from orchestrator.actions.http.exchange import Reply
from orchestrator.model.outcomes import Outcome, Trouble
from orchestrator.model.runs import State

GATEWAY_STATUSES = (502, 503, 504)


def objection(reply: Reply, fault: str | None, endpoint: Endpoint) -> Outcome | None:
    """None if the server accepted the request."""
    status = reply.status
    if fault is None and 200 <= status < 300:
        return None
    said = reply.status_line
    if status in (endpoint.not_started or ()):
        return Outcome(State.QUEUED, said, trouble=Trouble.UNAVAILABLE, retry_after=_retry_after(reply))
    if fault is not None:
        return Outcome(State.FAILED, f"SOAP Fault: {fault}")
    if status in (401, 407):
        return Outcome(State.QUEUED, f"{said}; check the credentials", trouble=Trouble.UNAUTHORISED)
    if status in (408, 429) or (status == 503 and "Retry-After" in reply.headers):
        return Outcome(State.QUEUED, said, trouble=Trouble.UNAVAILABLE, retry_after=_retry_after(reply))
    if 300 <= status < 400:
        # Some servers answer so once they have taken the job, so no retry policy may send it again.
        return Outcome(State.FAILED, f"{said}; redirects are not followed, so correct the URL", is_final=True)
    if 400 <= status <= 501:
        return Outcome(State.FAILED, said)
    return Outcome(State.UNKNOWN, f"{said}; a proxy may have passed the job on", trouble=Trouble.SILENT)


def _retry_after(reply: Reply) -> float | None:
    written = reply.headers.get("Retry-After", "").strip()
    try:
        if written.isdecimal():
            return float(written)
        # Both dates are by the server's clock, so its difference from ours does not matter.
        return (parsedate_to_datetime(written) - parsedate_to_datetime(reply.headers.get("Date", ""))).total_seconds()
    except (ValueError, TypeError):
        return None
