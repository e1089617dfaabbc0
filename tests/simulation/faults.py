"""The faults of one run. Each seed turns on some kinds only, so that the rare ones are not drowned by the rest."""

import asyncio
from contextlib import suppress

# The chance at each write, call or update.
CHANCES = {
    "crash before a write": 0.02,
    "crash after a write": 0.02,
    "write landed but reported failed": 0.01,
    "crash before a call": 0.006,
    "crash after a call": 0.006,
    "lost call": 0.015,
    "lost reply": 0.015,
    "rescind racing a launch": 0.2,
    "repeated update": 0.1,
    "late update": 0.1,
}


class Faults:
    def __init__(self, run, rng):
        self._run, self._story, self.rng = run, run.story, rng
        self._chances = {kind: chance * rng.choice((0.3, 1, 2)) for kind, chance in CHANCES.items() if self._is_on()}
        self._slowest_write, self._slowest_call = (rng.choice((0.002, 0.03, 0.4)) for _ in range(2))
        self._full_disks = self._elections = 0

    @property
    def disk_full(self):
        return self._full_disks > 0

    @property
    def master_away(self):
        return self._elections > 0

    def strikes(self, kind, text="", weight=1):
        if struck := kind in self._chances and self.rng.random() < weight * self._chances[kind]:
            self._story.tell(kind, text)
        return struck

    def latency(self):
        return 0.0005 + self._slowest_call * self.rng.random() ** 3

    def write_latency(self):
        return 0.0005 + self._slowest_write * self.rng.random() ** 3

    async def rage(self, seconds):
        """Returns with everything healed."""
        outages = (self._partition, self._fail_over, self._fill_disk, self._replace_agent, self._rescind, self._stop)
        async with asyncio.TaskGroup() as group:
            for outage in outages:
                for _ in range(self.rng.randint(1, 3) if self._is_on() else 0):
                    group.create_task(self._after(self.rng.uniform(0, seconds), outage))
            await asyncio.sleep(seconds)
        self._chances = {}
        self._story.tell("healed")

    def _is_on(self):
        return self.rng.random() < 0.5

    async def _after(self, delay, outage):
        await asyncio.sleep(delay)
        await outage(self._run.master)

    async def _lasting(self, kind, text=""):
        seconds = self.rng.choice((0.5, 5, 25)) * self.rng.uniform(0.5, 1)
        self._story.tell(kind, f"{text} for {seconds:.1f} s".strip())
        await asyncio.sleep(seconds)

    def _hostname(self):
        return self.rng.choice(self._run.master.cluster.machines).spec.hostname

    async def _partition(self, master):
        master.partition(hostname := self._hostname())
        await self._lasting("partition", hostname)
        master.heal(hostname)

    async def _fail_over(self, master):
        master.fail_over()
        self._elections += 1
        self._story.tell("master failover")
        await asyncio.sleep(self.rng.uniform(0, 4))
        self._elections -= 1
        for agent in self.rng.sample(master.cluster.machines, len(master.cluster.machines)):
            await asyncio.sleep(self.rng.choice((0, 0.2, 4)))
            if agent.recovering:
                master.heal(agent.id)

    async def _fill_disk(self, _):
        self._full_disks += 1
        await self._lasting("full disk")
        self._full_disks -= 1

    async def _replace_agent(self, master):
        self._story.tell("new agent id", hostname := self._hostname())
        master.replace(hostname)

    async def _rescind(self, master):
        with suppress(IndexError):
            offer_id = self.rng.choice([offer_id for agent in master.cluster.machines for offer_id in agent.offers])
            self._story.tell("rescind", offer_id[36:])
            master.rescind(offer_id)

    async def _stop(self, _):
        process = self._run.process
        self._story.tell(signal := self.rng.choice(("SIGTERM", "SIGKILL")))
        (process.ending.set if signal == "SIGTERM" else process.kill)()
