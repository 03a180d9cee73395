"""A command as its worker process runs it."""

import os
import re
import shlex
import subprocess
from dataclasses import dataclass

from orchestrator.actions.command.programs import Program
from orchestrator.model.problems import quoted
from orchestrator.model.tasks import Exit, Link

_OWN_ADDRESSES = "ORCHESTRATOR_DB", "ORCHESTRATOR_BROKER"
_HAS_PASSWORD = re.compile(r"://[^:/@]*:.+@|password=")


@dataclass(frozen=True)
class CommandTask:
    arguments: tuple[str, ...]
    directory: str
    environment: dict[str, str]
    hidden: tuple[str, ...]
    """Variables that hold the daemon's secrets."""
    succeeds_on: tuple[int, ...]
    uses_logging = False

    def perform(self, link: Link) -> Exit:
        shown = shlex.join(self.arguments)
        hidden = (
            *self.hidden,
            "PGPASSWORD",
            *(name for name in _OWN_ADDRESSES if _HAS_PASSWORD.search(os.environ.get(name, ""))),
        )
        environment = {name: value for name, value in os.environ.items() if name not in hidden} | self.environment
        program = Program(self.arguments[0], self.directory, os.get_exec_path(environment))
        if fault := program.fault():
            return Exit(shown, fault=fault)
        try:
            # In a group of its own, a script's `kill 0` spares the worker.
            line = [*program.launcher(), *self.arguments[1:]]
            process = subprocess.Popen(line, cwd=self.directory, env=environment, process_group=0)
        except OSError as error:
            return Exit(shown, fault=program.obstacle() or self._explain(error))
        if link.is_stopping:
            process.terminate()  # It may have started too late for the supervisor's TERM.
        status = process.wait()
        return Exit(shown, status, status in self.succeeds_on)

    def _explain(self, error: OSError) -> str:
        name = self.arguments[0]
        cause = f"{quoted(str(error.filename or name))}: {str(error.strerror).lower()}"
        if not isinstance(error, FileNotFoundError) or error.filename != name:
            return cause
        if os.path.exists(os.path.join(self.directory, name)):
            loader = "the file is there, so the loader that it names is not; use a build for this system"
            return f"{cause}; {loader if '/' in name else f'it is not on the PATH, so write ./{name}'}"
        return f"{cause}; give each word its own <arg>" if " " in name else cause
