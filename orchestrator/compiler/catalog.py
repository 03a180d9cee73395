"""Revisions in the store, with every file and value that each was made from."""

import hashlib
import zlib
from collections.abc import Iterator
from contextlib import contextmanager

from sqlalchemy import insert, select

from orchestrator.compiler.compiler import compile_snapshot
from orchestrator.compiler.revision import Revision
from orchestrator.config.sources import Snapshot, Source
from orchestrator.model.problems import Refusal
from orchestrator.store.database import Store
from orchestrator.store.queries import among
from orchestrator.store.tables import contents, revision_sources, revisions
from orchestrator.store.transaction import Transaction


class Catalog:
    """Holds the live revision, and compiles it from the store when another process has changed it."""

    def __init__(self, lender: "Catalog | None" = None) -> None:
        """Threads whose transactions may see different revisions need catalogs of their own. One can lend its own."""
        self._lender = lender or self
        self._held: tuple[str | None, Revision | None] = None, None

    def remember(self, revision: Revision) -> None:
        self._held = revision.snapshot.digest, revision

    def has_live(self, tx: Transaction) -> bool:
        return self._held[0] == tx.revision_digest

    def held(self, digest: str | None) -> Revision | None:
        return next((revision for known, revision in (self._held, self._lender._held) if known == digest), None)

    def live(self, tx: Transaction) -> Revision:
        if tx.revision_id is None:
            raise Refusal("no configuration has been loaded into this store yet; start `orchestrator serve`")
        revision = self.held(tx.revision_digest) or compile_snapshot(stored_snapshot(tx, tx.revision_id)).require()
        self._held = tx.revision_digest, revision
        return revision

    def live_if_it_compiles(self, tx: Transaction) -> Revision | None:
        """A newer release may refuse a stored revision. That must not keep a repaired file from replacing it."""
        try:
            return self.live(tx)
        except Refusal:
            return None

    def load(self, store: Store) -> None:
        """Compiling can take seconds, so it is done before a write takes the lock."""
        with store.read() as tx:
            self.live(tx)

    @contextmanager
    def writing(self, store: Store) -> Iterator[tuple[Transaction, Revision]]:
        self.load(store)
        with store.write() as tx:
            yield tx, self.live(tx)


def store_sources(tx: Transaction, number: int, snapshot: Snapshot) -> None:
    bodies, rows = {}, []
    for (source, name), answer in snapshot.answers.items():
        digest = None
        if isinstance(answer, bytes):
            bodies[digest := hashlib.sha256(answer).hexdigest()] = answer
        absence = None if digest else answer
        rows.append({"revision_id": number, "source": source, "name": name, "content": digest, "absence": absence})
    known = {row.digest for row in tx.rows_among(select(contents.c.digest).where(among(contents.c.digest)), bodies)}
    tx.change_each(
        insert(contents),
        [{"digest": digest, "body": zlib.compress(bodies[digest], 1)} for digest in bodies.keys() - known],
    )
    tx.change_each(insert(revision_sources), rows)


def stored_snapshot(tx: Transaction, number: int) -> Snapshot:
    sources = revision_sources.outerjoin(contents, contents.c.digest == revision_sources.c.content)
    query = (
        select(revision_sources, contents.c.body).select_from(sources).where(revision_sources.c.revision_id == number)
    )
    answers = {
        (Source(row.source), row.name): row.absence if row.body is None else zlib.decompress(row.body)
        for row in tx.rows(query)
    }
    return Snapshot(tx.scalar(select(revisions.c.root).where(revisions.c.id == number)), answers)
