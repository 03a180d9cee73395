"""What one word that a person has typed may mean."""

import re
from dataclasses import dataclass
from itertools import islice

from orchestrator.batches.configuration.plans import batch_plans
from orchestrator.compiler.catalog import Catalog
from orchestrator.model.labels import fields_meant_by
from orchestrator.monitoring.schedules import matching_names
from orchestrator.runs.filters import RunFilter
from orchestrator.runs.history import RunView, page_of_runs, runs_numbered
from orchestrator.store.database import Store

_MOST_NAMES, _MOST_RUNS, _MOST_READINGS = 50, 50, 5


@dataclass(frozen=True)
class JobName:
    batch: str
    cycle: str
    flow: str
    name: str


@dataclass(frozen=True)
class Found:
    run: RunView | None
    """The run with that number."""
    orchestrations: list[str]
    """Those with the text in their names, tags, queues or descriptions."""
    batch_jobs: list[JobName]
    runs: list[RunView]
    """The newest with that job id, message id, user or value of a field, and the runs that those have started."""
    has_more_names: bool
    has_more_runs: bool
    fields: list[str]
    """Each as `NAME=VALUE`, if the text was taken as that or as a label."""


def look_up(store: Store, catalog: Catalog, text: str) -> Found:
    with store.read() as tx:
        revision = catalog.live(tx)
    if not (text := text.strip()):
        return Found(None, [], [], [], False, False, [])
    number = re.fullmatch(r"(?:run *|#)?([0-9]{1,15})", text, re.IGNORECASE)
    names = matching_names(revision, text)
    planned = (job.path.split("/") for batch in batch_plans(revision).values() for job in batch.jobs())
    jobs = [JobName(*path) for path in planned if text.casefold() in path[-1].casefold()]
    matches, more = page_of_runs(store, RunFilter(value=text), _MOST_RUNS, None)
    fields: list[tuple[str, str]] = []
    labels = dict.fromkeys(each.settings.label for each in revision.orchestrations.values() if each.settings.label)
    for wanted in () if matches else islice(fields_meant_by(text, labels), _MOST_READINGS):
        matches, more = page_of_runs(store, RunFilter(fields=wanted), _MOST_RUNS, None)
        if matches:
            fields = wanted
            break
    run = next(iter(runs_numbered(store, [int(number[1])] if number else [])), None)
    is_cut = max(len(names), len(jobs)) > _MOST_NAMES
    return Found(
        run, names[:_MOST_NAMES], jobs[:_MOST_NAMES], matches, is_cut, bool(more), ["=".join(each) for each in fields]
    )
