import pytest

from tests.support.pool import Bench


@pytest.fixture
def bench():
    return Bench()
