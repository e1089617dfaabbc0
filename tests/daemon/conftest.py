import asyncio
import itertools
from contextlib import AsyncExitStack, suppress

import pytest

import offerd
from tests.support.mesos import RealMesos

RESOURCES = "--resources=cpus:4;mem:4096;disk:1024;ports:[31000-31002,31010-31019]"


@pytest.fixture(scope="session")
def shared_cluster(needs_mesos):
    with RealMesos(2, "--attributes=rack:r{i}", RESOURCES, "--revocable=cpus:2") as cluster:
        yield cluster


@pytest.fixture
def mesos(shared_cluster):
    """Two agents, emptied after each test."""
    yield shared_cluster
    for framework in shared_cluster.operator("GET_FRAMEWORKS").get("frameworks", []):
        shared_cluster.operator("TEARDOWN", teardown={"framework_id": framework["framework_info"]["id"]})


@pytest.fixture
async def embed(tmp_path):
    """Start a daemon in the test's loop, until the test ends."""
    numbers = itertools.count()

    async def start(master, state=None, **sections):
        folder = state or tmp_path / f"state-{next(numbers)}"
        return await stack.enter_async_context(offerd.embed(master, state=folder, **sections))

    async with AsyncExitStack() as stack:
        yield start


@pytest.fixture
async def hosts(mesos, embed):
    return await embed(mesos.address)


class Proxy:
    """Stands before a master. It can lose the next call of a type, or its reply."""

    def __init__(self, port):
        self._port = port
        self.lose_call = self.lose_reply = None
        self.sent = b""
        self.relays = set()

    async def relay(self, reader, writer):
        self.relays.add(asyncio.current_task())
        upstream_reader, upstream = await asyncio.open_connection("127.0.0.1", self._port)
        deaf = False

        async def replies():
            with suppress(ConnectionError):
                while chunk := await upstream_reader.read(65536):
                    if not deaf:
                        writer.write(chunk)
            writer.close()

        replying = asyncio.create_task(replies())
        try:
            with suppress(ConnectionError):
                while chunk := await reader.read(65536):
                    self.sent += chunk
                    if self.lose_call and f'"{self.lose_call}"'.encode() in chunk:
                        self.lose_call = None
                        break
                    if self.lose_reply and f'"{self.lose_reply}"'.encode() in chunk:
                        self.lose_reply, deaf = None, True
                    upstream.write(chunk)
        finally:
            replying.cancel()
            writer.close()
            upstream.close()


@pytest.fixture
async def proxy(mesos):
    proxy = Proxy(mesos.port)
    server = await asyncio.start_server(proxy.relay, "127.0.0.1", 0)
    proxy.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    yield proxy
    server.close()
    for relay in proxy.relays:
        relay.cancel()
