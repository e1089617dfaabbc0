"""A job: what is stored of it, and what follows from its tasks' records."""

import asyncio
import enum
import math
from collections import Counter, OrderedDict
from collections.abc import Iterator
from dataclasses import dataclass, field
from operator import itemgetter
from typing import Any, Literal

import msgspec
from msgspec.structs import replace

from offerd.hosts.operation import DEFAULT_OWNER
from offerd.jobs.attempts import SIZE_LABEL, SPREAD_LABEL, Attempt, TaskName
from offerd.jobs.shapes import Shape
from offerd.jobs.spec import JobSpec
from offerd.model.errors import Conflict
from offerd.model.tasks import ACTIVE, TERMINAL, TaskRecord, TaskState
from offerd.model.units import MILLI, Amounts, add_amounts

JobState = Literal["pending", "running", "succeeded", "failed", "killed"]


_STARTED = frozenset(TaskState) - TERMINAL - {TaskState.STAGING, TaskState.STARTING}


class JobRecord(msgspec.Struct, frozen=True, omit_defaults=True):
    spec: dict[str, Any]
    run: str
    """Tells this run's tasks from those of an earlier job with the same name."""
    order: int
    submitted_at: float
    killed: bool = False
    outcome: JobState | None = None
    ended_at: float | None = None
    last_good: dict[str, Any] | None = None
    """While a service is being updated, the spec to roll back to."""
    updated_at: float = 0
    update_failure: str | None = None
    owner: str = DEFAULT_OWNER


class Phase(enum.IntEnum):
    BACKOFF = enum.auto()
    READY = enum.auto()
    LAUNCHING = enum.auto()
    LAUNCHED = enum.auto()
    SUCCEEDED = enum.auto()
    FAILED = enum.auto()
    STOPPED = enum.auto()


_NO_UNITS = dict.fromkeys(Phase, 0)
_open_counts = itemgetter(Phase.BACKOFF, Phase.READY, Phase.LAUNCHING, Phase.LAUNCHED)


@dataclass(slots=True, eq=False)
class Unit:
    """What is placed and retried as one: an instance, or a whole gang."""

    job: "Job"
    index: int
    phase: Phase = Phase.STOPPED
    attempts: list[Attempt] = field(default_factory=list)
    launched: int = 0
    """The highest attempt number that has been used."""
    launching: bool = False
    """The records of attempt `launched` are on their way."""
    ready_at: float = 0
    home: str | None = None
    """An agent that is held for its next attempt."""
    serving_since: float = math.inf

    @property
    def id(self) -> str:
        return f"{self.job.name}/{self.index}"

    @property
    def current(self) -> list[TaskRecord]:
        return list(self.attempts[-1].members.values()) if self.attempts else []

    def tasks(self) -> Iterator[TaskRecord]:
        for attempt in self.attempts:
            yield from attempt.members.values()


class Job:
    def __init__(self, record: JobRecord, spec: JobSpec, shape: Shape) -> None:
        self.record = record
        self.spec = spec
        self.shape = shape
        self.name = spec.name
        self.units: list[Unit] = []
        self.ready: OrderedDict[int, Unit] = OrderedDict()
        self.phases = _NO_UNITS.copy()
        self.usage: Amounts = {}
        self.by_agent: Counter[str] = Counter()
        self.by_spread: Counter[str] = Counter()
        self.gpu_hosts = 1
        """With `total_gpus`, how many hosts that last took, which is how many members its quota must admit."""
        self.started = 0
        """Tasks that have reached RUNNING and not ended."""
        self.waiters: set[asyncio.Future[None]] = set()
        self.problem: str | None = None
        """Why the last launch could not be made."""
        self.defect: str | None = None
        """What is wrong with its stored spec. Its tasks run on, and no more are launched."""
        self.steer_at = -math.inf

    @property
    def valid_spec(self) -> JobSpec:
        if self.defect:
            raise Conflict(f"job {self.name}: {self.defect}; submit it again")
        return self.spec

    @property
    def unit_count(self) -> int:
        return 1 if self.spec.is_gang else self.spec.instances

    @property
    def unit_size(self) -> int:
        """Tasks in a unit."""
        if self.spec.total_gpus:
            return self.gpu_hosts
        return self.spec.instances if self.spec.gang else 1

    @property
    def unit_amounts(self) -> Amounts:
        if not self.spec.is_gang:
            return self.shape.amounts
        amounts = {kind: amount * self.unit_size for kind, amount in self.shape.amounts.items()}
        return amounts | {"gpus": self.spec.total_gpus * MILLI} if self.spec.total_gpus else amounts

    @property
    def rank(self) -> tuple[int, int]:
        """Its place in the queue, which it keeps when it is requeued."""
        return -self.spec.priority, self.record.order

    @property
    def outcome(self) -> JobState | None:
        """How it has ended, if it has."""
        phases = self.phases
        if self.record.outcome or any(_open_counts(phases)):
            return self.record.outcome
        if self.record.killed:
            return "killed"
        if self.spec.is_service:
            return None
        if phases[Phase.FAILED]:
            return "failed"
        return "killed" if phases[Phase.STOPPED] else "succeeded"

    @property
    def state(self) -> JobState:
        if self.record.outcome:
            return self.record.outcome
        between_tasks = self.phases[Phase.LAUNCHED] and (self.phases[Phase.SUCCEEDED] or self.phases[Phase.FAILED])
        return "running" if self.started or between_tasks or not self.unit_count else "pending"

    def announce(self) -> None:
        """Wake those who wait for it to end."""
        for waiter in self.waiters:
            if not waiter.done():
                waiter.set_result(None)

    def grow_to(self, count: int) -> None:
        """Units are never dropped, so a service that is scaled down and up again goes on with its attempt numbers."""
        for index in range(len(self.units), count):
            self.units.append(Unit(self, index))
            self.phases[Phase.STOPPED] += 1

    def unit_for(self, name: TaskName) -> Unit:
        index = 0 if self.spec.is_gang else name.instance
        if index >= len(self.units):
            self.grow_to(index + 1)
        return self.units[index]

    def set_phase(self, unit: Unit, phase: Phase) -> None:
        self.phases[unit.phase] -= 1
        self.phases[phase] += 1
        unit.phase = phase
        if phase is Phase.READY:
            self.ready[unit.index] = unit
        else:
            self.ready.pop(unit.index, None)

    def begin_attempt(self, unit: Unit) -> None:
        unit.launching, unit.launched = True, unit.launched + 1
        self.set_phase(unit, Phase.LAUNCHING)

    def task_name(self, unit: Unit, member: int) -> TaskName:
        return TaskName(self.name, self.record.run, unit.index + member, unit.launched)

    def observe(self, name: TaskName, task: TaskRecord) -> Unit:
        """Take in a task's latest record."""
        unit = self.unit_for(name)
        for attempt in reversed(unit.attempts):
            if attempt.number == name.attempt:
                break
        else:
            unit.attempts.append(attempt := Attempt(name.attempt, int(task.labels.get(SIZE_LABEL, 1))))
            if len(unit.attempts) > 1:
                unit.attempts.sort(key=lambda attempt: attempt.number)
        old = attempt.members.get(name.instance)
        if old and old.killed_by and not task.killed_by and not task.done:  # an event from before we asked
            task = replace(task, killed_by=old.killed_by)
        attempt.members[name.instance] = task
        self.started += (task.state in _STARTED) - (old is not None and old.state in _STARTED)
        was_active, is_active = old is not None and old.state in ACTIVE, task.state in ACTIVE
        if was_active != is_active:
            self._count(task, 1 if is_active else -1)
        if name.attempt >= unit.launched:
            unit.launched = name.attempt
            unit.launching = unit.launching and len(attempt.members) < attempt.size
        return unit

    def _count(self, task: TaskRecord, change: int) -> None:
        """A task's resources, agent and labels never change."""
        add_amounts(self.usage, task.amounts, change)
        add_amounts(self.by_agent, {task.agent_id: change})
        if (value := task.labels.get(SPREAD_LABEL)) is not None:
            add_amounts(self.by_spread, {value: change})
