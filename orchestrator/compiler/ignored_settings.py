"""Finds the settings of orchestrations and of the root that have no effect where they stand."""

from datetime import timedelta

from orchestrator.actions.parameters import Place, check_parameters
from orchestrator.actions.remote.endpoints import check_use_of_endpoints
from orchestrator.actions.remote.ignored_settings import check_endpoint
from orchestrator.compiler.retry_settings import Retry, RetryOn
from orchestrator.compiler.revision import Compiled, Revision, Timer
from orchestrator.compiler.schedule_settings import Overlap, QueueOwner, Scheduler, When
from orchestrator.config.ignored import no_effect, warn_of_ignored
from orchestrator.model.problems import Problems
from orchestrator.model.runs import ActionKind, Step

_OF_RUNS = ("retry", "then", "concurrency", "history", "start_within", "request_schema")


def check_ignored_in_orchestration(compiled: Compiled, problems: Problems) -> None:
    settings = compiled.settings
    check_parameters(settings.parameters, Place.BODY, problems)
    for action in compiled.steps.values():
        action.check(problems)
    if settings.scheduler and compiled.timer:
        _check_timer(settings.scheduler, compiled.timer, compiled, problems)
    if not settings.has_work:
        because = "this orchestration only publishes firings, and runs nothing"
        warn_of_ignored(settings, _OF_RUNS, because, "add an action or a <flow>", problems)
    elif settings.retry:
        _check_retry(settings.retry, compiled, problems)


def _check_timer(scheduler: Scheduler, timer: Timer, compiled: Compiled, problems: Problems) -> None:
    _check_schedule(scheduler, problems)
    if not timer.is_external:
        return
    if scheduler.overlap is not Overlap.ALLOW:
        warn_of_ignored(scheduler, ["overlap"], "these firings are for another program, and make no runs", "", problems)
    if scheduler.queue_name and scheduler.queue_name.consumer is QueueOwner.INTERNAL:
        because = "an orchestration with nothing to run leaves its firings to another program"
        warn_of_ignored(scheduler.queue_name, ["consumer"], because, "add an action or a <flow>", problems)
    if Step.ACTION in compiled.steps and not compiled.waiting_step:
        because = "the firings are for another program, and a Request starts the action"
        warn_of_ignored(compiled.settings, ["flow"], because, 'write consumer="internal"', problems)


def _check_schedule(when: When, problems: Problems) -> None:
    if when.jitter and when.jitter < timedelta(seconds=1):
        warn_of_ignored(when, ["jitter"], "firings are sent at whole seconds", "write PT1S or more", problems)
    if when.business_day:
        warn_of_ignored(when, ["duration_in_days"], "<business_day> picks the day by itself", "", problems)


def _check_retry(retry: Retry, compiled: Compiled, problems: Problems) -> None:
    if retry.attempts == 1:
        warn_of_ignored(retry, ("backoff", "max_backoff", "on"), 'attempts="1" allows no retry', "", problems)
        return
    if retry.max_backoff < retry.backoff:
        because = "backoff is longer, and no wait is shorter than that"
        warn_of_ignored(retry, ["max_backoff"], because, "shorten backoff", problems)
    actions = compiled.steps.values()
    is_remote = [each.group.kind is ActionKind.REMOTE for each in actions]
    has_worker, is_tracked = not all(is_remote), any(each.is_tracked for each in actions)
    can_time_out = any(each.can_fail_by_timeout for each in actions)
    reasons = {
        RetryOn.SUBMISSION: not any(is_remote) and "only <rest> and <webservice> make a submission",
        RetryOn.JOB: not (has_worker or is_tracked) and "a call without tracking can fail only as a submission",
        RetryOn.TIMEOUT: not can_time_out and "a timeout leaves this run unknown, and no policy retries such a run",
    }
    for kind in retry.on:
        if reason := reasons.get(kind):
            problems.warn(retry.at, no_effect(f'on="{kind}"', reason, 'write on="failed"'))


def check_ignored_in_root(revision: Revision, problems: Problems) -> None:
    """Checks all but the `<Orchestration>` elements, each of which is checked when it is compiled."""
    root = revision.root
    for server in revision.endpoints.values():
        check_endpoint(server, problems)
    for schedule in root.schedules:
        _check_schedule(schedule, problems)
    for calendar in (each for each in root.calendars if "holidays" not in each.written):
        warn_of_ignored(calendar, ["complete_through"], "this calendar has no <holidays>", "", problems)


def check_uses(revision: Revision, problems: Problems) -> None:
    everyone = revision.orchestrations.values()
    if declared := [each for each in revision.endpoints.values() if each.is_declared]:
        actions = [action for each in everyone for action in each.steps.values()]
        check_use_of_endpoints(declared, actions, problems)
    products = dict.fromkeys(sorted(each.settings.for_each for each in everyone if each.settings.for_each))
    for instance in (each for each in revision.root.instances if each.product not in products):
        because = f'no orchestration has for_each="{instance.product}"'
        fix = problems.hint(instance.product, products) or "; add one, or remove the instance"
        problems.warn(instance.at, f'instance "{instance.name}" has no effect, because {because}{fix}')
