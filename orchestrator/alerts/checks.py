"""Checks that each `<Alert>` could be delivered."""

from orchestrator.alerts.settings import ALERTS, Alert
from orchestrator.compiler.revision import Compiled, Revision
from orchestrator.compiler.timers import check_fields, check_required
from orchestrator.config.ignored import no_effect
from orchestrator.model.alarms import ALERT_FIELDS, Alarm
from orchestrator.model.problems import Problems

_ABOUT_NOTHING_NAMED = (Alarm.REJECTED, Alarm.CONFIG_ERROR, Alarm.NODE_DEAD)


def check_alerts(revision: Revision, problems: Problems) -> None:
    everyone, seen = revision.orchestrations, set()
    is_asked = any(alert.about for alert in ALERTS.of(revision.root))
    known = (
        {*everyone, *revision.endpoints, *(tag for each in everyone.values() for tag in each.tags)} if is_asked else ()
    )
    for alert in ALERTS.of(revision.root):
        if alert.name in seen:
            problems.error(alert.at, "this alert is already declared; remove one")
        seen.add(alert.name)
        compiled = everyone.get(alert.starts)
        if compiled is None:
            fix = problems.hint(alert.starts, everyone)
            problems.error(alert.at, f'starts names "{alert.starts}", which is no orchestration{fix}')
        elif compiled.waiting_step:
            harm = "whose runs would get no fields, and would alert again if they failed"
            problems.error(alert.at, f'starts names "{alert.starts}", a cycle or a sliced load, {harm}')
        elif not compiled.settings.has_work:
            problems.error(alert.at, f'starts names "{alert.starts}", which has neither a flow nor an action')
        elif compiled.steps:
            check_fields(compiled.fields_of_request, "an alert", ALERT_FIELDS, "", problems)
            check_required(compiled, "an alert", ALERT_FIELDS, alert.at, problems)
        if compiled and not compiled.settings.enabled:
            problems.warn(alert.at, f'"{alert.starts}" is disabled, so these alerts will wait')
        for name in (each for each in alert.about if each not in known):
            fix = problems.hint(name, known)
            problems.error(alert.at, f'for names "{name}", which is no orchestration, tag or endpoint{fix}')
        for event in (each for each in alert.on if alert.about and each in _ABOUT_NOTHING_NAMED):
            problems.warn(alert.at, f'"{event}" is about nothing that for can name; give it an <Alert> without for')
        if alert.on == (Alarm.OVERDUE,) and not revision.deadlines:
            problems.warn(alert.at, "no orchestration has a <deadline>, so none can be overdue")


def check_ignored_in_alert(alert: Alert, revision: Revision, problems: Problems) -> None:
    def is_named(compiled: Compiled) -> bool:
        groups = (action.group.name for action in compiled.steps.values())
        return not {compiled.identifier, *compiled.tags, *groups}.isdisjoint(alert.about)

    named = {name for name, each in revision.orchestrations.items() if is_named(each)}
    if named == {alert.starts} and {Alarm.ENDPOINT_DOWN, Alarm.UNHEALTHY}.isdisjoint(alert.on):
        because = f'it is only for "{alert.starts}", which it starts and so never reports on'
        problems.warn(alert.at, no_effect("this alert", because, "name other orchestrations in for"))
    elif Alarm.OVERDUE in alert.on and revision.deadlines and named.isdisjoint(revision.deadlines):
        because = "none of the orchestrations that this alert is for has a <deadline>"
        problems.warn(alert.at, no_effect('on="overdue"', because, "add a <deadline>"))
