"""Who may do what over HTTP."""

from dataclasses import dataclass
from enum import StrEnum

LONGEST_COMMENT = 2000


class AccountRole(StrEnum):
    """Each role may do everything that the role before it may do."""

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
