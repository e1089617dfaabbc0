"""A job's progress lives in its tasks' records. This is how they are named, and how an ending is judged."""

from dataclasses import dataclass, field
from typing import NamedTuple

from offerd.model.tasks import OUT_OF_TOUCH, REQUEST, TaskRecord, TaskState

OWNER = "offerd.jobs"
VERSION_LABEL, SIZE_LABEL = "offerd.version", "offerd.size"
SPREAD_LABEL, CHECKED_LABEL = "offerd.spread", "offerd.checked"

# The scheduler's values of `killed_by`.
JOB_KILLED, SCALED_DOWN, SUPERSEDED, UPDATED = "job killed", "scaled down", "superseded", "update"
PREEMPTED, UNREACHABLE, GANG = "preempted", "unreachable", "gang"
START_TIMEOUT, TIME_LIMIT = "start timeout", "time limit"

_FAILURES = (TaskState.FAILED, TaskState.ERROR, TaskState.KILLED)
_HOST_REASONS = ("REASON_AGENT_REMOVED", "REASON_AGENT_RESTARTED", "REASON_AGENT_DRAINING", "REASON_AGENT_DISCONNECTED")
_NOT_ITS_FAULT = (*_HOST_REASONS, "REASON_CONTAINER_PREEMPTED", "REASON_EXECUTOR_REREGISTRATION_TIMEOUT")


class TaskName(NamedTuple):
    """A task's id and its key, so that one attempt can only ever be launched once."""

    job: str
    run: str
    instance: int
    attempt: int

    def __str__(self) -> str:
        return f"{self.job}.{self.run}.{self.instance}.{self.attempt}"

    @classmethod
    def parse(cls, task_id: str) -> "TaskName | None":
        try:
            job, run, instance, attempt = task_id.rsplit(".", 3)
            return cls(job, run, int(instance), int(attempt))
        except ValueError:
            return None


def has_failed(task: TaskRecord) -> bool:
    """Whether its ending uses up an attempt. Preemption, a lost host and a launch that never started do not."""
    if task.killed_by is not None:
        return task.killed_by in (TIME_LIMIT, REQUEST) and not task.succeeded
    return task.state in _FAILURES and not (task.reason or "").startswith(_NOT_ITS_FAULT)


def is_over(task: TaskRecord) -> bool:
    """It has ended, or is out of reach and will be killed if it returns."""
    return task.done or (task.state in OUT_OF_TOUCH and task.killed_by is not None)


def _was_taken(task: TaskRecord) -> bool:
    return is_over(task) and not (task.succeeded or has_failed(task) or task.killed_by in (GANG, JOB_KILLED))


def is_serving(task: TaskRecord) -> bool:
    healthy = task.healthy or CHECKED_LABEL not in task.labels
    return task.state is TaskState.RUNNING and task.killed_by is None and bool(healthy)


def ending(task: TaskRecord) -> str | None:
    """Why it ended, in a few words."""
    if not is_over(task):
        return None
    if task.succeeded:
        return "finished"
    if task.killed_by is not None:
        return "killed on request" if task.killed_by == REQUEST else task.killed_by
    if task.healthy is False:
        return "failed its health check"
    detail = task.message or task.reason or task.state
    if task.never_started:
        return f"never started: {detail}"
    return detail if has_failed(task) else f"lost: {detail}"


@dataclass(slots=True)
class Attempt:
    """One task or, for a gang, one task for each member."""

    number: int
    size: int
    members: dict[int, TaskRecord] = field(default_factory=dict)

    @property
    def succeeded(self) -> bool:
        return len(self.members) == self.size and all(task.succeeded for task in self.members.values())

    @property
    def failed(self) -> bool:
        """A gang that lost a member through no fault of its own has not failed, whatever the others then did."""
        tasks = self.members.values()
        return any(map(has_failed, tasks)) and not any(map(_was_taken, tasks))

    @property
    def started(self) -> bool:
        return all(task.started_at is not None for task in self.members.values())

    @property
    def ended_at(self) -> float:
        return max(task.changed_at for task in self.members.values())

    @property
    def first(self) -> TaskRecord:
        return next(iter(self.members.values()))
