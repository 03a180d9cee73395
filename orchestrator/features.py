"""The one place where features are wired in. The core finds their parts by these names, and imports none of them.

| A feature's module | Holds |
|---|---|
| `tables` | Its tables |
| `extension` | Its settings and checks, for the compiler |
| `handlers` | What it does when runs end, a revision goes live, or history is pruned |
| `monitoring`, `gauges` | What needs a person; its metrics |

Its commands, routes and pages are the modules of its name in `cli`, `web.api` and `web.console`.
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


def modules_named(part: str) -> dict[str, ModuleType]:
    """Imports that module of each feature that has one, and returns them by feature."""
    return _import_each(f"orchestrator.{{}}.{part}")


def faces_in(package: str) -> list[ModuleType]:
    """Imports the module that each feature has in the package of an interface, such as `orchestrator.cli`."""
    return list(_import_each(f"{package}.{{}}").values())


@cache
def _import_each(pattern: str) -> dict[str, ModuleType]:
    return {feature: import_module(name) for feature in FEATURES if find_spec(name := pattern.format(feature))}
