import asyncio

import pytest

from tests.support.daemon import Daemon
from tests.support.polling import eventually

PLUGIN = r"""
import asyncio

async def main(hosts):
    for key, command in (("good", "true"), ("bad", "exit 3")):
        async with hosts.acquire(cpus=0.1) as lease:
            task = await lease.launch(command, key=key)
        await task.wait()
    async with hosts.acquire(cpus=0.1) as lease:
        await lease.launch("true", key="odd", name="odd\x1b[31m\x9b\nname")
    await hosts.hold_host("agent-2", ["waiter"])
    spare = [asyncio.create_task(asyncio.Event().wait(), name=name) for name in ("spare", "loud\x1b[2J")]
    async with hosts.acquire(cpus=0.1):
        print("all set")
        await asyncio.Event().wait()
"""


@pytest.fixture(scope="module")
def daemon(tmp_path_factory):
    """`offerd dev` with three tasks, a lease and a hold."""
    folder = tmp_path_factory.mktemp("console")
    (folder / "busy.py").write_text(PLUGIN)
    with Daemon(folder, "--plugin", "busy:main") as daemon:
        asyncio.run(eventually(lambda: "all set" in daemon.log))
        yield daemon
