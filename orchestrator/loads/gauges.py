"""The metrics of sliced loads."""

from orchestrator.compiler.catalog import Catalog
from orchestrator.loads.operations import sliced_loads
from orchestrator.store.database import Store


def gauges(store: Store, catalog: Catalog) -> list[tuple[str, str, dict[str, float]]]:
    """Returns each gauge's name, its description, and its values by orchestration."""
    lags: dict[str, float] = {each.identifier: each.lag_seconds for each in sliced_loads(store, catalog)}
    return [("load_lag_seconds", "How far a sliced load's last sync is behind.", lags)]
