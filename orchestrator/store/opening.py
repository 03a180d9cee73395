"""Creates a store, or brings an existing one up to this release's format."""

import time
from datetime import timedelta

from sqlalchemy import Connection, bindparam, inspect, select, text

from orchestrator.model.clock import Clock
from orchestrator.model.problems import Refusal
from orchestrator.store.backends import Backend
from orchestrator.store.migrations import VERSIONS, migrate
from orchestrator.store.tables import nodes

_RECENTLY, _BETWEEN_BEATS_SECONDS = timedelta(seconds=10), 3
_BEATS = select(nodes.c.id, nodes.c.beats).where(nodes.c.state == "alive", nodes.c.heartbeat_at > bindparam("since"))


class NoStore(Refusal):
    pass


class InUse(Refusal):
    pass


def bring_up_to_date(backend: Backend, clock: Clock, *, create: bool) -> bool:
    """Returns whether it has created the store."""
    version = None
    if backend.prepare(create=create):
        with backend.engine.connect() as connection:
            version = _version(connection)
    if version == VERSIONS[-1]:
        return False
    if version is None and not create:
        ways_out = "name your daemon's with --db or, if there is no daemon yet, `orchestrator serve` creates one"
        raise NoStore(f"there is no store at {backend.name}; {ways_out}")
    if version is not None and version not in VERSIONS:
        raise Refusal(f"the store {backend.name} was written by a newer release (format {version}); upgrade this one")
    if version is not None:
        _check_no_node_runs(backend, clock, version)
    with backend.engine.connect() as connection:
        backend.begin_migration(connection)
        is_new = _version(connection) is None
        migrate(connection)
        connection.commit()
    return is_new


def is_whole(connection: Connection) -> bool:
    """A dump that is being restored brings the indexes last, after all the rows."""
    return inspect(connection).has_index("runs", "runs_by_state") and _version(connection) == VERSIONS[-1]


def _check_no_node_runs(backend: Backend, clock: Clock, version: str) -> None:
    """A node of the old release would go on writing by its own rules. One that was killed has stopped beating."""

    def beats() -> set[tuple[str, int]]:
        with backend.engine.connect() as connection:
            rows = connection.execute(_BEATS, {"since": clock.now() - _RECENTLY}).all()
            return {(row.id, row.beats) for row in rows} if _version(connection) == version else set()

    if before := beats():
        time.sleep(_BETWEEN_BEATS_SECONDS)
        if alive := beats() - before:
            raise InUse(
                f"node {min(alive)[0]} of an older release is using the store {backend.name}; "
                "stop every node before this release migrates it"
            )


def _version(connection: Connection) -> str | None:
    if not inspect(connection).has_table("alembic_version"):
        return None
    return connection.execute(text("SELECT version_num FROM alembic_version")).scalar()
