"""Status, revisions and the audit log."""

from dataclasses import dataclass
from typing import Annotated

from fastapi import Query

from orchestrator.monitoring import attention, status
from orchestrator.reloading import operations as planning
from orchestrator.reloading.plan import USUAL_PERIOD, Change
from orchestrator.store.audit import AuditFilter, Entry, latest_entries
from orchestrator.web.api.calls import Admin, Viewer, router_for
from orchestrator.web.api.shapes import (
    LARGEST_ID,
    Commented,
    Cursor,
    IdInPath,
    Length,
    Limit,
    Name,
    Page,
    When,
    number_in,
    page_of,
)

router = router_for("system")


@dataclass(frozen=True)
class Applied:
    revision: int | None
    """The new revision's number, or None if the file was live already."""


@router.get("/status")
def get_status(call: Viewer) -> status.Status:
    """Nodes, revision, backlog, endpoints and pauses."""
    return status.status(call.store)


@router.get("/attention")
def get_attention(call: Viewer) -> attention.Attention:
    """Lists the problems that need an operator."""
    return attention.attention(call.store, call.catalog)


@router.get("/audit")
def list_audit(
    call: Viewer,
    user: Name | None = None,
    run_id: Annotated[int | None, Query(ge=1, le=LARGEST_ID, description="In bulk too.")] = None,
    action: Name | None = None,
    since: When | None = None,
    until: When | None = None,
    limit: Limit = 50,
    cursor: Cursor = "",
) -> Page[Entry]:
    """What people have done, newest first."""
    chosen = AuditFilter(user, run_id, action, call.instant(since), call.instant(until))
    return page_of(latest_entries(call.store, limit + 1, number_in(cursor), chosen), limit, lambda entry: entry.id)


@router.get("/revisions")
def list_revisions(call: Viewer, limit: Limit = 50, cursor: Cursor = "") -> Page[planning.Reload]:
    """The reloads, newest first."""
    found = planning.reloads(call.store, limit + 1, before=number_in(cursor))
    return page_of(found, limit, lambda reload: reload.revision)


@router.get("/revisions/{number}")
def get_revision(call: Viewer, number: IdInPath) -> planning.Reload:
    return planning.reload_numbered(call.store, number)


@router.get("/configuration/plan")
def plan_configuration(call: Viewer, period: Length | None = None) -> list[Change]:
    """What this node's own file would change if it were applied."""
    return planning.plan(
        call.store, call.catalog, call.services.compile(call.services.configuration).require(), period or USUAL_PERIOD
    )


@router.post("/configuration/apply")
def apply_configuration(call: Admin, body: Commented | None = None) -> Applied:
    """Makes this node's own file the live revision, even if it was superseded."""
    # The file is compiled with the node's own environment variables.
    revision = call.services.compile(call.services.configuration).require()
    return Applied(call.act(body, planning.apply, revision, replace=True))
