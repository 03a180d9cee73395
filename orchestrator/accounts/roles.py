"""Who may do what over HTTP."""

from dataclasses import dataclass
from enum import StrEnum

LONGEST_COMMENT = 2000


class AccountRole(StrEnum):
    """Each may do all that the one before it may."""

    VIEWER = "viewer"
    OPERATOR = "operator"
    ADMIN = "admin"


@dataclass(frozen=True)
class Identity:
    name: str
    role: AccountRole

    def may(self, needed: AccountRole) -> bool:
        ranks = list(AccountRole)
        return ranks.index(self.role) >= ranks.index(needed)
