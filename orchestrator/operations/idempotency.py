"""Does a thing once for each key, however often it is asked for."""

from collections.abc import Callable

from sqlalchemy import insert, select

from orchestrator.model.fields import to_json
from orchestrator.model.problems import Refusal
from orchestrator.runs.idempotency import digest_of
from orchestrator.store.database import Store
from orchestrator.store.tables import answers


def once(store: Store, user: str, key: str, request: bytes, work: Callable[[Store], bytes]) -> bytes:
    """The answer is committed together with the work, so no crash and no second node can come between them."""
    name, asked = digest_of(to_json([user, key])).hex(), digest_of(request)
    with store.as_one() as joined, joined.write() as tx:
        if earlier := tx.first(select(answers).filter_by(id=name)):
            if earlier.request != asked:
                raise Refusal("this Idempotency-Key was used for another request; nothing was done")
            return bytes(earlier.body)
        body = work(joined)
        tx.change(insert(answers), id=name, request=asked, at=tx.now, body=body)
        return body
