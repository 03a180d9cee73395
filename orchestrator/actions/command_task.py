"""A command as its worker process runs it. It shares the worker's process group, and so its end."""

import os
import re
import shlex
import subprocess
from dataclasses import dataclass

from orchestrator.model.outcomes import Outcome
from orchestrator.model.problems import quoted
from orchestrator.model.runs import State
from orchestrator.model.tasks import Link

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

    def perform(self, link: Link) -> Outcome:
        return self._run().but(request=shlex.join(self.arguments))

    def _run(self) -> Outcome:
        hidden = (
            *self.hidden,
            "PGPASSWORD",
            *(name for name in _OWN_ADDRESSES if _HAS_PASSWORD.search(os.environ.get(name, ""))),
        )
        environment = {name: value for name, value in os.environ.items() if name not in hidden} | self.environment
        try:
            status = subprocess.call(self.arguments, cwd=self.directory, env=environment)
        except OSError as error:
            cause = f"{quoted(str(error.filename or self.arguments[0]))}: {str(error.strerror).lower()}"
            has_spaces = " " in self.arguments[0] and isinstance(error, FileNotFoundError)
            return Outcome(State.FAILED, f"cannot run it: {cause}{'; give each word its own <arg>' * has_spaces}")
        if status < 0:
            return Outcome(State.UNKNOWN, f"the command was ended by signal {-status}", status, is_cut_off=True)
        state = State.SUCCEEDED if status in self.succeeds_on else State.FAILED
        return Outcome(state, f"the command exited with status {status}", status, outputs={"ExitStatus": status})
