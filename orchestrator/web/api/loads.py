"""Sliced loads."""

from typing import Annotated

from pydantic import Field

from orchestrator.loads import operations as slices
from orchestrator.web.api.calls import Operator, Viewer, router_for
from orchestrator.web.api.shapes import Commented, Instant, Limit, Page, page_of

router = router_for("loads")


class Reloading(Commented):
    start: Instant
    end: Annotated[Instant | None, Field(description="It is not a part of the range. By default now.")] = None
    dry_run: bool = False


@router.get("/loads")
def list_loads(call: Viewer) -> list[slices.SlicedLoad]:
    """Each sliced load's last sync, lag and failed slices."""
    return slices.sliced_loads(call.store, call.catalog)


@router.get("/loads/{identifier}/slices")
def list_slices(call: Viewer, identifier: str, limit: Limit = 50, cursor: Instant | None = None) -> Page[slices.Slice]:
    found = slices.list_slices(call.store, call.catalog, identifier, limit + 1, cursor)
    return page_of(found, limit, lambda each: each.start.isoformat())


@router.get("/loads/{identifier}/proof")
def prove_load(call: Viewer, identifier: str) -> slices.Proof:
    """Checks that every due slice is loaded, with no gap and no overlap."""
    return slices.prove(call.store, call.catalog, [identifier])[0]


@router.post("/loads/{identifier}/reload")
def reload_slices(call: Operator, identifier: str, body: Reloading) -> list[slices.Span]:
    """Loads again every slice that the range touches."""
    return call.act(body, slices.reload_slices, identifier, body.start, body.end, dry_run=body.dry_run)
