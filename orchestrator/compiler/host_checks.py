"""What `check` can tell about this host: the programs of commands, and plugins and presets that cannot be used."""

from orchestrator.actions.presets.finding import unusable_presets
from orchestrator.compiler.revision import Revision
from orchestrator.compiler.settings import action_plugins
from orchestrator.config.sources import Sources
from orchestrator.model.problems import Problem


def check_host(revision: Revision | None) -> list[Problem]:
    """All are warnings, since the nodes may have what this host lacks."""
    if revision is None:
        return []
    actions = [action for each in revision.orchestrations.values() for action in each.steps.values()]
    unusable = [each.failure for each in action_plugins().values() if each.failure]
    unusable += unusable_presets(Sources(revision.snapshot.root))
    found = {Problem(revision.root.at, text, is_error=False) for text in unusable}
    return sorted(found.union(*(action.check_host() for action in actions)))
