"""Idempotency keys, which say that a firing, a message or a call to the API has been seen before."""

import time
from collections.abc import Callable, Collection, Sequence
from hashlib import blake2b
from typing import NamedTuple

from sqlalchemy import delete, insert, select, update

from orchestrator.model.fields import to_json
from orchestrator.model.messages import Firing, Message
from orchestrator.model.problems import Refusal
from orchestrator.runs.tables import keys
from orchestrator.schedule.local_time import seconds_of
from orchestrator.store.database import Store
from orchestrator.store.queries import among
from orchestrator.store.transaction import Row, Transaction

_FIND = select(keys).where(among(keys.c.key))
_FORGET = delete(keys).where(among(keys.c.key))
_LONGEST_IDS = 1000
_LONGEST_WAIT_SECONDS = 60
INSERT_KEY = insert(keys)


# Each key starts with its orchestration's name and a space, so that a rename finds them all in one range.
def firing_prefix(identifier: str) -> str:
    return f"{identifier} firing "


def firing_key(firing: Firing) -> str:
    return f"{firing_prefix(firing.identifier)}{seconds_of(firing.due_at)}"


def message_key(message: Message, identifier: str, kind: str = "request") -> str:
    ids = to_json([message.queue, message.message_id or [message.place_in_stream]])
    # PostgreSQL indexes no long text, and takes no NUL.
    name = identifier.replace("\0", "\\0")
    return f"{name} {kind} {ids.decode() if len(ids) <= _LONGEST_IDS else digest_of(ids).hex()}"


def digest_of(body: bytes) -> bytes:
    return blake2b(body, digest_size=16).digest()


def find_keys(tx: Transaction, wanted: Collection[str]) -> dict[str, Row]:
    return {row.key: row for row in tx.rows_among(_FIND, wanted)}


def forget_keys(tx: Transaction, unwanted: Collection[str]) -> None:
    tx.change_among(_FORGET, unwanted)


class Seen(NamedTuple):
    run_id: int | None
    has_same_body: bool
    answer: bytes | None


class KeyLedger:
    """Recognises repeats among a group of requests: of what the store has seen, and of each other."""

    def __init__(self, tx: Transaction, wanted: Collection[str]) -> None:
        self._tx = tx
        self._known = {key: (row.run_id, row.digest, row.answer) for key, row in find_keys(tx, wanted).items()}
        self._new: list[dict[str, object]] = []

    def find(self, key: str, digest: bytes | None) -> Seen | None:
        """A key that was restored after lost commits has no digest, and then any body counts as the same."""
        known = self._known.get(key)
        return known and Seen(known[0], known[1] in (digest, None), known[2])

    def remember(self, key: str, digest: bytes | None, run_id: int | None = None, answer: bytes | None = None) -> None:
        self._known[key] = run_id, digest, answer
        answered_at = None if answer is None else self._tx.now
        self._new.append({"key": key, "run_id": run_id, "digest": digest, "answer": answer, "answered_at": answered_at})

    def save(self) -> None:
        self._tx.change_each(INSERT_KEY, self._new)


class CallKey(NamedTuple):
    """The key of a call to the API or the console, with the digest of its request."""

    name: str
    digest: bytes

    @classmethod
    def of(cls, user: str, key: str, request: bytes) -> "CallKey":
        return cls(f" answer {digest_of(to_json([user, key])).hex()}", digest_of(request))


class KeyReused(Refusal):
    def __init__(self) -> None:
        super().__init__("this Idempotency-Key was used for another request; nothing was done")


def once(store: Store, key: CallKey, work: Callable[[Store], bytes]) -> bytes:
    """Does the work once for each key, and commits its answer with it. A repeat gets the same answer."""
    with store.write() as tx:
        if isinstance(answer := once_each(tx, [key], lambda _: [work(store.joined_to(tx))])[0], Refusal):
            raise answer
        return answer


def once_each(
    tx: Transaction, calls: Sequence[CallKey | None], work: Callable[[Sequence[int]], Sequence[bytes | Refusal]]
) -> list[bytes | Refusal]:
    """`work` gets the positions of the calls that are no repeats. A call that it refuses leaves its key unused."""
    ledger = KeyLedger(tx, [key.name for key in calls if key])
    answers: dict[int, bytes | Refusal] = {}
    while len(answers) < len(calls):
        # Of several calls with one key, the later ones wait for the answer to the first.
        new: dict[str | int, int] = {}
        for position, key in (each for each in enumerate(calls) if each[0] not in answers):
            if key and (seen := ledger.find(*key)):
                answers[position] = bytes(seen.answer or b"") if seen.has_same_body else KeyReused()
            else:
                new.setdefault(key.name if key else position, position)
        for position, answer in zip(new.values(), work(list(new.values())) if new else (), strict=True):
            answers[position] = answer
            if (key := calls[position]) and isinstance(answer, bytes):
                ledger.remember(*key, answer=answer)
    ledger.save()
    return [answers[position] for position in range(len(calls))]


def once_in_steps(store: Store, key: CallKey, work: Callable[[], bytes]) -> bytes:
    """Like `once`, for work that commits by itself. A repeat that comes meanwhile waits for the first answer."""
    deadline = time.monotonic() + _LONGEST_WAIT_SECONDS
    while not (answer := _claim(store, key)):
        if answer is None:
            return _answer(store, key, work)
        if time.monotonic() > deadline:
            raise StillAtWork("this was sent before, and is still being done or was cut off; see the audit log")
        time.sleep(0.1)
    return answer


class StillAtWork(Refusal):
    """A repeat of a call whose first answer is not known. That call may have changed something."""


def _claim(store: Store, key: CallKey) -> bytes | None:
    """Returns None if the key was free, and otherwise its answer, which is empty while the work goes on."""
    with store.write() as tx:
        ledger = KeyLedger(tx, [key.name])
        if not (seen := ledger.find(*key)):
            ledger.remember(*key, answer=b"")
            ledger.save()
            return None
    if not seen.has_same_body:
        raise KeyReused
    return bytes(seen.answer or b"")


def _answer(store: Store, key: CallKey, work: Callable[[], bytes]) -> bytes:
    try:
        answer = work()
    except Refusal:
        with store.write() as tx:
            forget_keys(tx, [key.name])
        raise
    with store.write() as tx:
        tx.change(update(keys).where(keys.c.key == key.name), answer=answer)
    return answer
