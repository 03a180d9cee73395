"""Tokens, which stand for an account until they are revoked. The store has only their digests."""

import hashlib
import hmac
import re
import secrets
from dataclasses import dataclass
from datetime import datetime, timedelta

from sqlalchemy import bindparam, delete, insert, select

from orchestrator.accounts.accounts import existing_account
from orchestrator.accounts.roles import AccountRole, Identity
from orchestrator.accounts.tables import accounts, tokens
from orchestrator.model.problems import NotFound, quoted
from orchestrator.store.audit import Actor, record
from orchestrator.store.database import Store

_WITH_ITS_ROLE = select(tokens, accounts.c.role).where(
    accounts.c.name == tokens.c.account, tokens.c.id == bindparam("token")
)
_TOKEN = re.compile(r"orc_([0-9a-f]{12})_[\w-]{43}", re.ASCII)
SIGN_IN_LINK = "sign-in link"
"""The label of a token that may be used in a sign-in link, such as the demo's."""
_SHOWN = select(tokens.c.id, tokens.c.account, tokens.c.label, tokens.c.created_at, tokens.c.expires_at)


@dataclass(frozen=True)
class Token:
    id: str
    account: str
    label: str
    created_at: datetime
    expires_at: datetime | None


@dataclass(frozen=True)
class NewToken(Token):
    token: str
    """The secret value, which is shown only once."""


def issue_token(store: Store, actor: Actor, account: str, label: str, lifetime: timedelta | None) -> NewToken:
    token_id = secrets.token_hex(6)
    token = f"orc_{token_id}_{secrets.token_urlsafe(32)}"
    with store.write() as tx:
        shown = Token(
            token_id, existing_account(tx, account).name, label, tx.now, tx.now + lifetime if lifetime else None
        )
        tx.change(delete(tokens).where(tokens.c.expires_at < tx.now - timedelta(days=7)))
        tx.change(insert(tokens), **vars(shown), digest=_digest(token))
        record(tx, actor, "issue", f"token {token_id} of {account}")
        return NewToken(**vars(shown), token=token)


def list_tokens(store: Store, account: str | None = None) -> list[Token]:
    with store.read() as tx:
        rows = tx.rows(_SHOWN.order_by(tokens.c.created_at))
    return [Token(*row) for row in rows if account in (None, row.account)]


def revoke_token(store: Store, actor: Actor, token_id: str, owner: str | None = None) -> Token:
    """Revokes a token. If `owner` is given, the token must belong to that account."""
    with store.write() as tx:
        row = tx.first(_SHOWN.filter_by(id=token_id))
        if row is None or owner not in (None, row.account):
            raise NotFound(f"there is no token with the id {quoted(token_id[:12])}")
        tx.change(delete(tokens).filter_by(id=token_id))
        record(tx, actor, "revoke", f"token {token_id} of {row.account}")
        return Token(*row)


def bearer_of(store: Store, token: str, label: str | None = None) -> Identity | None:
    if not (match := _TOKEN.fullmatch(token)):
        return None
    with store.read() as tx:
        row = tx.first(_WITH_ITS_ROLE, token=match[1])
    is_good = row and hmac.compare_digest(row.digest, _digest(token)) and tx.now <= (row.expires_at or tx.now)
    return Identity(row.account, AccountRole(row.role)) if row and is_good and label in (None, row.label) else None


def id_of(token: str) -> str:
    return token.split("_")[1]


def _digest(token: str) -> bytes:
    return hashlib.sha256(token.encode()).digest()
