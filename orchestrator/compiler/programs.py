"""What `check` can tell of the commands' programs, as they are on this host."""

from orchestrator.actions.command import check_program
from orchestrator.compiler.revision import Revision
from orchestrator.model.problems import Problem


def check_programs(revision: Revision | None) -> list[Problem]:
    commands = [each.settings.command for each in revision.orchestrations.values()] if revision else []
    return sorted({problem for command in commands if command and (problem := check_program(command))})
