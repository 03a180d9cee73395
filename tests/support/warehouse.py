"""A user's database, and data actions in a few words."""

import pickle
import uuid
from datetime import UTC, datetime

import pytest
from sqlalchemy import NullPool, StaticPool, create_engine, inspect, make_url

from orchestrator.compiler.compiler import compile_file
from orchestrator.model.runs import Job, Step
from tests.support.site import orchestration

FILES = '<Storage name="files"><url>files</url><bucket_prefix>test_</bucket_prefix></Storage>'
OUT = "file-storage://files/out/"


class Warehouse:
    def __init__(self, site, url=None):
        self.site = site
        self.kind = url.partition(":")[0].replace("mysql+pymysql", "mariadb") if url else "sqlite"
        self.is_postgres = self.kind == "postgresql"
        self.zone, self.log = "UTC", []
        address = make_url(url) if url else make_url("sqlite://").set(database=str(site.folder / "warehouse.db"))
        self.engine = create_engine(address, poolclass=NullPool, connect_args={} if url else {"timeout": 30})
        # For `texts` and `load`, which some tests call thousands of times. The others want a new session each time.
        self._kept = create_engine(address, poolclass=StaticPool) if url else self.engine
        self.folder = site.folder / "files" / "test_out"
        self.url = address._replace(password=None).render_as_string() if url else "sqlite:///warehouse.db"
        site.put("password", address.password or "unused")
        secret = 'secret="password"' if address.password else ""
        self.parts = (
            f'<Secret name="password" file="password"/><Database name="db" {secret}>'
            f"<url>{self.url}</url></Database>{FILES}"
        )

    def close(self):
        self._kept.dispose()

    def do(self, *statements, engine=None):
        with (engine or self.engine).begin() as connection:
            for statement in statements:
                connection.exec_driver_sql(statement, execution_options={"no_parameters": True})

    def rows(self, query):
        with self.engine.connect() as connection:
            return [tuple(row) for row in connection.exec_driver_sql(query)]

    def tables(self):
        return sorted(inspect(self.engine).get_table_names())

    def texts(self, table="t", column="v"):
        """As the database itself writes them, with instants in UTC. They are ordered by the column id."""
        shown = {
            "postgresql": f"CASE WHEN {column} IS NOT NULL THEN format('%s', {column}) END",
            "mariadb": f"CAST({column} AS char)",
        }
        with self._kept.connect().execution_options(no_parameters=True) as connection:
            if self.kind != "sqlite":
                connection.exec_driver_sql("SET TIME ZONE 'UTC'" if self.is_postgres else "SET time_zone = '+00:00'")
            found = connection.exec_driver_sql(f"SELECT {shown.get(self.kind, column)} FROM {table} AS x ORDER BY x.id")
            return [each if each is None or isinstance(each, bytes) else str(each) for (each,) in found]

    def put(self, name, content):
        return self.site.put(f"files/test_out/{name}", content)

    def names(self):
        return sorted(str(path.relative_to(self.folder)) for path in self.folder.rglob("*"))

    def perform(self, action, attempt=1, **fields):
        """What a worker does, but in this process."""
        self.site.write(self.parts, orchestration("JOB", action), attributes=f'timezone="{self.zone}"')
        compiled = compile_file(self.site.config).require().find("JOB").steps[Step.ACTION]
        secrets = {"password": (self.site.folder / "password").read_text()}
        job = Job(7, "JOB", datetime(2027, 1, 4, tzinfo=UTC), fields, str(uuid.uuid4()), secrets=secrets)
        self.log.clear()
        return pickle.loads(pickle.dumps(compiled.task(job.but(attempt=attempt)))).perform(_Link(self.log))

    def load(self, content, name="a.csv", table="t", **settings):
        """Into an empty table, with an empty ledger."""
        self.do(f"DELETE FROM {table}", "DROP TABLE IF EXISTS orchestrator_imports", engine=self._kept)
        self.put(name, content)
        return self.perform(import_(name, table, **settings))


class _Link:
    def __init__(self, lines):
        self.log = lines.append

    def note(self, _):
        pass

    settle = note


def only_on(*kinds):
    return pytest.mark.parametrize("warehouse", kinds, indirect=True)


def numbers(count):
    """A query that every database takes."""
    return f"WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i &lt; {count}) SELECT i FROM n"


def _with(tag, settings, more):
    children = "".join(f"<{name}>{value}</{name}>" for name, value in settings.items())
    return f'<{tag} database="db">{children}{more}</{tag}>'


def sql(*statements, more="", attributes=""):
    return (
        f'<sql database="db" '
        f"{attributes}>{''.join(f'<statement>{each}</statement>' for each in statements)}{more}</sql>"
    )


def extract(query, name, more="", at=OUT, **settings):
    return _with("extract", {"query": query, "file": at + name} | settings, more)


def import_(name, table="t", more="", at=OUT, **settings):
    return _with("import", {"file": at + name, "table": table} | settings, more)
