"""Launches what a round has seated, and puts back what could not be launched."""

import logging
from dataclasses import dataclass

from offerd.hosts.service import Hosts
from offerd.jobs.faults import report
from offerd.jobs.job import Job
from offerd.jobs.packing import Bin
from offerd.jobs.table import JobTable
from offerd.jobs.task_configs import TaskWriter, read_secrets, volume_operations
from offerd.model.errors import (
    Conflict,
    InsufficientResources,
    InvalidRequest,
    OfferdError,
    OperationFailed,
    TaskIdInUse,
    Unavailable,
)
from offerd.model.requests import Launch, LeaseRef

log = logging.getLogger(__name__)
RETRY_SECONDS = 1


@dataclass
class Dispatch:
    """One call, so that every member of a gang is stored before any ACCEPT goes out.

    A bin that makes a volume comes alone. `specs` are those that the jobs were placed under.
    """

    table: JobTable
    hosts: Hosts
    bins: list[Bin]
    specs: dict[Job, object]

    def __post_init__(self) -> None:
        self._attempts = {seat.unit: seat.unit.launched for bin in self.bins for seat in bin.seats}
        self._jobs = dict.fromkeys(unit.job for unit in self._attempts)
        self._at_fault: Job | None = None
        """The job to blame if the present step fails."""

    async def run(self) -> None:
        try:
            await self._launch()
        except Exception as error:
            self._put_back(error if isinstance(error, OfferdError) else OfferdError(report("a launch", error)))
            await self.hosts.release_host_offers([LeaseRef(id=bin.offer.id.value) for bin in self.bins])
        else:
            for job in self._jobs:
                job.problem = None
            for unit in self._attempts:
                if unit.launching or not any(task.killed_by for task in unit.current):  # else a later update's
                    self.table.leave_home(unit)

    async def _launch(self) -> None:
        bins, secrets = self.bins, {}
        gang_bins = [bin for bin in bins if any(seat.unit.job.spec.is_gang for seat in bin.seats)]
        addresses = {bin.agent_id: await address_of(self.hosts, bin.agent_id) for bin in gang_bins}
        for job in self._jobs:
            self._at_fault = job
            if job.spec is not self.specs[job] or job.record.killed:
                raise Conflict(f"job {job.name} changed while it was being placed")
            secrets[job] = read_secrets(job.spec, self.table.settings.jobs.secrets)
        writer, launches = TaskWriter(bins, addresses, secrets), []
        for bin in bins:
            tasks = []
            for seat in bin.seats:
                self._at_fault = seat.unit.job
                tasks.append(writer.task(bin, seat))
            launches.append(Launch(id=bin.offer.id.value, tasks=tasks))
        self._at_fault = None
        if bins[0].new_volume:
            operations = volume_operations(bins[0].seats[0].unit, launches[0].tasks[0])
            await self.hosts.offer_operations(bins[0].agent_id, launches[0].id, operations)
        else:
            await self.hosts.launch_together(launches)

    def _put_back(self, error: OfferdError) -> None:
        """A refusal recorded nothing, so the attempt's number is free again. After any other failure it is not.

        Only the jobs at fault wait, or they would spoil each launch that they shared with the others.
        """
        refused = isinstance(error, InvalidRequest | Conflict) and not isinstance(error, OperationFailed | TaskIdInUse)
        passes = isinstance(error, Conflict | Unavailable | InsufficientResources)
        named = {entry["taskId"].value.rsplit(".", 3)[0] for entry in error.details.get("invalidTasks", ())}
        culprits = {job for job in self._jobs if job is self._at_fault or job.name in named} or self._jobs
        for unit, attempt in self._attempts.items():
            if unit.launched != attempt:  # it has ended, and been placed again, since
                continue
            if unit.launching and refused:
                unit.launched -= 1
            unit.launching = False
            if unit.job in culprits and not passes:
                self.table.put_off(unit.job, [unit], str(error))
            elif unit.job in culprits:
                unit.ready_at = self.table.clock() + RETRY_SECONDS
        log.log(logging.INFO if passes else logging.WARNING, "%d launches are put back: %s", len(self._attempts), error)
        self.table.touch(self._attempts)


def launch_groups(bins: list[Bin]) -> list[list[Bin]]:
    together = [bin for bin in bins if not bin.new_volume]
    alone = [[bin] for bin in bins if bin.new_volume]
    return [together, *alone] if together else alone


async def address_of(hosts: Hosts, agent_id: str) -> str:
    """Hostnames need not resolve, so tasks are found by their host's IP address."""
    host = await hosts.get_host(agent_id)
    return host.address.rpartition(":")[0] if host.address else host.hostname
