"""The daemon's end of the console."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from aiohttp import web

from offerd.console.settings import ConsoleSettings
from offerd.hosts.service import Hosts


@asynccontextmanager
async def console(app: web.Application, hosts: Hosts, settings: ConsoleSettings) -> AsyncIterator[None]:
    yield
