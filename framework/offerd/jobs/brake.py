"""When much of the cluster vanishes at once, the fault is more likely in the network than in the hosts."""

import logging
from dataclasses import dataclass

from offerd.hosts.service import Hosts
from offerd.jobs.table import JobTable

log = logging.getLogger(__name__)
LEAST_HOSTS = 3


@dataclass
class Brake:
    table: JobTable
    hosts: Hosts
    released: bool = False
    """By an operator, for as long as this outage lasts."""

    async def check(self) -> None:
        table, share = self.table, self.table.settings.jobs.brake
        away = len({task.agent_id for task in table.out_of_touch.values()})
        is_outage = away >= LEAST_HOSTS and away > share * (away + (await self.hosts.status()).hosts)
        self.released &= is_outage
        braked = is_outage and not self.released
        if braked != table.lifecycle.braked:
            log.warning("%d hosts are unreachable; the brake on replacements is %s", away, "on" if braked else "off")
            table.lifecycle.braked = braked
            table.revisit(table.out_of_touch.values())
