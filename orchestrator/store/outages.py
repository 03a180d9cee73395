"""Why a store cannot be used for now. The writer waits these out."""

from sqlalchemy.exc import InterfaceError, OperationalError

from orchestrator.model.problems import Refusal


class Unavailable(Refusal):
    """An outage that the database's driver does not report as one."""

    @property
    def orig(self) -> str:
        return str(self)


class CommitInDoubt(Unavailable):
    """The connection was lost before the answer to a commit came."""

    exit_status = 3


OUTAGES = (OperationalError, InterfaceError, Unavailable)
