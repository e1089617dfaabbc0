from contextlib import AsyncExitStack

import pytest

from tests.dashboard.support import CHROMIUM, open_cluster, open_page


@pytest.fixture
async def page():
    if not CHROMIUM:
        pytest.skip("there is no `chromium` on PATH")
    async with open_page() as page:
        yield page


@pytest.fixture
async def start_cluster(tmp_path):
    async with AsyncExitStack() as stack:
        yield lambda *args, **sections: stack.enter_async_context(open_cluster(tmp_path, *args, **sections))
