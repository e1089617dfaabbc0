"""Carries out the kills that the job table calls for."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from offerd.hosts.service import Hosts
from offerd.jobs.attempts import PREEMPTED, UPDATED
from offerd.jobs.job import Unit
from offerd.jobs.preemptor import Preemptor
from offerd.jobs.table import JobTable
from offerd.jobs.views import PreemptionReason
from offerd.model.errors import KillsDisabled, OfferdError
from offerd.model.requests import KillAndReserveEntry
from offerd.model.tasks import DRAIN, TaskRecord

RETRY_SECONDS = 5
Doomed = dict[str, Unit | None]
"""By task id. A forgotten job's task has no unit."""


@dataclass
class Killer:
    table: JobTable
    hosts: Hosts
    preemptor: Preemptor
    observe: Callable[[TaskRecord], None]

    async def run(self) -> None:
        table = self.table
        while table.kills:
            reason, doomed = table.kills.popitem()
            tasks = list(_tasks(doomed))
            try:
                if reason == UPDATED:
                    await self._kill_in_place(tasks)
                else:
                    await self.hosts.kill_tasks(list(doomed), reason)
            except OfferdError as error:
                if reason == PREEMPTED and isinstance(error, KillsDisabled):
                    self.preemptor.counts["failed",] += len(doomed)
                for unit, _ in tasks:
                    table.timers.set(unit.id, table.clock() + RETRY_SECONDS)
                continue
            if reason == DRAIN:
                for unit, task in tasks:
                    self.preemptor.record(unit, task, PreemptionReason.HOST_MAINTENANCE)
            # The events that say so may be a moment away, and a budget must not be spent twice meanwhile.
            for _, task in list(_tasks(doomed)):
                if not task.done and task.killed_by is None:
                    self.observe(replace(task, killed_by=reason))

    async def _kill_in_place(self, tasks: list[tuple[Unit, TaskRecord]]) -> None:
        for unit, task in tasks:
            unit.home = task.agent_id
        await self.hosts.kill_and_reserve_tasks(
            [KillAndReserveEntry(task_id=task.id, id=unit.id, host_to_reserve=task.agent_id) for unit, task in tasks],
            UPDATED,
        )


def _tasks(doomed: Doomed) -> Iterator[tuple[Unit, TaskRecord]]:
    for unit in dict.fromkeys(filter(None, doomed.values())):
        yield from ((unit, task) for task in unit.tasks() if task.id in doomed)
