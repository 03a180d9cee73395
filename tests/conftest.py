import logging
import os
import re

import pytest
import structlog
from hypothesis import settings
from structlog.testing import LogCapture

from tests.support import mariadb, postgres
from tests.support import rabbit as rabbitmq
from tests.support.desk import Desk
from tests.support.installed import needs
from tests.support.job_server import JobServer
from tests.support.site import REQUESTS, SHARED, Site
from tests.support.warehouse import Warehouse

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")
logging.getLogger("pika").setLevel(logging.CRITICAL + 1)

_LOG = LogCapture()


@pytest.fixture(autouse=True)
def log(monkeypatch, request):
    """What in-process daemons log. An internal error fails the test, unless it expects one."""
    for name in [name for name in os.environ if name.startswith("ORCHESTRATOR_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("ORCHESTRATOR_HTTP", "off")
    _LOG.entries.clear()
    structlog.configure(processors=[structlog.processors.format_exc_info, _LOG], cache_logger_on_first_use=False)
    yield _LOG.entries
    if not request.node.get_closest_marker("internal_errors"):
        assert [entry for entry in _LOG.entries if "exception" in entry] == []


@pytest.fixture(scope="session")
def shared_rabbit(tmp_path_factory):
    needs(rabbitmq.programs(), rabbitmq.INSTALL)
    with rabbitmq.Rabbit(tmp_path_factory.mktemp("rabbit")) as broker:
        yield broker


@pytest.fixture
def server():
    with JobServer() as job_server:
        yield job_server


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "dépôt à 100% [prod]").mkdir()
    return path


@pytest.fixture(scope="session")
def shared_postgres():
    needs(postgres.programs(), postgres.INSTALL)
    with postgres.Postgres() as database:
        yield database


def _store(request, setup):
    if "postgresql" not in setup:
        return None
    server = request.getfixturevalue("shared_postgres")
    return server.new_database() if request.node.get_closest_marker("empty_database") else server.new_store()


def _site(request, folder, server, setup):
    rabbit = request.getfixturevalue("shared_rabbit") if "rabbitmq" in setup else None
    site = Site(folder, server.url, rabbit, _store(request, setup))
    yield site
    site.close()
    if rabbit:
        texts = "".join(path.read_text(errors="replace") for path in folder.rglob("*.xml"))
        rabbit.delete(REQUESTS, "orchestrator.timers", "OLD.IN", "NEW.IN", *re.findall(r"[A-Z.]+\.IN\b", texts))


@pytest.fixture(params=["embedded", "rabbitmq+postgresql"])
def site(request, folder, server):
    """Each test that takes this runs over both transports and on both stores."""
    yield from _site(request, folder, server, request.param)


def pytest_generate_tests(metafunc):
    if "local" in metafunc.fixturenames and metafunc.definition.get_closest_marker("both_stores"):
        metafunc.parametrize("local", ["sqlite", "postgresql"], indirect=True)


@pytest.fixture
def local(request, folder, server):
    """For what no transport takes part in."""
    yield from _site(request, folder, server, getattr(request, "param", "sqlite"))


@pytest.fixture
def brokered(request, folder, server):
    yield from _site(request, folder, server, "rabbitmq")


@pytest.fixture
def clustered(request, folder, server):
    yield from _site(request, folder, server, "rabbitmq+postgresql")


@pytest.fixture(params=["sqlite", "postgresql"])
def desk(request, folder):
    desk = Desk(folder, _store(request, request.param))
    yield desk
    desk.close()


@pytest.fixture(scope="session")
def shared_mariadb():
    needs(mariadb.program(), mariadb.INSTALL)
    with mariadb.MariaDb() as database:
        yield database


@pytest.fixture(params=["sqlite", "postgresql", "mariadb"])
def warehouse(request, local):
    server = {"postgresql": "shared_postgres", "mariadb": "shared_mariadb"}.get(request.param)
    return Warehouse(local, server and request.getfixturevalue(server).new_database())


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the public test files are not beside this checkout")
    return SHARED
