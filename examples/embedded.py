"""Run plugin.py's coroutine in your own event loop.

With a daemon of its own inside:  python embedded.py MASTER STATE_FOLDER
Against a daemon that is running: python embedded.py
"""

import asyncio
import sys

from plugin import main

import offerd


async def run(master: str | None = None, state: str | None = None) -> None:
    async with offerd.embed(master, state=state) if master else offerd.connect() as hosts:
        await main(hosts)


if __name__ == "__main__":
    asyncio.run(run(*sys.argv[1:]))
