"""Checks `<then>`, and whatever else waits for a job to end."""

from collections.abc import Mapping

from orchestrator.actions.paths import show_path
from orchestrator.compiler.loops import Dependencies
from orchestrator.compiler.revision import Compiled, Revision
from orchestrator.compiler.schedule_settings import Overlap
from orchestrator.compiler.timers import lacking_fields
from orchestrator.model.problems import Position, Problems
from orchestrator.model.runs import Step


def check_chains(revision: Revision, problems: Problems, shifts: Mapping[str, int]) -> None:
    """`shifts` says how many lines each orchestration has moved since it was read."""
    everyone = revision.orchestrations
    for compiled in everyone.values():
        for name in compiled.followers:
            with problems.collecting() as found:
                if name in everyone:
                    _check_follower(compiled, everyone[name], problems)
                else:
                    at, fix = compiled.settings.position("then"), problems.hint(name, everyone)
                    problems.error(at, f'<then> names "{name}", which is no orchestration{fix}')
            problems.add_shifted(found, shifts[compiled.identifier])


def add_chains(revision: Revision, dependencies: Dependencies, problems: Problems) -> None:
    """What waits for a run waits for its followers too."""

    def report(loop: list[str], _is_waiting: bool) -> str:
        at = revision.orchestrations[loop[0]].settings.position("then")
        problems.error(at, f"<then> makes an endless loop: {' > '.join(loop)}; remove one of them")
        return loop[0]

    chains = {name: each.followers for name, each in revision.orchestrations.items() if each.followers}
    dependencies.starts |= chains
    dependencies.waits |= chains
    dependencies.reporters.append(report)


def _check_follower(leader: Compiled, follower: Compiled, problems: Problems) -> None:
    at, name = leader.settings.position("then"), follower.identifier
    if not follower.settings.has_work:
        problems.error(at, f'<then> names "{name}", which has neither a flow nor an action to start')
    if not follower.settings.enabled and leader.settings.enabled:
        problems.warn(at, f'"{name}" is disabled, so its Requests will be kept as rejected')
    if leader.has_undeclared_outputs:
        return
    outputs = dict.fromkeys(leader.output_names)
    for binding in follower.fields_of_request:
        if binding.field and not binding.has_default and binding.field[0] not in outputs:
            output = str(binding.field[0])
            fix = problems.hint(output, outputs) or f'; add <output name="{output}"> to this action'
            problems.error(at, f'"{name}" needs the field "{show_path(binding.field)}", which no output gives{fix}')
    for field in lacking_fields(follower, outputs):
        problems.error(at, f'the request_schema of "{name}" requires the field "{field}", which no output gives')


def check_waiting(compiled: Compiled, problems: Problems) -> None:
    action, settings = compiled.steps.get(Step.ACTION), compiled.settings
    if not action:
        return
    waiters = {
        setting: settings.position(setting)
        for setting in ("then", "concurrency", "after")
        if setting in settings.written
    }
    if (scheduler := settings.scheduler) and "overlap" in scheduler.written and scheduler.overlap is not Overlap.ALLOW:
        waiters["overlap"] = scheduler.position("overlap")
        if scheduler.overlap is Overlap.CANCEL and action.is_tracked and not action.can_cancel:
            problems.error(waiters["overlap"], "the earlier job could not be cancelled; add <cancel> to the action")
    for setting, at in waiters.items():
        warn_if_untracked(compiled, f"<{setting}>", at, problems)


def warn_if_untracked(compiled: Compiled, waiter: str, at: Position, problems: Problems) -> None:
    action = compiled.steps.get(Step.ACTION)
    if action and not action.knows_the_end:
        problems.warn(
            at,
            f'{waiter} waits for "{compiled.identifier}", which succeeds as soon as the server accepts it; '
            'add <track>, or <track enabled="false"/> if the server answers only when the job is done',
        )
