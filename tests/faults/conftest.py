import asyncio
from contextlib import AsyncExitStack

import pytest

from tests.daemon.conftest import Proxy, embed  # noqa: F401


class HoldingProxy(Proxy):
    """Keeps the next call of the type `hold_call` from the master, with all that follows it, until `release` is set."""

    def __init__(self, port):
        super().__init__(port)
        self.hold_call = None
        self.holding, self.release = asyncio.Event(), asyncio.Event()

    async def relay(self, reader, writer):
        read = reader.read

        async def read_and_hold(size):
            chunk = await read(size)
            if self.hold_call and f'"{self.hold_call}"'.encode() in chunk:
                self.hold_call = None
                self.holding.set()
                await self.release.wait()
            return chunk

        reader.read = read_and_hold
        await super().relay(reader, writer)


@pytest.fixture
async def start_proxy():
    async def start(master):
        proxy = HoldingProxy(master.port)
        server = await asyncio.start_server(proxy.relay, "127.0.0.1", 0)
        proxy.address = f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
        stack.callback(lambda: [server.close(), *(relay.cancel() for relay in proxy.relays)])
        return proxy

    async with AsyncExitStack() as stack:
        yield start
