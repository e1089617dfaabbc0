"""Every test here runs on real Mesos twice: on the service in this process, and through the async client."""

from collections import Counter
from contextlib import AsyncExitStack

import pytest

import offerd
from tests.support.mesos import RealMesos
from tests.support.polling import eventually


class Site:
    """A daemon, and the master's own view to check it against."""

    def __init__(self, mesos, state, remote, sections):
        self.mesos, self._state, self._remote, self._sections = mesos, state, remote, sections

    async def start(self):
        self._stack = AsyncExitStack()
        listen = "127.0.0.1:0" if self._remote else None
        daemon = offerd.embed(self.mesos.address, state=self._state, listen=listen, **self._sections)
        self.hosts = await self._stack.enter_async_context(daemon)
        if self._remote:
            self.hosts = await self._stack.enter_async_context(offerd.connect(state=self._state))
        self.framework_id = (await self.until("status", lambda status: status.ready)).framework_id
        return self.hosts

    async def restart(self):
        await self._stack.aclose()
        return await self.start()

    async def close(self):
        async with self._stack:
            if (await self.hosts.status()).framework_id:
                await self.hosts.teardown(self.framework_id)

    async def until(self, operation, holds, *args):
        """Repeat a read, with the agent list fresh each time, until its reply `holds`."""

        async def attempt():
            await self.hosts.sync_with_mesos()
            reply = await getattr(self.hosts, operation)(*args)
            return [reply] if holds(reply) else None

        return (await eventually(attempt))[0]

    async def all_offered(self):
        count = len(self.agents())
        await self.until("status", lambda status: status.offers >= count)

    def agents(self):
        listed = self.mesos.operator("GET_AGENTS").get("agents", [])
        return {agent["agent_info"]["hostname"]: agent for agent in listed}

    def agent_id(self, hostname="agent-0"):
        return self.agents()[hostname]["agent_info"]["id"]

    def sums(self, field, hostname=None, keep=lambda resource: "revocable" not in resource):
        sums = Counter()
        for name, agent in self.agents().items():
            for resource in agent.get(field, []) if hostname in (None, name) else ():
                if "scalar" in resource and keep(resource):
                    sums[resource["name"]] += resource["scalar"]["value"]
        return sums

    def reserved(self):
        return self.sums("total_resources", keep=lambda resource: resource.get("reservations"))

    def volumes(self):
        resources = [resource for agent in self.agents().values() for resource in agent["total_resources"]]
        return [resource["disk"]["persistence"]["id"] for resource in resources if "disk" in resource]

    def task(self, task_id):
        known = self.mesos.operator("GET_TASKS")
        tasks = known.get("tasks", []) + known.get("completed_tasks", [])
        return next((task for task in reversed(tasks) if task["task_id"]["value"] == task_id), {})

    async def master_sees(self, task_id, state):
        await eventually(lambda: self.task(task_id).get("state") == state)


@pytest.fixture(params=["in process", "client"])
async def open_site(request, tmp_path):
    """Ask for it after the fixture that starts Mesos, so that the daemon is the first to go."""
    async with AsyncExitStack() as stack:

        async def open_site(mesos, **sections):
            site = Site(mesos, tmp_path / "state", request.param == "client", sections)
            await site.start()
            stack.push_async_callback(site.close)
            await site.all_offered()
            return site

        yield open_site


@pytest.fixture(scope="package")
def shared_mesos(needs_mesos):
    """For tests that leave nothing behind but what a teardown removes."""
    with RealMesos(2, "--attributes=rack:r{i};pool:p{i}") as mesos:
        yield mesos


@pytest.fixture
async def site(shared_mesos, open_site):
    return await open_site(shared_mesos)


@pytest.fixture
def own_mesos(start_mesos):
    return start_mesos(2)


@pytest.fixture
async def own_site(own_mesos, open_site):
    return await open_site(own_mesos)


@pytest.fixture
def hosts(site):
    return site.hosts
