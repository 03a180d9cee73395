"""What `/metrics` reads from the store, and so is the same on every node."""

from dataclasses import dataclass
from datetime import datetime

from sqlalchemy import func, select

from orchestrator.compiler.catalog import Catalog
from orchestrator.features import modules_named
from orchestrator.monitoring.status import Status, status
from orchestrator.runs.conditions import OVERDUE
from orchestrator.runs.records import last_successes, runs
from orchestrator.store.database import Store


@dataclass(frozen=True)
class Gauges:
    status: Status
    overdue: int
    last_successes: dict[str, datetime | None]
    """When each orchestration of the live revision last succeeded."""
    of_features: list[tuple[str, str, dict[str, float]]]
    """Each with its name, its description, and its values by orchestration."""


def gauges(store: Store, catalog: Catalog) -> Gauges:
    with store.read() as tx:
        names = catalog.live(tx).orchestrations
        known = last_successes(tx)
        overdue = tx.scalar(select(func.count(runs.c.id)).where(OVERDUE))
    of_features = [each for module in modules_named("gauges").values() for each in module.gauges(store, catalog)]
    return Gauges(status(store), overdue, {name: known.get(name) for name in names}, of_features)
