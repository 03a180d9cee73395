"""The threads of data actions."""

from typing import Annotated

from fastapi import Query

from orchestrator.runs import thread_history as threads
from orchestrator.web.api.calls import Viewer, router_for
from orchestrator.web.api.shapes import LARGEST_ID, Limit, Name, Page, page_of

router = router_for("threads")


@router.get("/threads")
def list_threads(
    call: Viewer,
    run_id: Annotated[int | None, Query(ge=1, le=LARGEST_ID)] = None,
    identifier: Name | None = None,
    in_progress: bool = False,
    limit: Limit = 50,
    cursor: Annotated[str, Query(pattern=r"^([0-9]{1,15}_[0-9]{1,9}_[0-9]{1,9})?$")] = "",
) -> Page[threads.ThreadSeen]:
    """The threads of extracts, imports and SQL steps, newest first."""
    after = tuple(map(int, cursor.split("_"))) if cursor else None
    found = threads.list_threads(call.store, run_id, identifier, in_progress=in_progress, limit=limit + 1, after=after)
    return page_of(found, limit, lambda each: f"{each.run_id}_{each.attempt}_{each.thread}")
