"""What a unit's task records call for. It depends on them alone, so it comes out the same after a crash."""

import math
from dataclasses import dataclass, field
from itertools import takewhile

from offerd.jobs import attempts
from offerd.jobs.attempts import VERSION_LABEL, Attempt, is_over
from offerd.jobs.job import Phase, Unit
from offerd.jobs.settings import JobSettings
from offerd.model.tasks import ACTIVE, DRAIN, OUT_OF_TOUCH, TaskRecord, TaskState

STABLE_SECONDS = 600
"""A service's task that ran this long did not fail for the same reason as the one before it."""


@dataclass(slots=True)
class Verdict:
    phase: Phase
    kills: list[tuple[TaskRecord, str]] = field(default_factory=list)
    wake_at: float = math.inf

    def kill(self, task: TaskRecord, reason: str) -> None:
        if not task.done and task.killed_by is None:
            self.kills.append((task, reason))


@dataclass
class Lifecycle:
    settings: JobSettings
    draining: dict[str, float] = field(default_factory=dict)
    """Hostname to the time by which batch tasks must be gone."""
    braked: bool = False

    def review(self, unit: Unit, now: float) -> Verdict:
        job, verdict = unit.job, Verdict(Phase.LAUNCHED)
        if unit.launching:
            return Verdict(Phase.LAUNCHING)
        succeeded = not job.spec.is_service and any(attempt.succeeded for attempt in unit.attempts)
        if reason := self._unwanted(unit, succeeded):
            for task in unit.tasks():
                verdict.kill(task, reason)
            if any(task.state in ACTIVE for task in unit.tasks()):
                return verdict
            if succeeded:
                verdict.phase = Phase.SUCCEEDED
            else:
                verdict.phase = Phase.FAILED if self._spent(unit) else Phase.STOPPED
            return verdict
        if unit.attempts:
            for attempt in unit.attempts[:-1]:
                for task in attempt.members.values():
                    verdict.kill(task, attempts.SUPERSEDED)
            if not all(map(is_over, unit.current)):
                self._watch(unit, unit.attempts[-1], now, verdict)
                return verdict
            if self._spent(unit):
                verdict.phase = Phase.FAILED
                return verdict
            if job.spec.kill_on_preempt and any(task.killed_by == attempts.PREEMPTED for task in unit.current):
                verdict.phase = Phase.STOPPED
                return verdict
            unit.ready_at = max(unit.ready_at, unit.attempts[-1].ended_at + self._backoff(unit))
        ready_at = math.inf if job.defect else unit.ready_at
        verdict.phase, verdict.wake_at = (Phase.READY, math.inf) if ready_at <= now else (Phase.BACKOFF, ready_at)
        return verdict

    @staticmethod
    def _unwanted(unit: Unit, succeeded: bool) -> str | None:
        job = unit.job
        if succeeded or job.record.outcome:
            return attempts.SUPERSEDED
        if job.record.killed:
            return attempts.JOB_KILLED
        return attempts.SCALED_DOWN if unit.index >= job.unit_count else None

    @staticmethod
    def _spent(unit: Unit) -> bool:
        spec = unit.job.spec
        return not spec.is_service and sum(attempt.failed for attempt in unit.attempts) > spec.retries

    def _watch(self, unit: Unit, attempt: Attempt, now: float, verdict: Verdict) -> None:
        """Kill what is overdue. Once one member of a gang is lost, the others go too."""
        spec, tasks = unit.job.spec, attempt.members.values()
        has_lost_one = any((task.done or task.killed_by) and not task.succeeded for task in tasks)
        broken = has_lost_one or len(tasks) < attempt.size
        for task in tasks:
            if task.done or task.killed_by:
                continue
            if broken:
                verdict.kill(task, attempts.UNREACHABLE if task.state in OUT_OF_TOUCH else attempts.GANG)
                continue
            deadlines = {}
            if task.state in OUT_OF_TOUCH and not self.braked:
                deadlines[attempts.UNREACHABLE] = task.changed_at + self.settings.unreachable_after
            if spec.time_limit and task.started_at is not None and task.state in ACTIVE:
                deadlines[attempts.TIME_LIMIT] = task.started_at + spec.time_limit
            if spec.is_gang and task.state in (TaskState.STAGING, TaskState.STARTING):
                deadlines[attempts.START_TIMEOUT] = task.launched_at + spec.start_timeout
            if not spec.is_service and task.hostname in self.draining:
                deadlines[DRAIN] = self.draining[task.hostname]
            if deadlines:
                reason = min(deadlines, key=deadlines.__getitem__)
                if deadlines[reason] <= now:
                    verdict.kill(task, reason)
                else:
                    verdict.wake_at = min(verdict.wake_at, deadlines[reason])

    def _backoff(self, unit: Unit) -> float:
        """Doubles with each attempt in a row that failed or never got going."""
        spec = unit.job.spec

        def went_wrong(attempt: Attempt) -> bool:
            task = attempt.first
            if not spec.is_service:
                return attempt.failed or not attempt.started
            is_brief = attempt.ended_at - task.launched_at < STABLE_SECONDS
            by_itself = attempt.failed or (task.killed_by is None and (task.succeeded or not attempt.started))
            return is_brief and by_itself and task.labels.get(VERSION_LABEL) == spec.version

        streak = len(list(takewhile(went_wrong, reversed(unit.attempts))))
        if not streak:
            return 0
        return min(self.settings.first_backoff * 2.0 ** min(streak - 1, 30), self.settings.longest_backoff)
