import pytest

from tests.ha.support import Member, store_url, until
from tests.store.conftest import zookeeper  # noqa: F401


@pytest.fixture
def pair(zookeeper, start_node, tmp_path):  # noqa: F811
    """Start a leader and a standby."""

    def start(master, *flags, **options):
        store = store_url(zookeeper)
        leader = start_node(Member(tmp_path, master, store, *flags, **options))
        until(leader.ready)
        standby = start_node(Member(tmp_path, master, store, *flags, **options))
        until(lambda: standby.follows(leader))
        leader.store = store
        return leader, standby

    return start
