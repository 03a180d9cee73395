"""What an error of a database or a storage means for the run."""

import re
from collections.abc import Callable

from orchestrator.model.outcomes import Outcome
from orchestrator.model.problems import Refusal, quoted
from orchestrator.model.runs import State

_AWAY_SECONDS, _REFUSED_SECONDS = 5.0, 300.0
_ABOUT_CREDENTIALS = re.compile(r"(?i)password|authenticat|denied|login|access ?key|signature|forbidden")


class Unreachable(Exception):
    """The database or the storage cannot be reached. Nothing has begun, so the run stays queued."""


class InDoubt(Exception):
    """The work may or may not have been committed."""


class LostConnection(Exception):
    """The database connection is lost, so no other file can be loaded either."""


class BadLine(Exception):
    def __init__(self, line: int, text: str, column: str | None = None) -> None:
        super().__init__(f"line {line}{f', column {quoted(column)}' if column else ''}: {text}")


def said_by(error: BaseException) -> str:
    """The driver's own words, without the statement and its values."""
    cause = getattr(error, "orig", None) or error
    if isinstance(cause, OSError) and cause.strerror:
        return f"{cause.filename}: {cause.strerror.lower()}" if cause.filename else cause.strerror.lower()
    if type(cause).__module__.startswith("pymysql") and len(cause.args) == 2:
        cause = f"{cause.args[1]} (error {cause.args[0]})"
    return " ".join(str(cause).split()) or type(cause).__name__


def outcome_of(work: Callable[[], Outcome]) -> Outcome:
    try:
        return work()
    except Unreachable as error:
        wait = _REFUSED_SECONDS if _ABOUT_CREDENTIALS.search(str(error)) else _AWAY_SECONDS
        return Outcome(State.QUEUED, str(error), retry_after=wait, again_in=_AWAY_SECONDS)
    except InDoubt as error:
        return Outcome(State.UNKNOWN, str(error))
    except Refusal as refusal:
        return Outcome(State.FAILED, str(refusal))
