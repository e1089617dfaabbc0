"""One ACCEPT in the making. Building it changes nothing, so a refusal leaves the lease as it was."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field

from msgspec.structs import replace

from offerd.mesos.calls import Json
from offerd.model.errors import HostUnavailable, InsufficientResources, InvalidTask, TaskIdInUse
from offerd.model.launches import ExecutorInfo, LaunchableTask, TaskConfig, Volume
from offerd.model.messages import Allocation, Id, Mount, Resource
from offerd.model.replies import OperationOutcome
from offerd.model.resources import VOLUME, Tag, amount_of, kind_of, reservation_tag, volume_tag
from offerd.model.tasks import TaskRecord, TaskState
from offerd.model.units import MILLI
from offerd.model.views import Asset
from offerd.pool.agents import Host
from offerd.pool.context import Context
from offerd.pool.index import Index, LabelKey
from offerd.pool.task_info import task_info
from offerd.pool.tasks import TaskTable
from offerd.pool.wallet import Preference, Wallet, for_any_task, for_executor, for_task

_NOT_IN_AN_ID = re.compile(r"[^A-Za-z0-9_.-]+")


@dataclass(slots=True)
class Plan:
    host: Host
    owner: str
    wallet: Wallet
    operations: list[Json] = field(default_factory=list)
    records: list[TaskRecord] = field(default_factory=list)
    """The new tasks."""
    task_ids: list[str] = field(default_factory=list)
    """Every task asked for, in order; a used key gives the existing task's id."""
    labels: dict[LabelKey, int] = field(default_factory=dict)
    """Of the new tasks."""
    holds: list[str] = field(default_factory=list)
    assets: dict[Tag, Asset] = field(default_factory=dict)
    outcomes: list[OperationOutcome] = field(default_factory=list)
    awaited: list[str] = field(default_factory=list)
    """The operations whose feedback the caller waits for."""

    @classmethod
    def on(cls, host: Host, owner: str) -> "Plan":
        return cls(host, owner, Wallet(host.bundle.resources, host.agent.hostname))


class TaskPlanner:
    """Adds the tasks of one request to its plans. They may not share an id or a key."""

    def __init__(self, context: Context, index: Index, tasks: TaskTable) -> None:
        self._context = context
        self._index = index
        self._tasks = tasks
        self._ids: set[str] = set()
        self._keys: set[str] = set()

    def existing(self, owner: str, task: LaunchableTask) -> TaskRecord | None:
        record = self._tasks.by_key(owner, task.key) if task.key is not None else None
        return record if record and not (record.never_started and record.killed_by is None) else None

    def add(self, plan: Plan, tasks: Sequence[LaunchableTask], tags: tuple[Tag, ...]) -> None:
        agent = plan.host.agent
        if not agent.in_service:
            raise HostUnavailable(f"{agent.hostname} is out of service, and takes no new tasks")
        for task in tasks:
            if task.ports or task.config.ports:
                plan.wallet.promised_ports.update(task.ports.values(), (port.value for port in task.config.ports))
        infos: list[Json] = []
        errors: list[tuple[str, InvalidTask]] = []
        for place, task in enumerate(tasks):
            if existing := self.existing(plan.owner, task):
                plan.task_ids.append(existing.id)
                continue
            try:
                infos.append(self._draw(plan, task, tags))
            except InvalidTask as error:
                errors.append((task.task_id or task.key or f"tasks[{place}]", error))
        if errors:
            message = "; ".join(f"task {name}: {error}" for name, error in errors[:5])
            raise type(errors[0][1])(message, invalidTasks=[{"taskId": Id(name)} for name, _ in errors])
        if infos:
            plan.operations.append({"type": "LAUNCH", "launch": {"task_infos": infos}})

    def _draw(self, plan: Plan, task: LaunchableTask, tags: tuple[Tag, ...]) -> Json:
        config, host, context = task.config, plan.host, self._context
        self._check(config, plan)
        task_id = self._identify(task)
        resources = [self._mount(plan.wallet, task.volume)] if task.volume else []
        preference = for_any_task
        if tags or resources:
            named = host.bundle.reservations_for(tags)
            preference = for_task(named.union(filter(None, map(reservation_tag, resources))))
        quantities = config.resource.quantities
        for kind, amount in config.amounts.items():
            resources += plan.wallet.take(kind, amount, preference)
        ports = self._ports(plan.wallet, task, preference, resources) if config.ports or task.ports else {}
        executor = None
        if config.executor:
            executor, charged = self._executor(plan, config.executor, task_id)
            quantities = {kind: quantities.get(kind, 0) + charged.get(kind, 0) for kind in quantities | charged}
        earlier = self._tasks.by_key(plan.owner, task.key) if task.key is not None else None
        record = TaskRecord(
            task_id,
            TaskState.STAGING,
            hostname=host.agent.machine.hostname,
            agent_id=host.agent.id,
            name=config.name or task.key or task_id,
            owner=plan.owner,
            key=task.key,
            attempt=earlier.attempt + 1 if earlier else 1,
            serial=self._tasks.next_serial(),
            role=host.role,
            resources=quantities,
            revocable=config.revocable,
            ports=ports,
            labels=config.label_values,
            slots=self._slots(plan, int(quantities["gpus"])) if "gpus" in quantities else (),
            volume=task.volume.id if task.volume else None,
            executor_id=executor["executor_id"].value if executor else None,
            owner_evicts=task.owner_evicts,
            launched_at=context.now,
            changed_at=context.now,
        )
        plan.records.append(record)
        for label in record.labels.items():
            plan.labels[label] = plan.labels.get(label, 0) + 1
        plan.task_ids.append(task_id)
        plan.holds.append(task.id or task_id)
        return task_info(task, record, resources, executor, context.settings.tasks.kill_grace)

    def _check(self, config: TaskConfig, plan: Plan) -> None:
        for command in (config.command, config.executor and config.executor.command):
            user = command.user if command else None
            if user and user != self._context.mesos.user and user not in self._context.settings.tasks.allowed_users:
                raise InvalidTask(f"user {user!r} is not in tasks.allowed_users")
        rule = config.constraint and config.constraint.rule
        if rule and not self._index.row_satisfies(plan.host.row, rule, plan.labels):
            raise InvalidTask(f"{plan.host.agent.hostname} does not meet its constraint")

    def _identify(self, task: LaunchableTask) -> str:
        stem = task.key or task.config.name or "task"
        task_id = task.task_id or f"{_NOT_IN_AN_ID.sub('_', stem)[:100]}.{self._context.new_id()}"
        if task_id in self._ids or task.key in self._keys:
            raise InvalidTask("its id or key occurs twice in the request")
        if other := self._tasks.records.get(task_id):
            raise TaskIdInUse(f"the id is in use by a task that is {other.state}, and ids are never reused")
        self._ids.add(task_id)
        if task.key is not None:
            self._keys.add(task.key)
        return task_id

    @staticmethod
    def _mount(wallet: Wallet, volume: Volume) -> Resource:
        found = wallet.take_all(lambda resource: volume_tag(resource) == (VOLUME, volume.id))
        if not found or (disk := found[0].disk) is None:
            raise wallet.shortfall(f"volume {volume.id!r}", "no such volume; it is elsewhere, or in use")
        if volume.container_path:
            return replace(found[0], disk=replace(disk, volume=Mount(volume.container_path, "RW")))
        return found[0]

    @staticmethod
    def _ports(
        wallet: Wallet, task: LaunchableTask, preference: Preference, resources: list[Resource]
    ) -> dict[str, int]:
        """A static port is not checked, but is taken if offered so that it is not handed out twice."""
        static = {port.name: port.value for port in task.config.ports if port.value}
        chosen = {name: number for name, number in task.ports.items() if number and name not in static}
        names = dict.fromkeys([*(port.name for port in task.config.ports), *task.ports])
        open_names = [name for name in names if name not in static and name not in chosen]
        pieces, picked = wallet.take_ports(chosen.values(), static.values(), len(open_names), preference)
        resources += pieces
        return static | chosen | dict(zip(open_names, picked, strict=True))

    def _executor(self, plan: Plan, custom: ExecutorInfo, task_id: str) -> tuple[Json, dict[str, float]]:
        """An executor is paid for by the task that starts it. Its description must never vary."""
        executor_id = custom.executor_id or f"offerd-{task_id}"[:255]
        started = {record.executor_id for record in plan.records}
        started.update(running.value for offer in plan.host.offers.values() for running in offer.executor_ids)
        charged: dict[str, float] = {}
        if executor_id not in started:
            for resource in custom.resources:
                plan.wallet.take(kind_of(resource) or resource.name, amount_of(resource), for_executor)
                charged[resource.name] = amount_of(resource) / MILLI
        resources = [replace(resource, allocation_info=Allocation(plan.host.role)) for resource in custom.resources]
        framework_id = Id(self._context.framework_id or "")
        return {"executor_id": Id(executor_id), "framework_id": framework_id, "resources": resources}, charged

    @staticmethod
    def _slots(plan: Plan, count: int) -> tuple[int, ...]:
        agent = plan.host.agent
        planned = {slot for record in plan.records for slot in record.slots}
        slots = [slot for slot in agent.open_slots() if slot not in planned][:count]
        # An offer can come before the update that frees its slot, so only an operator's cap refuses.
        if len(slots) < count and agent.machine.flags.disabled_slots:
            raise InsufficientResources(f"needs {count} gpus, but {agent.hostname} has {len(slots)} slots open")
        slots += [slot for slot in range(agent.slot_count) if slot not in planned and slot not in slots]
        return tuple(slots[:count])
