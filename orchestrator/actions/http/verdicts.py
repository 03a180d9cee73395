"""What an answer says about the job: started, not started, refused, or nothing certain."""

from datetime import UTC, datetime
from email.utils import parsedate_to_datetime

from orchestrator.actions.http.bodies import RestPayload
from orchestrator.actions.http.exchange import Reply
from orchestrator.actions.http.servers import HttpCall
from orchestrator.model.clock import Clock
from orchestrator.model.outcomes import EndpointFault, Outcome
from orchestrator.model.runs import State

GATEWAY_STATUSES = (502, 503, 504)
_NOT_PROCESSED = (408, 421, 425, 429, 511)
_TEMPORARY_WITH_RETRY_AFTER = (413, 503)


def objection(reply: Reply, call: HttpCall, clock: Clock) -> Outcome | None:
    """Why the server did not accept the request, or None. The status decides first: gateways put Faults in errors."""
    status, fault = reply.status, call.payload.fault_in(reply)
    if fault is None and 200 <= status < 300:
        if lacks_envelope(reply, call):
            return Outcome(State.UNKNOWN, f"{reply.status_line}, but the reply is not a SOAP Envelope")
        return None
    said = reply.status_line if fault is None else f"{reply.status_line}, with the SOAP Fault: {fault}"
    is_temporary = status in _TEMPORARY_WITH_RETRY_AFTER and "Retry-After" in reply.headers
    if is_temporary or status in _NOT_PROCESSED or status in (call.server.settings.not_started or ()):
        return Outcome(State.QUEUED, said, fault=EndpointFault.UNAVAILABLE, retry_after=_retry_after(reply, clock))
    if status in (401, 407):
        whose = "the" if status == 401 else "the proxy's"
        return Outcome(State.QUEUED, f"{said}; check {whose} credentials", fault=EndpointFault.UNAUTHORISED)
    if reply.is_redirect:
        # Some servers redirect after they have taken the job, so no retry policy may send it again.
        return Outcome(State.FAILED, f"{said}; redirects are not followed, so correct the URL", is_final=True)
    if fault is not None and status not in (502, 504):
        return Outcome(State.FAILED, f"SOAP Fault: {fault}")
    if 400 <= status <= 501:
        return Outcome(State.FAILED, said)
    return Outcome(State.UNKNOWN, f"{said}; a proxy may have passed the job on", fault=EndpointFault.SILENT)


def can_be_judged(status: int, call: HttpCall) -> bool:
    """Whether conditions are ever tested on this status. They are if `objection` gives None or `failed`."""
    if status in (401, 407, *_NOT_PROCESSED, *(call.server.settings.not_started or ())):
        return False
    may_hold_a_fault = not isinstance(call.payload, RestPayload) and status not in (502, 504)
    return status <= 501 or may_hold_a_fault


def lacks_envelope(reply: Reply, call: HttpCall) -> bool:
    """Whether something other than the service has answered a SOAP call. A one-way operation has an empty reply."""
    return not isinstance(call.payload, RestPayload) and not reply.is_empty and not reply.is_envelope


def _retry_after(reply: Reply, clock: Clock) -> float | None:
    written = reply.headers.get("Retry-After", "").strip()
    if written.isdecimal():
        return float(written)
    if until := _instant(written):
        # With the server's own Date, the difference between its clock and ours does not matter.
        return (until - (_instant(reply.headers.get("Date", "")) or clock.now())).total_seconds()
    return None


def _instant(http_date: str) -> datetime | None:
    try:
        instant = parsedate_to_datetime(http_date)
    except (ValueError, OverflowError):
        return None
    return instant if instant.tzinfo else instant.replace(tzinfo=UTC)
