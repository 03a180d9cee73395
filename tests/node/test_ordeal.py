"""Every kind of fault, under load. `make faults` runs the long form."""

import os
from contextlib import ExitStack
from itertools import product

import pytest

from tests.support import postgres, rabbit
from tests.support.distance import Distance
from tests.support.installed import needs
from tests.support.ordeal import Ordeal
from tests.support.site import Site
from tests.support.workflow_ordeal.ordeal import WorkflowOrdeal

IS_LONG = os.environ.get("FAULTS") == "long"
ALL = list(product(["sqlite", "postgresql"], ["embedded", "rabbitmq"], [1, 3]))
ALL += [("distant", "embedded", 1), ("distant", "rabbitmq", 3)]
SOME = [
    ("sqlite", "embedded", 1),
    ("sqlite", "rabbitmq", 3),
    ("postgresql", "embedded", 1),
    ("distant", "rabbitmq", 3),
]


@pytest.fixture
def stage(folder, server, tmp_path, store, transport, nodes):
    """What an ordeal is made from. Its database and its broker are its own, since it kills them.

    The store `distant` is PostgreSQL, 1 ms away.
    """
    with ExitStack() as stack:
        database = broker = url = None
        if store != "sqlite":
            needs(postgres.programs(), postgres.INSTALL)
            database = stack.enter_context(postgres.Postgres())
            url = database.new_database()
        if store == "distant":
            url = stack.enter_context(Distance(database.port)).to(url)
        if transport == "rabbitmq":
            needs(rabbit.programs(), rabbit.INSTALL)
            broker = stack.enter_context(rabbit.Rabbit(tmp_path))
        site = Site(folder, server.url, broker, url)
        stack.callback(site.close)
        yield site, server, database, nodes, f"{os.environ.get('SEED', 1)} {store} {transport} {nodes}"


@pytest.mark.timeout(1800 if IS_LONG else 400)
@pytest.mark.parametrize(("store", "transport", "nodes"), ALL if IS_LONG else SOME)
@pytest.mark.faults
def test_nothing_is_lost_or_doubled(stage, store, transport, nodes):
    ordeal = Ordeal(*stage)
    result = ordeal.run(12_500, 34) if IS_LONG else ordeal.run(1500, len(ordeal.kinds))
    assert len(ordeal.faults) == len(ordeal.kinds)
    print(f"\n{store}, {transport}, {nodes} nodes: {result}")


@pytest.mark.timeout(1800 if IS_LONG else 400)
@pytest.mark.parametrize(("store", "transport", "nodes"), ALL if IS_LONG else [SOME[0], SOME[-1]])
@pytest.mark.faults
def test_workflows_do_each_thing_once_and_in_order(stage, store, transport, nodes):
    ordeal = WorkflowOrdeal(*stage, is_long=IS_LONG)
    result = ordeal.run(2000, 20) if IS_LONG else ordeal.run(160, len(ordeal.kinds))
    assert len(ordeal.faults) == len(ordeal.kinds)
    print(f"\nWorkflows, {store}, {transport}, {nodes} nodes: {result}")
