import asyncio
from contextlib import closing

import pytest
from sqlalchemy import insert, inspect, select, text
from sqlalchemy.exc import OperationalError

from orchestrator.compiler.catalog import Catalog
from orchestrator.messaging.tables import retired_queues
from orchestrator.model.clock import Clock
from orchestrator.model.problems import Refusal
from orchestrator.store.audit import Actor, record
from orchestrator.store.backends import backend_for
from orchestrator.store.backends.postgres_session import PostgresSession
from orchestrator.store.backends.sqlite_session import SqliteSession
from orchestrator.store.database import Store
from orchestrator.store.tables import all_tables
from orchestrator.store.writer import Writer
from tests.support.site import orchestration, parameter, rest
from tests.support.waiting import until


def _shape(engine):
    inspector = inspect(engine)
    with engine.connect() as connection:
        on_sqlite = "SELECT sql FROM sqlite_master WHERE type = 'index' AND sql IS NOT NULL"
        on_postgres = "SELECT indexdef FROM pg_indexes WHERE schemaname = 'public' AND tablename <> 'alembic_version'"
        indexes = sorted(connection.scalars(text(on_sqlite if engine.name == "sqlite" else on_postgres)))
    columns = {name: [str(each) for each in inspector.get_columns(name)] for name in all_tables().tables}
    return indexes, columns


@pytest.mark.both_stores
@pytest.mark.empty_database
def test_a_migrated_store_equals_a_fresh_one(local, request, tmp_path):
    is_postgres = "://" in local.db
    empty = request.getfixturevalue("shared_postgres").new_database() if is_postgres else str(tmp_path / "fresh.db")
    fresh = backend_for(empty).engine
    all_tables().create_all(fresh)
    assert _shape(local.store.backend.engine) == _shape(fresh)
    fresh.dispose()


@pytest.mark.both_stores
@pytest.mark.empty_database
def test_nodes_that_start_together_migrate_once(local):
    local.write(orchestration("JOB", rest()))
    daemons = [local.popen("serve") for _ in range(3)]
    until(lambda: local.log.count("node.ready") == 3 or any(each.poll() for each in daemons), seconds=60)
    assert (local.log.count("Created the store"), local.log.count("node.ready"), local.status()["revision"]) == (
        1,
        3,
        1,
    )
    assert "not-shown" not in local.log


def test_commits_are_durable(local):
    with local.store.read() as tx:
        assert (tx.scalar(text("PRAGMA journal_mode")), tx.scalar(text("PRAGMA synchronous"))) == ("wal", 2)


@pytest.mark.both_stores
def test_a_store_of_a_newer_release_is_refused(local):
    with local.store.write() as tx:
        tx.change(text("UPDATE alembic_version SET version_num = '9999'"))
    with pytest.raises(Refusal, match="newer release"):
        Store(local.db, Clock(), create=True)


@pytest.mark.parametrize("command", [["runs"], ["status"], ["start", "JOB"], ["rejected", "list"], ["retry", "1"]])
def test_other_commands_create_no_store(local, command):
    local.write(orchestration("JOB", rest()))
    assert "there is no store" in local.cli(*command, exit_code=1).stderr
    assert not (local.folder / ".orchestrator").exists()


def test_a_file_that_is_no_store_gets_a_clear_error(local):
    local.put(".orchestrator/store.db", "some text " * 50)
    assert "file is not a database" in local.cli("runs", exit_code=1).stderr


def test_a_revision_is_whole_in_the_store(desk, monkeypatch):
    monkeypatch.setenv("REGION", "EU")
    included = desk.put("more.xml", orchestration("JOB", rest(parameter("region", "${R}"))))
    desk.deploy('<Variable name="R" env="REGION"/><Include>m*.xml</Include>')
    included.unlink()
    desk.config.unlink()
    monkeypatch.setenv("REGION", "US")
    with desk.store.read() as tx:
        assert Catalog().live(tx).find("JOB").settings.action.parameters[0].items[0].value == "EU"


def test_writes_that_gather_share_a_commit_and_a_bad_one_fails_alone(local):
    commits = []

    def add(name):
        return lambda tx: tx.count_changed(insert(retired_queues), name=name)

    async def write(*names):
        writer = Writer(local.store, lambda tx: commits.append(tx) if tx.has_changes else None)
        with local.store.write():
            writes = [asyncio.ensure_future(writer.write(add(name))) for name in names]
            await asyncio.sleep(0)
        results = await asyncio.gather(*writes, return_exceptions=True)
        await writer.close()
        return results

    assert asyncio.run(write(*map(str, range(100)))) == [1] * 100
    assert len(commits) <= 2
    assert [isinstance(result, Exception) for result in asyncio.run(write("a", "7", "b"))] == [False, True, False]
    with local.store.read() as tx:
        assert len(tx.rows(select(retired_queues))) == 102


def test_a_commit_whose_answer_is_lost_again_and_again_is_made_once(desk, monkeypatch):
    store, losses = desk.store, [1, 2]
    kind = PostgresSession if store.backend.is_remote else SqliteSession
    commit = kind.commit

    def losing_answers(session, notification):
        commit(session, notification)
        if losses:
            raise OperationalError("COMMIT", None, Exception(f"answer {losses.pop()} is lost"))

    async def audit_once():
        writer = Writer(store, lambda _: None)
        await writer.write(lambda tx: record(tx, Actor("test", "test"), "start", "JOB"))
        await writer.close()

    monkeypatch.setattr(kind, "commit", losing_answers)
    monkeypatch.setattr(store, "generation", lambda: None)
    asyncio.run(audit_once())
    assert (desk.count("true", "audit"), losses) == (1, [])


def test_a_new_store_is_for_its_owner_alone_even_in_an_open_folder(tmp_path):
    with closing(Store(str(tmp_path / "store.db"), Clock(), create=True)):
        assert {path.name: path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {
            f"store.db{suffix}": 0o600 for suffix in ("", "-wal", "-shm")
        }
