"""Authenticates callers, and slows down those who guess passwords or tokens."""

import asyncio
import base64
import hmac
import secrets
from collections import OrderedDict
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, TypeVar
from weakref import WeakValueDictionary

import structlog

from orchestrator.accounts.accounts import LONGEST_PASSWORD, account_named, hash_of, is_password
from orchestrator.accounts.roles import AccountRole, Identity
from orchestrator.accounts.tokens import bearer_of
from orchestrator.store.database import Store
from orchestrator.store.transaction import Row
from orchestrator.web.batching import Batcher
from orchestrator.web.problems import HttpProblem

T = TypeVar("T")
_Lookup = tuple[Callable[[Store, str], Any], str]
FIRST_DELAY, LONGEST_DELAY = 0.1, 3.0
_FORGOTTEN_SECONDS = 900
_FRESH_SECONDS = 0.005
_MOST_WAITING = 8
_MOST_REMEMBERED = 10_000

log = structlog.get_logger()


@dataclass
class _Turns:
    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    waiting: int = 0
    is_slowed: bool = False


class Logins:
    """Checks one login at a time for each name, and a failure delays the next. No account is ever locked."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._threads = ThreadPoolExecutor(2, "logins")
        self._turns: WeakValueDictionary[str, _Turns] = WeakValueDictionary()
        self._failures: OrderedDict[str, tuple[int, float]] = OrderedDict()
        self._key = secrets.token_bytes(32)
        self._verified: dict[str, bytes] = {}
        self._lookups: Batcher[_Lookup, Any] = Batcher(self._look_up)

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def by_header(self, authorization: str, address: str) -> Identity | None:
        scheme, _, value = authorization.strip().partition(" ")
        if scheme.lower() == "bearer":
            return await self.by_token(value.strip(), address)
        try:
            name, colon, password = base64.b64decode(value.strip(), validate=True).decode().partition(":")
        except ValueError:
            return None
        return await self.by_password(name, password, address) if scheme.lower() == "basic" and colon else None

    async def by_token(self, token: str, address: str) -> Identity | None:
        identity: Identity | None = await self._lookups.ask((bearer_of, token))
        if not identity:
            await asyncio.sleep(self._delay_for(f"token from {address}"))
        return identity

    async def by_password(self, name: str, password: str, address: str) -> Identity | None:
        turns = self._turns.setdefault(name := name[:200], _Turns())
        if f"address {address}" in self._failures and turns.is_slowed and turns.waiting >= _MOST_WAITING:
            retry_after = {"Retry-After": str(int(LONGEST_DELAY))}
            raise HttpProblem(429, "too many logins for this name have failed, some from this address", retry_after)
        turns.waiting += 1
        try:
            account = await self._lookups.ask((_account_named, name))
            asked_at = self._store.clock.monotonic()
            async with turns.lock:
                # Failures may have kept it waiting, and the account may have changed meanwhile.
                if self._store.clock.monotonic() - asked_at > _FRESH_SECONDS:
                    account = await self._lookups.ask((_account_named, name))
                identity = await self._check(name, account, password[: LONGEST_PASSWORD + 1])
                if not identity:
                    turns.is_slowed = True
                    log.warning("login.failed", address=address)
                    await asyncio.sleep(max(self._delay_for(f"name {name}"), self._delay_for(f"address {address}")))
                return identity
        finally:
            turns.waiting -= 1

    async def _look_up(self, lookups: Sequence[_Lookup]) -> list[Any]:
        def read() -> list[Any]:
            with self._store.read() as tx:
                found = {(find, text): find(self._store.joined_to(tx), text) for find, text in set(lookups)}
            return [found[each] for each in lookups]

        return await asyncio.to_thread(read)

    async def _in_a_thread(self, work: Callable[[], T]) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, work)

    def _delay_for(self, suspect: str) -> float:
        now = self._store.clock.monotonic()
        count, last = self._failures.pop(suspect, (0, now))
        count = count if now - last < _FORGOTTEN_SECONDS else 0
        self._failures[suspect] = count + 1, now
        if len(self._failures) > _MOST_REMEMBERED:
            self._failures.popitem(last=False)
        return float(min(FIRST_DELAY * 2 ** min(count, 10), LONGEST_DELAY))

    async def _check(self, name: str, account: Row | None, password: str) -> Identity | None:
        # Argon2 is too slow for each request of a script, so a match is remembered while the hash stays the same.
        mark = hmac.digest(self._key, f"{account and account.password_hash}\0{password}".encode(), "sha256")
        # An unknown name is checked against a dummy hash, so that the timing does not reveal which accounts exist.
        is_right = hmac.compare_digest(mark, self._verified.get(name, b"")) or await self._in_a_thread(
            lambda: is_password(password, account.password_hash if account else self._nobodys_hash)
        )
        if not account or not is_right:
            return None
        self._verified[name] = mark
        return Identity(account.name, AccountRole(account.role))

    @cached_property
    def _nobodys_hash(self) -> str:
        return hash_of(secrets.token_hex())


def _account_named(store: Store, name: str) -> Row | None:
    with store.read() as tx:
        return account_named(tx, name)
