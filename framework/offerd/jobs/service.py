"""`Jobs`: the scheduler's operations. Each change is stored before its reply."""

import asyncio
from collections.abc import Sequence
from contextlib import suppress
from typing import Annotated, Any

from msgspec.structs import asdict
from pydantic import BaseModel, Field

from offerd.hosts.backend import PAGE, Limit, Milliseconds
from offerd.hosts.operation import Operation, Service, operation
from offerd.hosts.service import Hosts
from offerd.jobs.attempts import TaskName, ending, has_failed, is_serving
from offerd.jobs.entitlement import Quota
from offerd.jobs.feasibility import obstacle
from offerd.jobs.job import Job, JobState, Phase
from offerd.jobs.queue import lane_key
from offerd.jobs.scheduler import QUOTAS, Scheduler
from offerd.jobs.settings import QuotaPath, QuotaSpec
from offerd.jobs.spec import MAX_INSTANCES, JobName, JobSpec
from offerd.jobs.table import JobTable
from offerd.jobs.task_configs import read_secrets
from offerd.jobs.views import (
    AttemptPage,
    AttemptView,
    Dequeued,
    Endpoint,
    Endpoints,
    Enqueued,
    InstanceCounts,
    JobPage,
    JobSummary,
    JobView,
    PreemptionPage,
    PreemptionReason,
    QuotaPage,
    QuotaView,
    SchedulerStatus,
    Why,
)
from offerd.jobs.why import what_if, why
from offerd.model.errors import Conflict, DaemonUnreachable, InvalidRequest, NotFound
from offerd.model.replies import Empty
from offerd.model.units import to_quantities
from offerd.model.validation import Count, IdText, Name

POLL_MS = 30_000


class Jobs(Service[Scheduler]):
    @classmethod
    def of(cls, hosts: Hosts) -> "Jobs":
        """The jobs of the daemon that `hosts` belongs to, in this process or remote."""
        return cls(None if hosts.remote else hosts.backend.services[cls], hosts.owner, hosts.remote)

    @property
    def _table(self) -> JobTable:
        return self.backend.table

    async def perform(self, operation: Operation, request: BaseModel) -> Any:
        if not self.remote:
            await self.backend.loaded.wait()
        return await super().perform(operation, request)

    # Jobs

    @operation("PUT /v1/jobs/{name}", fields=JobSpec)
    async def submit(self, name: JobName, **fields: Any) -> JobView:
        """Submit a job, or update a service. The same spec again changes nothing, even after the job has ended."""
        job = self._table.submit(self._checked(name, fields), self.owner)
        return await self._committed(job)

    @operation("POST /v1/jobs/{name}/dry-run", fields=JobSpec)
    async def dry_run(self, name: JobName, **fields: Any) -> Why:
        """Check a job and say whether it would wait, and why, without submitting it."""
        spec = self._checked(name, fields)
        self._table.quotas.check(spec)
        return await what_if(self.backend, self._table.draft(spec))

    @operation("GET /v1/jobs")
    async def list_jobs(
        self, state: JobState | None = None, offset: Count = 0, limit: Limit = PAGE, owner: str | None = None
    ) -> JobPage:
        """The jobs, in order of submission."""
        jobs = [
            job
            for job in self._table.jobs.values()
            if (state is None or job.state == state) and owner in (None, job.record.owner)
        ]
        return JobPage(list(map(_summary, jobs[offset : offset + limit])), len(jobs))

    @operation("GET /v1/jobs/{name}")
    async def get_job(self, name: Name, wait_ms: Milliseconds = 0, offset: Count = 0, limit: Count = PAGE) -> JobView:
        """A job with a page of its instances' tasks, after waiting up to `wait_ms` for it to end."""
        job = self._table.get(name)
        if wait_ms and not job.record.outcome:
            job.waiters.add(waiter := asyncio.get_running_loop().create_future())
            try:
                await asyncio.wait([waiter], timeout=wait_ms / 1000)
            finally:
                job.waiters.discard(waiter)
        return _view(job, offset, limit)

    @operation("DELETE /v1/jobs/{name}")
    async def kill_job(self, name: Name, forget: bool = False) -> JobView:
        """Kill a job; its volumes are kept. With `forget`, drop the records of one that has ended."""
        job = self._table.get(name)
        (self._table.forget if forget else self._table.kill)(job)
        await self._commit()
        await self.backend.caught_up()
        return _view(job)

    @operation("POST /v1/jobs/{name}/rerun")
    async def rerun(self, name: Name) -> JobView:
        """Run a job that has ended again, from the start. The earlier run's records go."""
        return await self._committed(self._table.rerun(name))

    @operation("POST /v1/jobs/{name}/scale")
    async def scale(self, name: Name, instances: Annotated[int, Field(ge=0, le=MAX_INSTANCES)]) -> JobView:
        """Change how many instances a service has. The highest-numbered go first."""
        job = self._table.get(name)
        if not job.spec.is_service or job.record.outcome:
            raise Conflict(f"job {name} is not a live service")
        return await self._committed(self._table.submit(job.spec.model_copy(update={"instances": instances})))

    @operation("GET /v1/jobs/{name}/why")
    async def why(self, name: Name) -> Why:
        """Why a job's instances wait."""
        await self.backend.caught_up()
        return await why(self.backend, self._table.get(name))

    @operation("GET /v1/jobs/{name}/attempts")
    async def list_attempts(
        self, name: Name, instance: Count | None = None, offset: Count = 0, limit: Limit = PAGE
    ) -> AttemptPage:
        """Each attempt, with its host, times and reason for ending. A service keeps its last ten."""
        found = [
            (number, attempt.number, task)
            for unit in self._table.get(name).units
            for attempt in unit.attempts
            for number, task in attempt.members.items()
            if instance in (None, number)
        ]
        found.sort(key=lambda entry: entry[:2])
        page = [
            AttemptView(number, attempt, ending(task), task.done and has_failed(task), task)
            for number, attempt, task in found[offset : offset + limit]
        ]
        return AttemptPage(page, len(found))

    @operation("GET /v1/jobs/{name}/endpoints")
    async def list_endpoints(self, name: Name) -> Endpoints:
        """Where the job's running, healthy instances can be reached."""
        endpoints = []
        for task in [task for unit in self._table.get(name).units for task in unit.current if is_serving(task)]:
            with suppress(NotFound):
                address = (await self.backend.hosts.get_host(task.agent_id)).address
                host, parsed = address.rpartition(":")[0] if address else task.hostname, TaskName.parse(task.id)
                endpoints.append(Endpoint(parsed.instance if parsed else 0, task.hostname, host, task.ports, task.id))
        return Endpoints(endpoints)

    async def wait(self, name: str) -> JobView:
        """Wait for a job to end. A client waits through the daemon's restarts."""
        while True:
            try:
                if (job := await self.get_job(name, POLL_MS)).ended_at is not None:
                    return job
            except DaemonUnreachable:
                await asyncio.sleep(1)

    # The scheduler

    @operation("GET /v1/scheduler")
    async def scheduler_status(self) -> SchedulerStatus:
        """Whether scheduling and preemption are on, and how much is queued."""
        table = self._table
        units = sum(lane.units for lane in table.queue.lanes.values())
        running, braked = self.backend.preemptor.running, table.lifecycle.braked
        return SchedulerStatus(table.paused, running, braked, len(table.jobs), len(table.queue.lane_of), units)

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
        self.backend.release_brake()
        await self.backend.caught_up()
        return await self.scheduler_status()

    # Quotas

    @operation("PUT /v1/quotas/{path}", fields=QuotaSpec)
    async def set_quota(self, path: QuotaPath, **fields: Any) -> QuotaView:
        """Make or change a quota. Its parent must exist, and have no jobs of its own."""
        spec, parent = QuotaSpec.model_construct(**fields), path.rpartition("/")[0]
        if path not in self._table.quotas.tree:
            self._require_unused(parent)
        await self._define(path, spec)
        return await self.get_quota(path)

    @operation("DELETE /v1/quotas/{path}")
    async def delete_quota(self, path: QuotaPath) -> Empty:
        """Delete a quota that has no children and no unfinished jobs."""
        if path not in self._table.quotas.specs:
            raise NotFound(f"there is no quota {path}")
        if children := self._table.quotas.tree[path].children:
            raise Conflict(f"quota {path} has children, such as {children[0].path}")
        self._require_unused(path)
        await self._define(path, None)
        return Empty()

    @operation("GET /v1/quotas/{path}")
    async def get_quota(self, path: QuotaPath) -> QuotaView:
        """A quota, with its entitlement, allocation and demand."""
        await self.backend.refresh_quotas()
        if (quota := self._table.quotas.tree.get(path)) is None:
            raise NotFound(f"there is no quota {path}")
        return self._quota_view(quota)

    @operation("GET /v1/quotas")
    async def list_quotas(self, offset: Count = 0, limit: Limit = PAGE) -> QuotaPage:
        """The quota tree, from the root; empty if none is defined."""
        await self.backend.refresh_quotas()
        quotas = list(self._table.quotas.tree.values()) if self._table.quotas.specs else []
        return QuotaPage(list(map(self._quota_view, quotas[offset : offset + limit])), len(quotas))

    # The preemptor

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

    def _checked(self, name: str, fields: dict[str, Any]) -> JobSpec:
        spec = JobSpec.model_construct(name=name, **fields)
        read_secrets(spec, self._table.settings.jobs.secrets)
        if spec.user and spec.user not in self._table.users:
            raise InvalidRequest(f"user: {spec.user!r} is not in tasks.allowed_users")
        return spec

    async def _commit(self) -> None:
        self.backend.wake()
        await self._table.journal.flush()

    async def _committed(self, job: Job) -> JobView:
        await self._commit()
        lane = self._table.queue.lanes.get(lane_key(job))
        if job.record.outcome or job.usage or job.phases[Phase.LAUNCHING]:
            return _view(job)
        return _view(
            job, warning=lane.impossible if lane and lane.checked_at else await obstacle(self.backend.hosts, job)
        )

    async def _switch(self, **switches: bool) -> SchedulerStatus:
        self.backend.switch(**switches)
        await self._commit()
        return await self.scheduler_status()

    async def _define(self, path: str, spec: QuotaSpec | None) -> None:
        table = self._table
        if path in table.settings.quotas:
            raise Conflict(f"quota {path} is set in the config file; change it there")
        specs = {other: kept for other, kept in table.quotas.specs.items() if other != path}
        table.quotas.define(specs | {path: spec} if spec else specs)
        table.journal.write({QUOTAS: {path: spec.model_dump(mode="json") if spec else None}})
        await self._commit()

    def _require_unused(self, path: str) -> None:
        for job in self._table.jobs.values() if path in self._table.quotas.specs else ():
            if job.spec.quota == path and not job.record.outcome:
                raise Conflict(f"quota {path} has the unfinished job {job.name}")

    def _quota_view(self, quota: Quota) -> QuotaView:
        table, spec, usage, path = self._table, quota.spec, quota.usage, quota.path
        return QuotaView(
            *(path, spec.reservation, to_quantities(quota.limit), spec.share, spec.static),
            *(spec.slack_percent, spec.controller_percent),
            source="config" if path in table.settings.quotas else "api" if path in table.quotas.specs else "implicit",
            entitlement=to_quantities(quota.entitlement),
            allocation=to_quantities(usage.allocation),
            demand=to_quantities(usage.demand),
            slack_entitlement=to_quantities(quota.slack),
            slack_allocation=to_quantities(usage.slack_allocation),
            over_since=self.backend.preemptor.over_since.get(path),
        )


def _summary(job: Job) -> JobSummary:
    spec, record, phases = job.spec, job.record, job.phases
    size = job.units[0].attempts[-1].size if spec.is_gang and job.units[0].attempts else job.unit_size
    total = job.unit_count * size
    running, succeeded, failed = (size * phases[phase] for phase in (Phase.LAUNCHED, Phase.SUCCEEDED, Phase.FAILED))
    pending = 0 if record.outcome or record.killed else max(0, total - running - succeeded - failed)
    return JobSummary(
        *(job.name, spec.kind, job.state, spec.quota, spec.priority),
        instances=InstanceCounts(total, pending, running, succeeded, failed),
        submitted_at=record.submitted_at,
        ended_at=record.ended_at,
        stopping=record.killed and not record.outcome,
        updating=record.last_good is not None and not record.killed,
        update_failure=record.update_failure,
        owner=record.owner,
        run=record.run,
    )


def _view(job: Job, offset: int = 0, limit: int = PAGE, warning: str | None = None) -> JobView:
    spec, page = job.spec, slice(offset, offset + limit)
    if spec.is_gang:
        members = job.units[0].attempts[-1].members if job.units[0].attempts else {}
        tasks = [members[rank] for rank in sorted(members)][page]
    else:
        tasks = [task for unit in job.units[: spec.instances][page] for task in unit.current]
    shown = spec.stored | {"env": dict.fromkeys(spec.env)} if spec.env else spec.stored
    return JobView(**asdict(_summary(job)), spec=shown, tasks=tasks, warning=warning)
