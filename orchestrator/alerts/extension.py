"""Adds `<Alert>` to the configuration."""

from orchestrator.alerts.checks import check_alerts, check_ignored_in_alert
from orchestrator.alerts.settings import ALERTS
from orchestrator.compiler.extensions import CompilerExtension
from orchestrator.compiler.loops import Dependencies
from orchestrator.compiler.revision import Revision
from orchestrator.config.ignored import warn_of_ignored
from orchestrator.model.problems import Problems


class _Alerts(CompilerExtension):
    root_slot = ALERTS

    def check(self, revision: Revision, dependencies: Dependencies, problems: Problems) -> None:
        check_alerts(revision, problems)
        if ALERTS.name not in revision.root.written:
            because = "it is for the links in alerts, and there is no alert"
            warn_of_ignored(revision.root, ["console_url"], because, "add an <Alert>", problems)

    def check_ignored(self, revision: Revision, problems: Problems) -> None:
        for alert in (each for each in ALERTS.of(revision.root) if each.about):
            check_ignored_in_alert(alert, revision, problems)


EXTENSION = _Alerts()
