"""Which orchestrations an edit adds, changes and removes."""

from dataclasses import dataclass

from orchestrator.actions.flows.action import FlowAction
from orchestrator.actions.http.action import HttpAction
from orchestrator.revision.revision import Compiled, Revision


@dataclass(frozen=True)
class Difference:
    added: tuple[str, ...]
    changed: tuple[str, ...]
    removed: tuple[str, ...]

    def __str__(self) -> str:
        groups = {"added": self.added, "changed": self.changed, "removed": self.removed}
        return (
            "; ".join(f"{verb} {_some(names)}" for verb, names in groups.items() if names) or "no orchestration changed"
        )


def compare(old: Revision | None, new: Revision) -> Difference:
    before, after = old.orchestrations if old else {}, new.orchestrations
    return Difference(
        tuple(name for name in after if name not in before),
        tuple(name for name in after if name in before and _essence(before[name]) != _essence(after[name])),
        tuple(name for name in before if name not in after),
    )


def _essence(compiled: Compiled) -> list[object]:
    steps = compiled.steps.values()
    return [
        compiled.settings,
        compiled.zone,
        *(step.module.sources for step in steps if isinstance(step, FlowAction)),
        *(step.server.identity for step in steps if isinstance(step, HttpAction)),
    ]


def _some(names: tuple[str, ...]) -> str:
    return ", ".join(names[:20]) + (f" and {len(names) - 20} more" if len(names) > 20 else "")
