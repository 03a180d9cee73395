"""Every kind of fault, under load. `make faults` runs the long form."""

import os
from contextlib import ExitStack
from itertools import product

import pytest

from tests.support import postgres, rabbit
from tests.support.installed import needs
from tests.support.ordeal import Ordeal
from tests.support.site import Site

IS_LONG = os.environ.get("FAULTS") == "long"
ALL = list(product(["sqlite", "postgresql"], ["embedded", "rabbitmq"], [1, 3]))
SOME = [
    ("sqlite", "embedded", 1),
    ("sqlite", "rabbitmq", 3),
    ("postgresql", "embedded", 1),
    ("postgresql", "rabbitmq", 3),
]


@pytest.mark.timeout(1800 if IS_LONG else 400)
@pytest.mark.parametrize(("store", "transport", "nodes"), ALL if IS_LONG else SOME)
@pytest.mark.faults
def test_nothing_is_lost_or_doubled(folder, server, tmp_path, store, transport, nodes, record_property):
    with ExitStack() as stack:
        database = broker = None
        if store == "postgresql":
            needs(postgres.programs(), postgres.INSTALL)
            database = stack.enter_context(postgres.Postgres())
        if transport == "rabbitmq":
            needs(rabbit.programs(), rabbit.INSTALL)
            broker = stack.enter_context(rabbit.Rabbit(tmp_path))
        site = Site(folder, server.url, broker, database and database.new_database())
        stack.callback(site.close)
        ordeal = Ordeal(site, server, database, nodes, seed=f"{os.environ.get('SEED', 1)} {store} {transport} {nodes}")
        result = ordeal.run(12_500, 34) if IS_LONG else ordeal.run(1500, len(ordeal.kinds))
    assert len(ordeal.faults) == len(ordeal.kinds)
    print(f"\n{store}, {transport}, {nodes} nodes: {result}")
