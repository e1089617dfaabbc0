"""What the groups of the scheduler's operations share."""

from typing import Any

from pydantic import BaseModel

from offerd.hosts.operation import Operation, Service
from offerd.jobs.scheduler import Scheduler
from offerd.jobs.table import JobTable


class SchedulerService(Service[Scheduler]):
    @property
    def _table(self) -> JobTable:
        return self.backend.table

    async def perform(self, operation: Operation, request: BaseModel) -> Any:
        if not self.remote:
            await self.backend.loaded.wait()
        return await super().perform(operation, request)

    async def _commit(self) -> None:
        self.backend.wake()
        await self._table.journal.flush()
