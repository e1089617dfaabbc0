"""Operations on the scheduler as a whole, and on its preemptor."""

from collections.abc import Sequence

from offerd.hosts.backend import PAGE, Limit, Milliseconds
from offerd.hosts.operation import operation
from offerd.jobs.backend import SchedulerService
from offerd.jobs.views import Dequeued, Enqueued, PreemptionPage, PreemptionReason, SchedulerStatus
from offerd.model.validation import Count, IdText


class ControlOperations(SchedulerService):
    @operation("GET /v1/scheduler")
    async def scheduler_status(self) -> SchedulerStatus:
        """Whether scheduling and preemption are on, and how much is queued."""
        table = self._table
        running, braked = self.backend.preemptor.running, table.lifecycle.braked
        return SchedulerStatus(
            table.paused, running, braked, len(table.jobs), len(table.queue.lane_of), table.queue.units
        )

    @operation("POST /v1/scheduler/pause")
    async def pause(self) -> SchedulerStatus:
        """Launch nothing more, and take no service's instance down. Running tasks go on."""
        return await self._switch(paused=True)

    @operation("POST /v1/scheduler/resume")
    async def resume(self) -> SchedulerStatus:
        """Undo a pause."""
        return await self._switch(paused=False)

    @operation("POST /v1/scheduler/release-brake")
    async def release_brake(self) -> SchedulerStatus:
        """Replace unreachable tasks although many hosts are unreachable at once."""
        self.backend.brake.released = True
        await self.backend.caught_up()
        return await self.scheduler_status()

    @operation("POST /v1/preemptor/start")
    async def start_preemptor(self) -> SchedulerStatus:
        """Let quotas take back what they are entitled to. It does nothing if `preemption.enabled` is false."""
        return await self._switch(preempting=True)

    @operation("POST /v1/preemptor/stop")
    async def stop_preemptor(self) -> SchedulerStatus:
        """Choose no more victims. The queue still works."""
        return await self._switch(preempting=False)

    @operation("POST /v1/preemptor/enqueue")
    async def enqueue_preemptions(
        self, task_ids: Sequence[IdText], reason: PreemptionReason = PreemptionReason.UNKNOWN
    ) -> Enqueued:
        """Have tasks preempted, preemptible or not. A job's is killed and requeued; another waits for its owner."""
        failures = await self.backend.preemptor.enqueue(task_ids, reason)
        await self.backend.caught_up()
        await self._commit()
        return Enqueued(failures)

    @operation("POST /v1/preemptor/dequeue")
    async def dequeue_preemption(self, wait_ms: Milliseconds = 0) -> Dequeued:
        """The next of this owner's tasks that it should kill. One that is not killed within a minute comes again."""
        return Dequeued(await self.backend.preemptor.dequeue(self.owner, wait_ms / 1000))

    @operation("GET /v1/preemptions")
    async def list_preemptions(self, offset: Count = 0, limit: Limit = PAGE) -> PreemptionPage:
        """The last thousand preemptions since the daemon started."""
        preemptor = self.backend.preemptor
        history = list(reversed(preemptor.history))
        return PreemptionPage(history[offset : offset + limit], len(preemptor.queued), len(history))

    async def _switch(self, **switches: bool) -> SchedulerStatus:
        self.backend.switch(**switches)
        await self._commit()
        return await self.scheduler_status()
