"""Replaces a service's instances, for an update or a drain, within its disruption budget."""

import math
from collections.abc import Container
from dataclasses import dataclass, field

from offerd.jobs.attempts import UPDATED, VERSION_LABEL, ending, has_failed, is_serving
from offerd.jobs.job import Job, Unit
from offerd.model.tasks import ACTIVE, DRAIN, TaskRecord


@dataclass
class Step:
    evictions: list[tuple[Unit, TaskRecord, str]] = field(default_factory=list)
    failure: str | None = None
    """Why the update under way has failed."""
    settled: bool = True
    """Every instance is healthy, at the wanted version, on a host in service."""
    wake_at: float = math.inf


def next_step(job: Job, draining: Container[str], now: float, active_since: float) -> Step:
    """While scheduling is paused, `active_since` is infinite: nothing could replace an instance, so none goes."""
    spec, step, paused = job.spec, Step(), active_since > now
    available, leaving = 0, []
    for unit in job.units[: spec.instances]:
        task = unit.current[0] if unit.attempts else None
        proven_at = unit.serving_since + spec.update.min_healthy
        reason = _why_it_goes(task, spec.version, draining) if task else None
        if task and reason:
            leaving.append((unit, task, reason))
        # One that is about to go is counted for as long as it serves, however young it is.
        available += proven_at <= now or (reason is not None and proven_at < math.inf)
        if reason or proven_at > now:
            step.settled = False
        if proven_at > now:
            step.wake_at = min(step.wake_at, proven_at)
        if job.record.last_good is not None and not paused and not step.failure:
            waiting = proven_at == math.inf and reason is None
            step.failure = _failure(unit, waiting, active_since, now, step)
    if paused or step.failure:
        return step
    spare = available - (spec.instances - spec.max_unavailable)
    for unit, task, reason in sorted(leaving, key=lambda entry: entry[2] != DRAIN):
        if not is_serving(task):
            step.evictions.append((unit, task, reason))
        elif spare > 0:
            step.evictions.append((unit, task, reason))
            spare -= 1
    return step


def _why_it_goes(task: TaskRecord, version: str, draining: Container[str]) -> str | None:
    if task.state not in ACTIVE or task.killed_by is not None:
        return None
    if task.hostname in draining:
        return DRAIN
    return None if task.labels.get(VERSION_LABEL) == version else UPDATED


def _failure(unit: Unit, waiting: bool, active_since: float, now: float, step: Step) -> str | None:
    spec, began = unit.job.spec, unit.job.record.updated_at
    since = max(began, active_since)
    for task in unit.tasks():
        is_new = task.labels.get(VERSION_LABEL) == spec.version and task.launched_at >= began
        if is_new and task.done and (has_failed(task) or (task.succeeded and not task.killed_by)):
            return f"instance {unit.index} ended: {ending(task)}"
        since = max(since, task.changed_at)
    if waiting:
        if now >= since + spec.update.timeout:
            return f"instance {unit.index} was not healthy within {spec.update.timeout:g} s"
        step.wake_at = min(step.wake_at, since + spec.update.timeout)
    return None
