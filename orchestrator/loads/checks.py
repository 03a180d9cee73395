"""Checks the loads that a load is `after`."""

from orchestrator.compiler.loops import Dependencies
from orchestrator.compiler.revision import Revision
from orchestrator.loads.slicing import sliced
from orchestrator.model.problems import Problems

_SLICES_OF = "slices of "


def check_loads(revision: Revision, dependencies: Dependencies, problems: Problems) -> None:
    loads = sliced(revision)

    def report(loop: list[str], _is_waiting: bool) -> str | None:
        if not loop[0].startswith(_SLICES_OF):
            return None
        names = [each.removeprefix(_SLICES_OF) for each in loop]
        problems.error(
            loads[names[0]].settings.at, f"these loads wait for each other: {' after '.join(names)}; break this cycle"
        )
        return loop[0]

    for name, slicing in loads.items():
        for other in (each for each in slicing.settings.after if each not in loads):
            is_known = other in revision.orchestrations
            lack = "has no <slices>" if is_known else f"is no orchestration{problems.hint(other, loads)}"
            problems.error(slicing.settings.at, f'after names "{other}", which {lack}')
        dependencies.waits[_SLICES_OF + name] = [_SLICES_OF + other for other in slicing.settings.after]
    dependencies.reporters.append(report)
