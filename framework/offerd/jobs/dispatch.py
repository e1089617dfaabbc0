"""Launches what a round has seated, and puts back what could not be launched."""

import logging
from dataclasses import dataclass

from offerd.hosts.service import Hosts
from offerd.jobs.job import Job, Unit
from offerd.jobs.packing import Bin
from offerd.jobs.table import JobTable
from offerd.jobs.task_configs import TaskWriter, read_secrets, volume_operations
from offerd.model.errors import Conflict, InsufficientResources, InvalidRequest, OfferdError, OperationFailed
from offerd.model.requests import Launch, LeaseRef

log = logging.getLogger(__name__)
RETRY_SECONDS, PROBLEM_RETRY_SECONDS = 1, 30


@dataclass
class Dispatcher:
    table: JobTable
    hosts: Hosts

    async def launch(self, bins: list[Bin], specs: dict[Job, object]) -> None:
        """One call, so that every member of a gang is stored before any ACCEPT goes out.

        A bin that makes a volume comes alone. `specs` are those that the jobs were placed under.
        """
        units = list(dict.fromkeys(seat.unit for bin in bins for seat in bin.seats))
        culprits: set[Job] = set()
        try:
            addresses = await self._addresses(bins)
            secrets = {}
            for job in dict.fromkeys(unit.job for unit in units):
                culprits = {job}
                secrets[job] = read_secrets(job.spec, self.table.settings.jobs.secrets)
                if job.spec is not specs[job] or job.record.killed:
                    raise Conflict(f"job {job.name} changed while it was being placed")
            culprits = set()
            writer = TaskWriter(bins, addresses, secrets)
            launches = [
                Launch(id=bin.offer.id.value, tasks=[writer.task(bin, seat) for seat in bin.seats]) for bin in bins
            ]
            if bins[0].new_volume:
                culprits = {units[0].job}
                operations = volume_operations(units[0], launches[0].tasks[0])
                await self.hosts.offer_operations(bins[0].agent_id, launches[0].id, operations)
            else:
                await self.hosts.launch_together(launches)
        except OfferdError as error:
            await self.hosts.release_host_offers([LeaseRef(id=bin.offer.id.value) for bin in bins])
            self._put_back(units, error, culprits)
        else:
            for job in secrets:
                job.problem = None
        if homes := [unit for unit in units if unit.home]:
            for unit in homes:
                unit.home = None
            await self.hosts.release_hosts_held_for_tasks([unit.id for unit in homes])

    async def _addresses(self, bins: list[Bin]) -> dict[str, str]:
        """Of the hosts of gangs. Hostnames need not resolve, so members are told IP addresses."""
        addresses = {}
        for bin in bins:
            if any(seat.unit.job.spec.is_gang for seat in bin.seats):
                address = (await self.hosts.get_host(bin.agent_id)).address
                addresses[bin.agent_id] = address.rpartition(":")[0] if address else bin.offer.hostname
        return addresses

    def _put_back(self, units: list[Unit], error: OfferdError, culprits: set[Job]) -> None:
        """A refusal recorded nothing, so the attempt's number is free again. After any other failure it is not."""
        refused = isinstance(error, InvalidRequest | Conflict) and not isinstance(error, OperationFailed)
        named = {entry["taskId"].value.rsplit(".", 3)[0] for entry in error.details.get("invalidTasks", ())}
        is_lasting = isinstance(error, InvalidRequest) and not isinstance(error, InsufficientResources)
        now = self.table.clock()
        for unit in units:
            if unit.launching and refused:
                unit.launched -= 1
            unit.launching = False
            job = unit.job
            if is_lasting and (job in culprits or job.name in named or not (culprits or named)):
                job.problem, unit.ready_at = str(error), now + PROBLEM_RETRY_SECONDS
            elif not refused or isinstance(error, InsufficientResources):
                unit.ready_at = now + RETRY_SECONDS
        log.log(logging.WARNING if is_lasting else logging.INFO, "%d launches are put back: %s", len(units), error)
        self.table.touch(units)
