"""Checks that each `<Alert>` could be delivered."""

from orchestrator.compiler.revision import Revision
from orchestrator.compiler.timers import check_fields
from orchestrator.model.alarms import ALERT_FIELDS, Alarm
from orchestrator.model.problems import Problems, hint

_ABOUT_NOTHING_NAMED = (Alarm.REJECTED, Alarm.CONFIG_ERROR, Alarm.NODE_DEAD)


def check_alerts(revision: Revision, problems: Problems) -> None:
    everyone, seen = revision.orchestrations, set()
    is_asked = any(alert.about for alert in revision.root.alerts)
    known = (
        {*everyone, *revision.endpoints, *(tag for each in everyone.values() for tag in each.tags)} if is_asked else ()
    )
    for alert in revision.root.alerts:
        if alert.name in seen:
            problems.error(alert.at, "this alert is already declared; remove one")
        seen.add(alert.name)
        compiled = everyone.get(alert.starts)
        if compiled is None:
            problems.error(
                alert.at, f'starts names "{alert.starts}", which is no orchestration{hint(alert.starts, everyone)}'
            )
        elif compiled.cycle or compiled.slicing:
            harm = "whose runs would get no fields, and would alert again if they failed"
            problems.error(alert.at, f'starts names "{alert.starts}", a cycle or a sliced load, {harm}')
        elif not compiled.settings.has_work:
            problems.error(alert.at, f'starts names "{alert.starts}", which has neither a flow nor an action')
        elif compiled.steps:
            check_fields(compiled.main_action, "an alert", ALERT_FIELDS, "", problems)
        if compiled and not compiled.settings.enabled:
            problems.warn(alert.at, f'"{alert.starts}" is disabled, so these alerts will wait')
        for name in (each for each in alert.about if each not in known):
            problems.error(
                alert.at, f'for names "{name}", which is no orchestration, tag or endpoint{hint(name, known)}'
            )
        for event in (each for each in alert.on if alert.about and each in _ABOUT_NOTHING_NAMED):
            problems.warn(alert.at, f'"{event}" is about nothing that for can name; give it an <Alert> without for')
        if alert.on == (Alarm.OVERDUE,) and not revision.deadlines:
            problems.warn(alert.at, "no orchestration has a <deadline>, so none can be overdue")
