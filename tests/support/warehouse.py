"""A user's database, and data actions in a few words."""

import pickle
import uuid
from datetime import UTC, datetime

from sqlalchemy import NullPool, create_engine, inspect, make_url

from orchestrator.model.runs import Job, Step
from orchestrator.revision.compiler import compile_file
from tests.support.site import orchestration

FILES = '<Storage name="files"><url>files</url><bucket_prefix>test_</bucket_prefix></Storage>'
OUT = "file-storage://files/out/"


class Warehouse:
    def __init__(self, site, url=None):
        self.site = site
        self.is_postgres = bool(url)
        address = make_url(url) if url else make_url("sqlite://").set(database=str(site.folder / "warehouse.db"))
        self.engine = create_engine(address, poolclass=NullPool, connect_args={} if url else {"timeout": 30})
        self.folder = site.folder / "files" / "test_out"
        self.url = address._replace(password=None).render_as_string() if url else "sqlite:///warehouse.db"
        site.put("password", address.password or "unused")
        secret = 'secret="password"' if address.password else ""
        self.parts = (
            f'<Secret name="password" file="password"/><Database name="db" {secret}>'
            f"<url>{self.url}</url></Database>{FILES}"
        )

    def do(self, *statements):
        with self.engine.begin() as connection:
            for statement in statements:
                connection.exec_driver_sql(statement)

    def rows(self, query):
        with self.engine.connect() as connection:
            return [tuple(row) for row in connection.exec_driver_sql(query)]

    def tables(self):
        return sorted(inspect(self.engine).get_table_names())

    def put(self, name, content):
        return self.site.put(f"files/test_out/{name}", content)

    def names(self):
        return sorted(str(path.relative_to(self.folder)) for path in self.folder.rglob("*"))

    def perform(self, action, **fields):
        """What a worker does, but in this process."""
        self.site.write(self.parts, orchestration("JOB", action))
        compiled = compile_file(self.site.config).require().find("JOB").steps[Step.ACTION]
        secrets = {"password": (self.site.folder / "password").read_text()}
        job = Job(7, "JOB", datetime(2027, 1, 4, tzinfo=UTC), fields, str(uuid.uuid4()), secrets=secrets)
        return pickle.loads(pickle.dumps(compiled.task(job.but(attempt=1)))).perform(_Link())


class _Link:
    def log(self, line):
        pass

    note = settle = log


def numbers(count):
    """A query that both databases take."""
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
