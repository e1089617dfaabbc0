import pytest

from tests.support.mesos import ZooKeeper


@pytest.fixture(scope="session")
def zookeeper(needs_mesos, tmp_path_factory):
    with ZooKeeper(tmp_path_factory.mktemp("zookeeper")) as server:
        yield server
