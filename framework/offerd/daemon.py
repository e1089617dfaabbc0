"""Runs the daemon: in a process of its own, beside a simulated master, or inside a user's event loop."""

import asyncio
import logging
import signal
from collections.abc import AsyncIterator
from contextlib import AsyncExitStack, asynccontextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

from pydantic import SecretStr

from offerd.api.server import listening, make_app
from offerd.config import Config, load_config
from offerd.console.server import console
from offerd.core import Core, Tasks
from offerd.hosts.metrics import measure
from offerd.hosts.operation import DEFAULT_OWNER
from offerd.hosts.plugins import load_plugin, run_plugin
from offerd.hosts.service import Hosts
from offerd.jobs.metrics import measure as measure_jobs
from offerd.mesos.transport import HttpTransport
from offerd.model.errors import OfferdError
from offerd.store.folder import StateFolder
from offerd.store.sqlite import SqliteStore

log = logging.getLogger(__name__)
FIRST_ATTEMPT_SECONDS = 10


@asynccontextmanager
async def running(config: Config, *, api: bool = True, dev_agents: int | None = None) -> AsyncIterator[Core]:
    """Given `dev_agents`, the master is a simulated one with that many."""
    plugins = {name: load_plugin(name) for name in config.plugins.run}
    folder = StateFolder(config.store.state)
    if config.jobs.secrets is None:
        config = config.model_copy(update={"jobs": config.jobs.model_copy(update={"secrets": folder.path / "secrets"})})
    async with AsyncExitStack() as stack:
        stack.enter_context(folder.claimed("serve" if dev_agents is None else "dev"))
        if dev_agents is not None:
            config = await _simulate(stack, config, folder, dev_agents)
        store = await SqliteStore.open(folder.database)
        stack.push_async_callback(store.close)
        transport = HttpTransport(config.mesos)
        stack.push_async_callback(transport.close)
        core = await stack.enter_async_context(Core.open(config, store, transport))
        if api:  # before subscribing, so that a port in use leaves no trace on the master
            await _serve_api(stack, core, folder)
        await stack.enter_async_context(core.subscribed())
        tasks = await stack.enter_async_context(Tasks(core.failed, vital=False))
        for name, plugin in plugins.items():
            tasks.start(f"plugin {name}", run_plugin(name, plugin, core.hosts))
        yield core


async def serve(config: Config, dev_agents: int | None = None) -> None:
    """Run until SIGTERM, SIGINT or a teardown."""
    loop, stop = asyncio.get_running_loop(), asyncio.Event()
    if task := asyncio.current_task():
        task.set_name("offerd")
    for number in (signal.SIGTERM, signal.SIGINT):
        loop.add_signal_handler(number, stop.set)
    async with running(config, dev_agents=dev_agents) as core:
        await _first({"a signal": stop, "a teardown": core.hosts.backend.torn_down, "a failure": core.failed})
        if core.failed.is_set():
            raise OfferdError("a part of the daemon has failed; its tasks keep running, and a restart finds them")
        log.info("stopping")


@asynccontextmanager
async def embed(
    master: str | None = None,
    *,
    state: Path | str | None = None,
    config: Path | str | None = None,
    listen: str | None = None,
    owner: str = DEFAULT_OWNER,
    **sections: dict[str, Any],
) -> AsyncIterator[Hosts]:
    """Run the daemon in the caller's event loop. Leaving declines the offers, and leaves the tasks running.

    Other settings go by section, as in `offers={"hold": "never"}`. The HTTP API is served only given `listen`.
    """
    for section, key, value in (("mesos", "master", master), ("store", "state", state), ("api", "listen", listen)):
        sections[section] = {key: value} | sections.get(section, {})
    async with running(load_config(config, sections), api=sections["api"]["listen"] is not None) as core:
        with suppress(TimeoutError):
            async with asyncio.timeout(FIRST_ATTEMPT_SECONDS):
                await _first({"a subscription": core.actor.subscribed, "a refusal": core.actor.unsubscribed})
        yield core.hosts.as_owner(owner)


async def _simulate(stack: AsyncExitStack, config: Config, folder: StateFolder, agents: int) -> Config:
    from offerd.sim import simulated_master  # only `dev` pays for importing it

    sim = await stack.enter_async_context(simulated_master(folder.path / "sim", agents, cwd=Path.cwd()))
    login = {"principal": sim.principal, "secret": SecretStr(sim.secret), "secret_file": None}
    mesos = config.mesos.model_copy(update={"master": sim.url, "authenticate_to_agents": True} | login)
    return config.model_copy(update={"mesos": mesos})


async def _serve_api(stack: AsyncExitStack, core: Core, folder: StateFolder) -> None:
    settings = core.config.api
    token = settings.token.get_secret_value() if settings.token else folder.token()
    measures = [partial(core.actor.ask, measure, core.hosts.backend), partial(measure_jobs, core.scheduler)]
    app = make_app(core.hosts, [core.jobs], token, measures)
    await stack.enter_async_context(console(app, core.hosts, core.config.console))
    url = await stack.enter_async_context(listening(app, settings.listen))
    folder.announce(url)
    stack.callback(folder.announce, None)
    log.info("listening on %s, with state in %s", url, folder.path)


async def _first(events: dict[str, asyncio.Event]) -> None:
    waits = [asyncio.create_task(event.wait(), name=f"waiting for {name}") for name, event in events.items()]
    try:
        await asyncio.wait(waits, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for wait in waits:
            wait.cancel()
