import asyncio
import sqlite3
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from sqlalchemy import create_engine, insert, select, text

from orchestrator.model.clock import Clock
from orchestrator.model.problems import Refusal
from orchestrator.rules.catalog import Catalog
from orchestrator.store.database import Store
from orchestrator.store.tables import metadata, retired_queues
from orchestrator.store.writer import Writer
from tests.support.site import orchestration, parameter, rest


def test_a_migrated_store_equals_the_declared_tables(local):
    local.store.close()
    migrated, fresh = create_engine(f"sqlite:///{local.db.replace('%', '%25')}"), create_engine("sqlite://")
    metadata.create_all(fresh)
    indexes = text("SELECT name, sql FROM sqlite_master WHERE type = 'index' AND sql IS NOT NULL ORDER BY name")
    with migrated.connect() as one, fresh.connect() as other:
        assert compare_metadata(MigrationContext.configure(one), metadata) == []
        assert one.execute(indexes).all() == other.execute(indexes).all()
    migrated.dispose()
    fresh.dispose()


def test_commits_are_durable(local):
    with local.store.read() as tx:
        assert (tx.scalar(text("PRAGMA journal_mode")), tx.scalar(text("PRAGMA synchronous"))) == ("wal", 2)


def test_a_store_of_a_newer_release_is_refused(local):
    local.store.close()
    with closing(sqlite3.connect(local.db)) as connection, connection:
        connection.execute("UPDATE alembic_version SET version_num = '9999'")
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
        assert Catalog().live(tx).find("JOB").settings.rest.parameters[0].items[0].value == "EU"


def test_writes_that_gather_share_a_commit_and_a_bad_one_fails_alone(local):
    commits = []

    def add(name):
        return lambda tx: tx.change(insert(retired_queues), name=name)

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
