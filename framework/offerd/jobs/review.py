"""Works out what the changes to the job table call for: units to queue, tasks to kill, jobs that have ended."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import islice
from typing import TypeVar

from msgspec.structs import replace

from offerd.jobs.attempts import is_serving
from offerd.jobs.faults import report
from offerd.jobs.job import Job, Phase, Unit
from offerd.jobs.rollouts import next_step
from offerd.jobs.table import JobTable

T = TypeVar("T")

KEPT_SERVICE_ATTEMPTS = 10
STEER_SECONDS_AN_INSTANCE = 1e-4


@dataclass
class Reviewer:
    table: JobTable

    def run(self, most: int) -> None:
        """Review up to `most` units. A job is judged only once all of its units have been."""
        table, now = self.table, self.table.clock()
        self._fire_timers(now)
        units = list(islice(table.dirty_units, most))
        for unit in units:
            del table.dirty_units[unit]
            _guarded(self._review_unit, unit, unit.job, now)
        jobs = dict.fromkeys(unit.job for unit in units)
        if table.dirty_units:
            table.dirty_jobs |= jobs
            for job in jobs:
                table.requeue(job)
            return
        jobs, table.dirty_jobs = jobs | table.dirty_jobs, {}
        for job in jobs:
            _guarded(self._review_job, job, job, now)

    def _fire_timers(self, now: float) -> None:
        table = self.table
        for key in table.timers.pop_due(now):
            name, _, index = key.partition("/")
            if job := table.jobs.get(name):
                table.dirty_jobs[job] = None
                if index:  # a slice, as the timer may be that of a larger, earlier job with this name
                    table.touch(job.units[int(index) : int(index) + 1])

    def _review_unit(self, unit: Unit, now: float) -> None:
        table = self.table
        verdict = table.lifecycle.review(unit, now)
        if verdict.phase is not unit.phase:
            unit.job.set_phase(unit, verdict.phase)
        for task, reason in verdict.kills:
            table.kills[reason][task.id] = unit
        if verdict.wake_at < math.inf:
            table.timers.set(unit.id, verdict.wake_at)
        if unit.job.spec.is_service:
            self._review_instance(unit, now)

    def _review_instance(self, unit: Unit, now: float) -> None:
        unit.serving_since = min(unit.serving_since, now) if any(map(is_serving, unit.current)) else math.inf
        if unit.phase is Phase.STOPPED:
            self.table.leave_home(unit)
        while len(unit.attempts) > KEPT_SERVICE_ATTEMPTS and unit.attempts[0].first.done:
            self.table.to_forget.append(unit.attempts.pop(0).first.id)

    def _review_job(self, job: Job, now: float) -> None:
        table = self.table
        table.requeue(job)
        if table.jobs.get(job.name) is not job:  # forgotten or replaced
            return
        if job.record.outcome:
            if table.kept_until(job) <= now:
                table.forget(job)
        elif outcome := job.outcome:
            table.finish(job, outcome, now)
        elif job in table.unsettled and not job.record.killed and not job.defect:
            self._steer(job, now)

    def _steer(self, job: Job, now: float) -> None:
        """A step looks at every instance, so the larger a service, the less often it takes one."""
        table = self.table
        if now < job.steer_at:
            table.timers.set(job.name, job.steer_at)
            return
        job.steer_at = now + job.spec.instances * STEER_SECONDS_AN_INSTANCE
        step = next_step(job, table.lifecycle.draining, now, table.active_since)
        if step.failure and job.record.last_good:
            table.roll_back(job, step.failure)
            return
        for unit, task, reason in step.evictions:
            table.kills[reason][task.id] = unit
        if step.settled:
            table.unsettled.pop(job, None)
            if job.record.last_good:
                table.store(job, replace(job.record, last_good=None))
        elif step.wake_at < math.inf:
            table.timers.set(job.name, step.wake_at)


def _guarded(review: Callable[[T, float], None], subject: T, job: Job, now: float) -> None:
    try:
        review(subject, now)
    except Exception as error:
        report(f"reviewing job {job.name}", error)
