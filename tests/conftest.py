import compileall
import gc
import logging
import os
import re
import sys
from contextlib import closing

import pytest
import structlog
from hypothesis import settings
from structlog.testing import LogCapture

from tests.support import mariadb, postgres
from tests.support import rabbit as rabbitmq
from tests.support.desk import Desk
from tests.support.installed import needs
from tests.support.job_server import JobServer
from tests.support.sharing import SharedServers, borrow
from tests.support.site import REPOSITORY, REQUESTS, SHARED, Site
from tests.support.stores import PostgresStores
from tests.support.warehouse import Warehouse

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=150, database=None)
settings.load_profile("seeded")
logging.getLogger("pika").setLevel(logging.CRITICAL + 1)

_LOG = LogCapture()
_SERVERS = pytest.StashKey()


def pytest_configure(config):
    gc.set_threshold(20_000)  # As in a daemon.
    # No test calls a public server, and reading the system's authorities takes 20 ms of each connection to MariaDB.
    os.environ["SSL_CERT_FILE"] = os.devnull
    # Even where the environment forbids bytecode, or each worker and each child process would compile it all again.
    sys.dont_write_bytecode = False
    if not hasattr(config, "workerinput"):
        compileall.compile_dir(REPOSITORY / "orchestrator", quiet=2, rx=re.compile("bundled/flows"))
        workers = [f"gw{number}" for number in range(config.getoption("numprocesses") or 0)]
        config.stash[_SERVERS] = servers = SharedServers(workers or ["master"])
        config.add_cleanup(servers.close)


def pytest_configure_node(node):
    node.workerinput["servers"] = node.config.stash[_SERVERS].address


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(config, items):
    """A worker's share is a slice of the list. Each test with a longer timeout begins one, so that none starts late."""
    workers = getattr(config, "workerinput", {}).get("workercount", 1)
    longest = [item for item in items if item.get_closest_marker("timeout")]
    total, items[:] = len(items), [item for item in items if item not in longest]
    for number, item in enumerate(longest):
        items.insert(number * total // max(workers, len(longest)), item)


def pytest_collection_finish():
    gc.freeze()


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


def _borrow(config, kind):
    is_worker = hasattr(config, "workerinput")
    return borrow(config.workerinput["servers"] if is_worker else config.stash[_SERVERS].address, kind)


@pytest.fixture(scope="session")
def shared_rabbit(pytestconfig, worker_id):
    needs(rabbitmq.programs(), rabbitmq.INSTALL)
    return _borrow(pytestconfig, "rabbitmq").within(worker_id)


@pytest.fixture
def server():
    with JobServer() as job_server:
        yield job_server


@pytest.fixture
def folder(tmp_path):
    (path := tmp_path / "dépôt à 100% [prod]").mkdir()
    yield path
    # Compiling follows each link near a configuration, and pytest would leave one here for every test.
    for link in tmp_path.parent.glob("*current"):
        link.unlink()


@pytest.fixture(scope="session")
def shared_postgres(pytestconfig):
    needs(postgres.programs(), postgres.INSTALL)
    return _borrow(pytestconfig, "postgresql")


@pytest.fixture(scope="session")
def postgres_stores(shared_postgres):
    with closing(PostgresStores(shared_postgres)) as stores:
        yield stores


def _store(request, setup):
    if "postgresql" not in setup:
        return None
    if request.node.get_closest_marker("empty_database"):
        return request.getfixturevalue("shared_postgres").new_database()
    return request.getfixturevalue("postgres_stores").take()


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
def shared_mariadb(pytestconfig):
    needs(mariadb.program(), mariadb.INSTALL)
    return _borrow(pytestconfig, "mariadb")


@pytest.fixture(params=["sqlite", "postgresql", "mariadb"])
def warehouse(request, local):
    server = {"postgresql": "shared_postgres", "mariadb": "shared_mariadb"}.get(request.param)
    with closing(Warehouse(local, server and request.getfixturevalue(server).new_database())) as warehouse:
        yield warehouse


@pytest.fixture(scope="session")
def shared():
    if not SHARED.is_dir():
        pytest.skip("the public test files are not beside this checkout")
    return SHARED
