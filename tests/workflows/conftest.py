import pytest

from tests.support.workflows import Driver


@pytest.fixture
def driver(desk):
    return Driver(desk)
