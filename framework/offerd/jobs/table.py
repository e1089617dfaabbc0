"""The scheduler's state: the jobs, and the queue and quotas that follow from them. Nothing here waits."""

import logging
import math
import random
from collections import OrderedDict, defaultdict
from collections.abc import Callable, Iterable
from itertools import islice
from typing import TypeVar

from msgspec.structs import replace

from offerd.hosts.operation import DEFAULT_OWNER
from offerd.jobs.attempts import OWNER, SUPERSEDED, TaskName, is_serving
from offerd.jobs.faults import report
from offerd.jobs.job import Job, JobRecord, Phase, Unit
from offerd.jobs.lifecycle import Lifecycle
from offerd.jobs.queue import Queue
from offerd.jobs.quotas import Quotas
from offerd.jobs.rollouts import next_step
from offerd.jobs.settings import SchedulerSettings
from offerd.jobs.shapes import shape_of
from offerd.jobs.spec import MAX_INSTANCES, JobSpec, read_stored
from offerd.model.deadlines import Deadlines
from offerd.model.errors import Conflict, LimitExceeded, NotFound
from offerd.model.tasks import OUT_OF_TOUCH, TEARDOWN, TaskRecord
from offerd.store.journal import Journal

log = logging.getLogger(__name__)
T = TypeVar("T")

JOBS = "jobs"
KEPT_SERVICE_ATTEMPTS = 10
PROBLEM_RETRY_SECONDS = 30
STEER_SECONDS_AN_INSTANCE = 1e-4


def _weight(spec: JobSpec) -> int:
    """Against `jobs.max_instances`, which so bounds the jobs too."""
    return max(1, spec.instances)


class JobTable:
    def __init__(
        self,
        settings: SchedulerSettings,
        gpu_attribute: str,
        users: set[str],
        journal: Journal,
        clock: Callable[[], float],
        rng: random.Random,
    ) -> None:
        self.settings = settings
        self.journal = journal
        self.clock = clock
        self.users = users
        """Those that a job may run as."""
        self._gpu_attribute = gpu_attribute
        self._rng = rng
        self.jobs: dict[str, Job] = {}
        self.queue = Queue()
        self.quotas = Quotas(settings.preemption.enabled)
        self.lifecycle = Lifecycle(settings.jobs)
        self._active_since = clock()
        """When scheduling last started or resumed. An update is not blamed for the time before."""
        self.timers = Deadlines()
        """By unit id; or by job name, for a service's next step or a finished job's pruning."""
        self.out_of_touch: dict[str, TaskRecord] = {}
        """Tasks that are unreachable, and not yet replaced."""
        self.kills: defaultdict[str, dict[str, Unit | None]] = defaultdict(dict)
        """To be carried out: by reason, then task id."""
        self.to_forget: list[str] = []
        self.to_release: list[str] = []
        """The ids of holds."""
        self._dirty: OrderedDict[Unit, None] = OrderedDict()
        self._dirty_jobs: dict[Job, None] = {}
        self._unsettled: dict[Job, None] = {}
        self._finished: OrderedDict[str, None] = OrderedDict()
        self._instances = self._order = 0

    @property
    def is_busy(self) -> bool:
        return bool(self._dirty or self._dirty_jobs or self.kills or self.to_forget or self.to_release)

    @property
    def paused(self) -> bool:
        return self._active_since == math.inf

    # Requests

    def get(self, name: str) -> Job:
        if job := self.jobs.get(name):
            return job
        raise NotFound(f"there is no job {name!r}")

    def draft(self, spec: JobSpec, owner: str = DEFAULT_OWNER) -> Job:
        """A job that is not yet in the table."""
        record = JobRecord(spec.stored, f"{self._rng.getrandbits(32):08x}", self._order + 1, self.clock(), owner=owner)
        return Job(record, spec, shape_of(spec, self._gpu_attribute))

    def check(self, spec: JobSpec) -> None:
        """Raise if submitting it would be refused."""
        job = self.jobs.get(spec.name)
        if job and job.record.spec == spec.stored:
            return None
        self.quotas.check(spec)
        if job is None or job.record.outcome:
            return self._make_room(_weight(spec))
        if job.record.killed or not (job.spec.is_service and spec.is_service):
            raise Conflict(f"job {job.name} has not ended, and its spec differs; kill it first, or use another name")
        if job.spec.volume and spec.volume and job.spec.volume.size != spec.volume.size:
            raise Conflict("volume.size: the volumes exist already, and cannot be resized")
        return self._make_room(_weight(spec) - _weight(job.spec))

    def submit(self, spec: JobSpec, owner: str = DEFAULT_OWNER) -> Job:
        """The same spec again changes nothing. Another updates a service, or replaces a job that has ended."""
        self.check(spec)
        job = self.jobs.get(spec.name)
        if job and job.record.spec == spec.stored:
            return job
        if job is None or job.record.outcome:
            return self._start(spec, owner)
        if spec.version != job.spec.version and not job.defect:
            last_good = job.record.last_good or job.spec.stored
            job.record = replace(job.record, last_good=last_good, updated_at=self.clock(), update_failure=None)
        self._respecify(job, spec)
        return job

    def roll_back(self, job: Job, failure: str) -> None:
        """Undo the update that is under way, if one is."""
        if last_good := job.record.last_good:
            log.warning("rolling back the update of %s: %s", job.name, failure)
            job.record = replace(job.record, last_good=None, update_failure=failure)
            spec, defect = read_stored(last_good | {"instances": job.spec.instances})
            self._respecify(job, job.spec if defect else spec)

    def rerun(self, name: str) -> Job:
        job = self.get(name)
        if not job.record.outcome:
            raise Conflict(f"job {name} has not ended")
        self.quotas.check(spec := job.valid_spec)
        self._make_room(_weight(spec))
        return self._start(spec, job.record.owner)

    def kill(self, job: Job) -> None:
        if not job.record.outcome and not job.record.killed:
            self._store(job, replace(job.record, killed=True))
            self.touch(job.units)
            self._dirty_jobs[job] = None

    def forget(self, job: Job) -> None:
        if not job.record.outcome:
            raise Conflict(f"job {job.name} has not ended; kill it first")
        del self.jobs[job.name]
        self._finished.pop(job.name, None)
        self.timers.cancel(job.name)
        self.journal.write({JOBS: {job.name: None}})
        for unit in job.units:
            for task in unit.tasks():
                self._disown(task)

    def restore(self, records: Iterable[JobRecord]) -> None:
        for record in sorted(records, key=lambda record: record.order):
            spec, defect = read_stored(record.spec)
            self._add(job := Job(record, spec, shape_of(spec, self._gpu_attribute)))
            job.defect = defect
            if defect and not record.outcome:
                log.error("job %s launches nothing more: %s", job.name, defect)
        for job in sorted(self.jobs.values(), key=lambda job: job.record.ended_at or 0):
            if job.record.outcome:
                self._retire(job)

    def _start(self, spec: JobSpec, owner: str) -> Job:
        if earlier := self.jobs.get(spec.name):
            self.forget(earlier)
        job = self.draft(spec, owner)
        self._add(job)
        self._store(job, job.record)
        return job

    def _add(self, job: Job) -> None:
        self.jobs[job.name], self._order = job, job.record.order
        self._instances += 0 if job.record.outcome else _weight(job.spec)
        self._refresh(job)

    def _make_room(self, instances: int) -> None:
        if instances > 0 and self._instances + instances > (limit := self.settings.jobs.max_instances):
            raise LimitExceeded(f"unfinished jobs have {self._instances} instances, and jobs.max_instances is {limit}")

    def _respecify(self, job: Job, spec: JobSpec) -> None:
        self._instances += _weight(spec) - _weight(job.spec)
        job.spec, job.shape, job.problem, job.defect = spec, shape_of(spec, self._gpu_attribute), None, None
        self._store(job, replace(job.record, spec=spec.stored))
        for unit in job.units:
            unit.ready_at = 0
        self._refresh(job)

    def _refresh(self, job: Job) -> None:
        if job.unit_count:
            job.unit(job.unit_count - 1)
        self.touch(job.units)
        self._dirty_jobs[job] = None
        if job.spec.is_service:
            self._unsettled[job] = None

    def _store(self, job: Job, record: JobRecord) -> None:
        job.record = record
        self.journal.write({JOBS: {job.name: record}})

    # Events

    def observe(self, task: TaskRecord) -> None:
        if (found := self._locate(task)) is None:
            return self._disown(task)
        job, name = found
        unit = job.observe(name, task)
        self._dirty[unit] = None
        if task.state in OUT_OF_TOUCH and task.killed_by is None:
            self.out_of_touch[task.id] = task
        elif self.out_of_touch:
            self.out_of_touch.pop(task.id, None)
        if task.killed_by == TEARDOWN:
            self.kill(job)
        if task.hostname in self.lifecycle.draining:
            self.unsettle(job)
        return None

    def unit_of(self, task: TaskRecord) -> Unit | None:
        found = self._locate(task)
        return found[0].unit_for(found[1]) if found else None

    def revisit(self, tasks: Iterable[TaskRecord]) -> None:
        """Something that bears on these tasks has changed."""
        for unit in filter(None, map(self.unit_of, tasks)):
            self._dirty[unit] = None
            self.unsettle(unit.job)

    def set_paused(self, paused: bool) -> None:
        self._active_since = math.inf if paused else min(self._active_since, self.clock())
        self._dirty_jobs |= dict.fromkeys([*self.queue.lane_of, *self._unsettled])

    def _locate(self, task: TaskRecord) -> tuple[Job, TaskName] | None:
        name = TaskName.parse(task.id) if task.owner == OWNER else None
        job = self.jobs.get(name.job) if name else None
        return (job, name) if name and job and job.record.run == name.run and name.instance < MAX_INSTANCES else None

    def touch(self, units: Iterable[Unit]) -> None:
        for unit in units:
            self._dirty[unit] = None

    def leave_home(self, unit: Unit) -> None:
        if unit.home:
            unit.home = None
            self.to_release.append(unit.id)

    def put_off(self, job: Job, units: Iterable[Unit], problem: str) -> None:
        """They cannot be launched, and trying again at once would not help."""
        job.problem = problem
        for unit in units:
            unit.ready_at, self._dirty[unit] = self.clock() + PROBLEM_RETRY_SECONDS, None

    def unsettle(self, job: Job) -> None:
        """Have a service's next step worked out."""
        if job.spec.is_service:
            self._unsettled[job] = None
            self._dirty_jobs[job] = None

    def _disown(self, task: TaskRecord) -> None:
        """It belongs to a job that has been forgotten."""
        if task.done:
            self.to_forget.append(task.id)
        elif task.killed_by is None:
            self.kills[SUPERSEDED][task.id] = None

    # Consequences

    def review(self, most: int) -> None:
        """Work out what some of the changes so far call for. A job is judged once all of its units have been."""
        now = self.clock()
        for key in self.timers.pop_due(now):
            name, _, index = key.partition("/")
            if job := self.jobs.get(name):
                self._dirty_jobs[job] = None
                self.touch(job.units[int(index) : int(index) + 1] if index else ())
        units = list(islice(self._dirty, most))
        for unit in units:
            del self._dirty[unit]
            _guarded(self._review_unit, unit, unit.job, now)
        jobs = dict.fromkeys(unit.job for unit in units)
        if self._dirty:
            self._dirty_jobs |= jobs
            for job in jobs:
                self.requeue(job)
            return
        jobs, self._dirty_jobs = jobs | self._dirty_jobs, {}
        for job in jobs:
            _guarded(self._review_job, job, job, now)

    def requeue(self, job: Job) -> None:
        """Bring the queue and the quotas up to date with the job. Work that no host could run is not demand."""
        lane = self.queue.update(job, self.clock())
        self.quotas.charge(job, len(job.ready) if lane and not lane.impossible and not self.paused else 0)

    def _review_unit(self, unit: Unit, now: float) -> None:
        verdict = self.lifecycle.review(unit, now)
        if verdict.phase is not unit.phase:
            unit.job.set_phase(unit, verdict.phase)
        for task, reason in verdict.kills:
            self.kills[reason][task.id] = unit
        if verdict.wake_at < math.inf:
            self.timers.set(unit.id, verdict.wake_at)
        if unit.job.spec.is_service:
            self._review_instance(unit, now)

    def _review_instance(self, unit: Unit, now: float) -> None:
        unit.serving_since = min(unit.serving_since, now) if any(map(is_serving, unit.current)) else math.inf
        if unit.phase is Phase.STOPPED:
            self.leave_home(unit)
        while len(unit.attempts) > KEPT_SERVICE_ATTEMPTS and unit.attempts[0].first.done:
            self.to_forget.append(unit.attempts.pop(0).first.id)

    def _review_job(self, job: Job, now: float) -> None:
        self.requeue(job)
        if self.jobs.get(job.name) is not job:
            return
        if job.record.outcome:
            if (job.record.ended_at or 0) + self.settings.jobs.retention <= now:
                self.forget(job)
        elif outcome := job.outcome:
            self._instances -= _weight(job.spec)
            self._store(job, replace(job.record, outcome=outcome, ended_at=now))
            self._unsettled.pop(job, None)
            job.announce()
            self._retire(job)
        elif job in self._unsettled and not job.record.killed and not job.defect:
            self._steer(job, now)

    def _retire(self, job: Job) -> None:
        self._finished[job.name] = None
        self.timers.set(job.name, (job.record.ended_at or 0) + self.settings.jobs.retention)
        while len(self._finished) > self.settings.jobs.max_finished:
            self.forget(self.jobs[next(iter(self._finished))])

    def _steer(self, job: Job, now: float) -> None:
        """A step looks at every instance, so the larger a service, the less often it takes one."""
        if now < job.steer_at:
            return self.timers.set(job.name, job.steer_at)
        job.steer_at = now + job.spec.instances * STEER_SECONDS_AN_INSTANCE
        step, last_good = next_step(job, self.lifecycle.draining, now, self._active_since), job.record.last_good
        if step.failure and last_good:
            return self.roll_back(job, step.failure)
        for unit, task, reason in step.evictions:
            self.kills[reason][task.id] = unit
        if step.settled:
            self._unsettled.pop(job, None)
            if last_good:
                self._store(job, replace(job.record, last_good=None))
        elif step.wake_at < math.inf:
            self.timers.set(job.name, step.wake_at)
        return None


def _guarded(review: Callable[[T, float], None], subject: T, job: Job, now: float) -> None:
    try:
        review(subject, now)
    except Exception as error:
        report(f"reviewing job {job.name}", error)
