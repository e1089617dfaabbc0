"""The users of one run. Each is a coroutine that asks for something, and holds the daemon to what it answered."""

import asyncio
from collections import Counter
from contextlib import suppress

from offerd.model.errors import Conflict, NotFound, OfferdError

QUOTAS = ("/a", "/b")
RESERVATION = {"cpus": 6, "mem": 8192, "disk": 8192}


class Users:
    def __init__(self, run, rng, seconds):
        self._run, self._story, self._rng, self._seconds = run, run.story, rng, seconds
        self._has_quotas = rng.random() < 0.4
        self.volumes = []
        """Those that services may have made."""

    async def work(self):
        """Returns when all that was asked for has ended."""
        kinds = {self._batch: 3, self._gang: 2, self._killed: 1, self._service: 2, self._drain: 1, self._hog: 1}
        for path in QUOTAS if self._has_quotas else ():
            await self._run.request("set_quota", path, reservation=RESERVATION)
        async with asyncio.TaskGroup() as group:
            for user, most in kinds.items():
                for number in range(self._rng.randint(0, most)):
                    name = f"{user.__name__[1:]}{number}"
                    group.create_task(self._begin(user, name), name=f"user {name}")

    async def _begin(self, user, name):
        await self._pause(0.7)
        await user(name)

    async def _pause(self, share=0.3):
        await asyncio.sleep(self._rng.uniform(0, share * self._seconds))

    async def _submit(self, name, **spec):
        spec = ({"quota": self._rng.choice(QUOTAS)} if self._has_quotas else {}) | spec
        # While every known host is out of service an update is turned back, and its user sends it again.
        while "no host in service" in ((await self._run.request("submit", name, **spec)).update_failure or ""):
            await asyncio.sleep(2)
        self._story.require(name in self._run.witness.records.get("jobs", ()), "a job was accepted unstored", name)
        return spec

    async def _submit_batch(self, name, seconds, failures=0, **spec):
        spec = {"instances": self._rng.randint(1, 4), "resources": {"cpus": self._rng.choice((0.5, 1, 3))}} | spec
        return await self._submit(name, command=f"work {seconds} {failures} {name}", **spec)

    async def _ended(self, name):
        try:
            while (job := await self._run.request("get_job", name, 3_600_000, quiet=True)).ended_at is None:
                pass
        except NotFound:
            return self._story.require(False, "an accepted job was lost", name)
        return job.state

    async def _judge(self, name, spec, may_be_killed=False):
        """The job's outcome must follow from what its tasks really did."""
        state, agents = await self._ended(name), self._run.agents
        endings = [
            Counter(map(agents.endings.get, agents.by_instance.get((name, instance), ())))
            for instance in range(spec["instances"])
        ]
        failures = [count["TASK_FAILED"] for count in endings]
        is_true = {
            "succeeded": all(count["TASK_FINISHED"] for count in endings),
            "failed": (sum if spec.get("gang") else max)(failures) > spec.get("retries", 0),
            "killed": may_be_killed,
        }
        self._story.require(is_true.get(state), "a job has the wrong outcome", name, f"{state} after {endings}")

    async def _batch(self, name, **more):
        rng = self._rng
        more |= {"retries": rng.randint(0, 2), "priority": rng.randint(0, 2)}
        await self._judge(name, await self._submit_batch(name, rng.choice((0.1, 3, 10)), rng.choice((0, 0, 1)), **more))

    async def _gang(self, name):
        await self._batch(name, gang=True, instances=self._rng.randint(2, 3), resources={"cpus": 2}, ports=["peer"])

    async def _killed(self, name):
        spec = await self._submit_batch(name, self._rng.choice((5, "forever")), resources={"cpus": 1})
        await self._pause()
        await self._run.request("kill_job", name)
        await self._judge(name, spec, may_be_killed=True)

    async def _hog(self, name):
        """One quota takes the whole cluster, and must give some back to the other."""
        if self._has_quotas:
            hog = await self._submit_batch(name, "forever", quota="/a", instances=8, resources={"cpus": 2})
            await self._pause()
            await self._judge("due", await self._submit_batch("due", 1, quota="/b", instances=2, resources={"cpus": 2}))
            await self._run.request("kill_job", name)
            await self._judge(name, hog, may_be_killed=True)

    async def _service(self, name):
        rng = self._rng
        spec = {"kind": "service", "resources": {"cpus": 0.5}, "update": {"min_healthy": 1}, "ports": ["http"]}
        if rng.random() < 0.5:
            spec["volume"] = {"path": "data", "size": 100}
            self.volumes += [f"{name}.{instance}" for instance in range(3)]
        for version in range(rng.randint(1, 3)):
            command = f"work forever 0 {name}-v{version}"
            spec = await self._submit(name, **spec | {"instances": rng.randint(1, 3), "command": command})
            await self._pause()
        await self._run.healed.wait()
        while self._running(name) != [command] * spec["instances"]:
            await asyncio.sleep(2)
        await self._run.request("kill_job", name)
        self._story.require(await self._ended(name) == "killed", "a job has the wrong outcome", name)

    def _running(self, name):
        return [task.info["command"]["value"] for task in self._run.agents.running if task.id.startswith(f"{name}.")]

    async def _drain(self, _):
        hostname = self._rng.choice(self._run.master.cluster.machines).spec.hostname
        with suppress(NotFound):  # its agent is away
            await self._run.request("drain_host", hostname, self._rng.choice((None, 0, 5)))
        await self._pause()
        while True:
            with suppress(NotFound):
                return await self._run.request("undrain_host", hostname)
            await asyncio.sleep(2)


class Plugin:
    """Starts from the top in each life of the daemon, and relies on keys and labels to do nothing twice."""

    def __init__(self, rng):
        self._keys = {f"key{number}": rng.choice((0.1, 4, 15)) for number in range(rng.randint(0, 3))}
        self._reserving_on, self._gathering_on = (rng.choice((None, None, "agent-0", "agent-1")) for _ in range(2))

    async def __call__(self, hosts):
        async with asyncio.TaskGroup() as group:
            for key, seconds in self._keys.items():
                group.create_task(self._run(hosts, key, seconds))
            if self._reserving_on:
                group.create_task(self._reserve(hosts, self._reserving_on))
            if self._gathering_on:
                group.create_task(_insist(self._gather, hosts, self._gathering_on))

    async def _run(self, hosts, key, seconds, **wanted):
        async def once():
            if not (found := await hosts.tasks(key=key)) or _is_due_again(found[0].record):
                async with hosts.acquire(cpus=0.5, mem=32, **wanted) as lease:
                    found = [await lease.launch(f"work {seconds} 0 {key}", key=key)]
            if _is_due_again(await found[0].wait()):
                raise Conflict("it never started")

        await _insist(once)

    async def _reserve(self, hosts, hostname):
        labels = {"for": "plugin"}
        await _insist(hosts.reserve_resources, hostname, {"cpus": 0.5, "mem": 32}, labels)
        await self._run(hosts, "reserved", 2, reservation=labels)
        await _insist(hosts.unreserve_resources, hostname, (), labels)

    async def _gather(self, hosts, hostname):
        """Have a host set aside until it has room, and then leave it unused."""
        await hosts.reserve_hosts({"hosts": [{"hostname": hostname}], "task": {"id": "t", "resource": {"cpuLimit": 2}}})
        completed = (await hosts.get_completed_reservations(5000)).completed_reservations
        with suppress(NotFound):
            await hosts.cancel_host_reservation("t")
        completed += (await hosts.get_completed_reservations(0)).completed_reservations
        await hosts.release_host_offers([one.host_offer for one in completed if one.host_offer])


def _is_due_again(record):
    return record.never_started and record.killed_by is None


async def _insist(step, *args):
    while True:
        with suppress(OfferdError):
            return await step(*args)
        await asyncio.sleep(2)
