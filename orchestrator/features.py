"""The one place where features are wired in. The core finds their parts by these names, and imports none of them.

| A feature's module | Holds |
|---|---|
| `tables` | Its tables |
| `extension` | Its settings and checks, for the compiler |
| `handlers` | What it does when runs end, a revision goes live, or history is pruned |
"""

from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

FEATURES = (
    "messaging",
    "timers",
    "file_triggers",
    "workflows",
    "batches",
    "loads",
    "alerts",
    "accounts",
)
"""In the order in which they are told of each event. Alerts come late, so that they hear of all that went wrong."""


@cache
def modules_named(part: str) -> dict[str, ModuleType]:
    """Imports that module of each feature that has one, and returns them by feature."""
    names = {feature: f"orchestrator.{feature}.{part}" for feature in FEATURES}
    return {feature: import_module(name) for feature, name in names.items() if find_spec(name)}
