"""The pymesos baseline: offers and per-agent sums in dicts, task states in memory. It must not import offerd."""

import time
from collections import Counter, defaultdict
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Any

from pymesos import MesosSchedulerDriver, Scheduler

from benchmarks.child import until
from benchmarks.cluster import ROLES, Json


class Peer(Scheduler):
    def __init__(self, master: str) -> None:
        framework = {"name": "peer", "user": "nobody", "roles": ROLES, "capabilities": [{"type": "MULTI_ROLE"}]}
        self.driver = MesosSchedulerDriver(self, framework, master, failover=True)
        self._offers: dict[str, Json] = {}
        self._sums: defaultdict[str, defaultdict[str, float]] = defaultdict(lambda: defaultdict(float))
        self._states: dict[str, str] = {}

    def resourceOffers(self, driver: Any, offers: list[Json]) -> None:
        for offer in offers:
            self._count(offer, 1)
            self._offers[offer["id"]["value"]] = offer

    def offerRescinded(self, driver: Any, offer_id: Json) -> None:
        self._count(self._offers.pop(offer_id["value"]), -1)

    def statusUpdate(self, driver: Any, status: Json) -> None:
        self._states[status["task_id"]["value"]] = status["state"]

    def _count(self, offer: Json, sign: int) -> None:
        sums = self._sums[offer["agent_id"]["value"]]
        for resource in offer["resources"]:
            if "scalar" in resource:
                sums[resource["name"]] += sign * resource["scalar"]["value"]

    # For benchmarks, as `Daemon` has them

    def cpu(self) -> float:
        return time.process_time()

    async def holding(self, offers: int) -> None:
        await until(lambda: len(self._offers) == offers)

    def read_agent_list(self) -> None:
        """It keeps none."""

    def launch_everywhere(self, a_host: int) -> None:
        resources = [{"name": "cpus", "type": "SCALAR", "scalar": {"value": 0.25}}]
        for offer_id, offer in list(self._offers.items()):
            task = {"name": "task", "agent_id": offer["agent_id"], "resources": resources, "command": {"value": "true"}}
            tasks = [task | {"task_id": {"value": f"{offer_id[-12:]}-{number}"}} for number in range(a_host)]
            self.offerRescinded(self.driver, offer["id"])
            self.driver.acceptOffers([offer["id"]], [{"type": "LAUNCH", "launch": {"task_infos": tasks}}])

    def states(self) -> dict[str, int]:
        return dict(Counter(self._states.values()))


@asynccontextmanager
async def running_peer(master: str) -> AsyncIterator[Peer]:
    peer = Peer(master)
    peer.driver.start()
    try:
        await until(lambda: peer.driver.framework_id)
        yield peer
    finally:
        peer.driver.stop(failover=True)
        peer.driver.join()
