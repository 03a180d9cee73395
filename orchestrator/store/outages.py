"""Why a store cannot be used for now. The writer waits these out."""

from sqlalchemy.exc import InterfaceError, OperationalError

from orchestrator.model.problems import Refusal

_PAST_A_LIMIT = "54"


class Unavailable(Refusal):
    """An outage that the database's driver does not report as one."""

    @property
    def orig(self) -> str:
        return str(self)


class CommitInDoubt(Unavailable):
    """The store failed during a commit, which it may have made all the same."""

    exit_status = 3


OUTAGES = (OperationalError, InterfaceError, Unavailable)


def is_past_a_limit(error: OperationalError | InterfaceError | Unavailable) -> bool:
    """The driver counts these errors among its outages, but waiting mends none, and none leaves a commit in doubt."""
    return (getattr(error.orig, "sqlstate", None) or "").startswith(_PAST_A_LIMIT)
