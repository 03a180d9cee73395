"""Accounts. The store has only hashes of their passwords."""

import re
import unicodedata
from dataclasses import dataclass
from datetime import datetime

from argon2 import PasswordHasher
from argon2.exceptions import VerificationError
from sqlalchemy import delete, insert, select, update

from orchestrator.accounts.roles import AccountRole
from orchestrator.accounts.tables import accounts, tokens
from orchestrator.model.problems import NotFound, Refusal, quoted
from orchestrator.store.audit import Actor, record
from orchestrator.store.database import Store
from orchestrator.store.transaction import Row, Transaction

LONGEST_PASSWORD = 1024
SESSION = "console session"
"""The label of the tokens that browsers hold. Changing the password revokes these tokens."""
_NAME = re.compile(r"\w[\w.@+-]{0,99}")
# Argon2id at the least cost that OWASP advises. The library's default would add 64 MB to the daemon for each login.
_HASHER = PasswordHasher(time_cost=2, memory_cost=19 * 1024, parallelism=1)


@dataclass(frozen=True)
class Account:
    name: str
    role: AccountRole
    created_at: datetime


def list_accounts(store: Store) -> list[Account]:
    with store.read() as tx:
        return [_account(row) for row in tx.rows(select(accounts).order_by(accounts.c.name))]


def add_account(store: Store, actor: Actor, name: str, role: AccountRole, password: str) -> Account:
    if not _NAME.fullmatch(name):
        raise Refusal(f"{quoted(name)} is no name for an account; use up to 100 letters, digits and _ . @ + -")
    password_hash = hash_of(password)
    with store.write() as tx:
        if account_named(tx, name):
            raise Refusal(f"the account {quoted(name)} already exists; `orchestrator user set` changes it")
        tx.change(insert(accounts), name=name, role=role, password_hash=password_hash, created_at=tx.now)
        record(tx, actor, f"add {role}", f"account {name}")
        return Account(name, role, tx.now)


def change_account(store: Store, actor: Actor, name: str, role: AccountRole | None, password: str | None) -> Account:
    password_hash = None if password is None else hash_of(password)
    with store.write() as tx:
        this = update(accounts).filter_by(name=existing_account(tx, name).name)
        if role:
            tx.change(this, role=role)
            record(tx, actor, f"make {role}", f"account {name}")
        if password_hash:
            tx.change(this, password_hash=password_hash)
            tx.change(delete(tokens).filter_by(account=name, label=SESSION))
            record(tx, actor, "set password", f"account {name}")
        return _account(existing_account(tx, name))


def remove_account(store: Store, actor: Actor, name: str) -> Account:
    with store.write() as tx:
        removed = _account(existing_account(tx, name))
        tx.change(delete(tokens).filter_by(account=name))
        tx.change(delete(accounts).filter_by(name=name))
        record(tx, actor, "remove", f"account {name}")
        return removed


def account_named(tx: Transaction, name: str) -> "Row | None":
    return tx.first(select(accounts).filter_by(name=name)) if _NAME.fullmatch(name) else None


def existing_account(tx: Transaction, name: str) -> Row:
    if (row := account_named(tx, name)) is None:
        raise NotFound(f"there is no account {quoted(name)}; `orchestrator user list` shows them")
    return row


def hash_of(password: str) -> str:
    if not password.strip() or len(password) > LONGEST_PASSWORD or not password.isprintable():
        raise Refusal(f"a password is one line of up to {LONGEST_PASSWORD:,} printable characters, and not empty")
    return _HASHER.hash(unicodedata.normalize("NFC", password))


def is_password(password: str, password_hash: str) -> bool:
    try:
        return _HASHER.verify(password_hash, unicodedata.normalize("NFC", password))
    except VerificationError:
        return False


def _account(row: Row) -> Account:
    return Account(row.name, AccountRole(row.role), row.created_at)
