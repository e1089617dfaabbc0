import asyncio
import uuid
from contextlib import asynccontextmanager

from pymesos import MesosSchedulerDriver, Scheduler

from tests.hosts.helpers import FOREVER


class _OneTask(Scheduler):
    def __init__(self, hostname, cpus):
        self.hostname, self.cpus, self.task_id = hostname, cpus, str(uuid.uuid4())

    def resourceOffers(self, driver, offers):
        for offer in offers:
            cpus = sum(r["scalar"]["value"] for r in offer["resources"] if r["name"] == "cpus")
            if offer["hostname"] != self.hostname or cpus < self.cpus:
                driver.declineOffer(offer["id"], {"refuse_seconds": 0.1})
                continue
            amounts = {"cpus": self.cpus, "mem": 64}
            resources = [{"name": name, "type": "SCALAR", "scalar": {"value": n}} for name, n in amounts.items()]
            task = {"name": "theirs", "task_id": {"value": self.task_id}, "agent_id": offer["agent_id"]}
            self.hostname = None
            driver.suppressOffers()
            driver.launchTasks(offer["id"], [task | {"resources": resources, "command": {"value": FOREVER}}])


@asynccontextmanager
async def neighbour(site, hostname="agent-0", cpus=1):
    """A second framework, with one task running."""
    await site.hosts.decline_offers([hostname])
    framework = {"user": "nobody", "name": "neighbour", "failover_timeout": 0}
    scheduler = _OneTask(hostname, cpus)
    driver = MesosSchedulerDriver(scheduler, framework, site.mesos.address)
    driver.start()
    try:
        await site.master_sees(scheduler.task_id, "TASK_RUNNING")
        yield scheduler.task_id
    finally:
        await asyncio.to_thread(driver.stop)
        await asyncio.to_thread(driver.join)
