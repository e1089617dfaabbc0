"""The scheduler's loop: follows tasks and offers, and carries out what the job table calls for."""

import asyncio
import logging
import math
from collections.abc import Coroutine
from contextlib import aclosing, suppress
from typing import Any

import msgspec
from msgspec.structs import replace

from offerd.hosts.service import Hosts
from offerd.jobs.attempts import OWNER, PREEMPTED, UPDATED
from offerd.jobs.dispatch import Dispatcher
from offerd.jobs.feasibility import obstacle
from offerd.jobs.job import JobRecord, Unit
from offerd.jobs.placement import Round
from offerd.jobs.preemptor import PREEMPTIONS, Preemptor
from offerd.jobs.rooms import RoomMaker
from offerd.jobs.settings import QuotaSpec
from offerd.jobs.table import JOBS, JobTable
from offerd.jobs.views import Preemption
from offerd.model.errors import ConfigError, InvalidRequest, KillsDisabled, OfferdError, WatchOverflow
from offerd.model.replies import HostState, HostStateEvent
from offerd.model.requests import KillAndReserveEntry, Queue
from offerd.model.tasks import TaskRecord
from offerd.model.units import MAX_QUANTITY, Amounts, add_amounts, to_amounts, to_quantities

log = logging.getLogger(__name__)

QUOTAS, SCHEDULER = "quotas", "scheduler"
TICK_SECONDS, RECHECK_SECONDS, KILL_RETRY_SECONDS = 1, 5, 5
UNITS_A_TURN, MAX_LAUNCHES = 2000, 8
LEAST_HOSTS_FOR_BRAKE = 3


class Switches(msgspec.Struct, frozen=True):
    paused: bool = False
    preempting: bool = True


class Scheduler:
    def __init__(self, table: JobTable, hosts: Hosts) -> None:
        self.table = table
        self.hosts = hosts.as_owner(OWNER)
        self.preemptor = Preemptor(table, self.hosts)
        self.loaded = asyncio.Event()
        """Every job has been matched with its tasks' records."""
        self._rooms = RoomMaker(table, self.hosts, self.preemptor)
        self._dispatcher = Dispatcher(table, self.hosts)
        self._switches = Switches()
        self._wake = asyncio.Event()
        self._queued = asyncio.Event()
        self._idle = asyncio.Event()
        self._launches: set[asyncio.Task[None]] = set()
        self._redrained: set[str] = set()
        self._next_tick = self._entitled_at = self._capacity_at = -math.inf
        self._round_due = self._brake_released = False

    async def restore(self) -> None:
        table, journal = self.table, self.table.journal
        stored = {path: QuotaSpec.model_validate(spec) for path, spec in (await journal.load(QUOTAS, dict)).items()}
        try:
            table.quotas.define(stored | table.settings.quotas)
        except InvalidRequest as error:
            raise ConfigError(str(error)) from None
        table.restore((await journal.load(JOBS, JobRecord)).values())
        queued = sorted((await journal.load(PREEMPTIONS, Preemption)).values(), key=lambda entry: entry.at)
        self.preemptor.queued.update((entry.task_id, entry) for entry in queued)
        self._apply((await journal.load(SCHEDULER, Switches)).get(SCHEDULER, Switches()))

    # For requests

    def wake(self) -> None:
        self._round_due = True
        self._idle.clear()
        self._wake.set()

    async def caught_up(self) -> None:
        """Return when the scheduler has dealt with all that it knows of, or has been busy for a second."""
        self.wake()
        self._next_tick = -math.inf
        with suppress(TimeoutError):
            async with asyncio.timeout(TICK_SECONDS):
                await self._idle.wait()

    def switch(self, **switches: bool) -> None:
        self._apply(replace(self._switches, **switches))
        self.table.journal.write({SCHEDULER: {SCHEDULER: self._switches}})

    def release_brake(self) -> None:
        self._brake_released = True

    async def refresh_quotas(self) -> None:
        """The root has what the agents have, less what other frameworks and owners hold."""
        table, now = self.table, self.table.clock()
        if now >= self._capacity_at + TICK_SECONDS:
            usage = table.quotas.root.usage
            ours = add_amounts(dict(usage.allocation), usage.slack_allocation)
            ledger = (await self.hosts.ledger(limit=0)).resources
            reach = to_amounts({kind: balance.total - balance.unavailable for kind, balance in ledger.items()})
            running = to_amounts({kind: balance.running for kind, balance in ledger.items()})
            capacity = {
                kind: amount - max(0, running.get(kind, 0) - ours.get(kind, 0)) for kind, amount in reach.items()
            }
            table.quotas.changed |= capacity != table.quotas.capacity
            table.quotas.capacity, self._capacity_at = capacity, now if capacity else -math.inf
        if table.quotas.changed:
            table.quotas.refresh()
            self._entitled_at = now

    def _apply(self, switches: Switches) -> None:
        self._switches = switches
        self.table.set_paused(switches.paused)
        self.preemptor.running = switches.preempting and self.table.settings.preemption.enabled

    # The loop

    async def run(self) -> None:
        async with asyncio.TaskGroup() as self._group:
            self._group.create_task(self._follow_events(), name="jobs: task events")
            self._group.create_task(self._follow_offers(), name="jobs: offer arrivals")
            await self.loaded.wait()
            while True:
                self._wake.clear()
                try:
                    await self._turn()
                except OfferdError as error:  # no master, or no store; both are logged where they arise
                    log.debug("the scheduler's turn was cut short: %s", error)
                    await asyncio.sleep(TICK_SECONDS)
                await self._rest()

    async def _rest(self) -> None:
        table = self.table
        if table.is_busy or (self._round_due and len(self._launches) < MAX_LAUNCHES):
            return await asyncio.sleep(0)
        self._idle.set()
        wake_at = min(table.timers.earliest, self._next_tick)
        with suppress(TimeoutError):
            async with asyncio.timeout(min(max(wake_at - table.clock(), 0.001), 3600)):
                await self._wake.wait()
        return None

    async def _turn(self) -> None:
        table = self.table
        while self._redrained:
            table.revisit(
                (await self.hosts.list_tasks(OWNER, done=False, hostname=self._redrained.pop(), limit=100_000)).tasks
            )
        table.review(UNITS_A_TURN)
        await self._kill()
        if table.to_forget:
            ids, table.to_forget = table.to_forget[:UNITS_A_TURN], table.to_forget[UNITS_A_TURN:]
            self._spawn("forget tasks", self._forget(ids))
        is_tick = table.clock() >= self._next_tick
        if is_tick:
            self._next_tick = table.clock() + TICK_SECONDS
        if (self._round_due or is_tick) and len(self._launches) < MAX_LAUNCHES:
            self._round_due = False
            await self._place()
        if is_tick:
            await self._tick()
        if table.queue.lanes or table.queue.emptied or table.out_of_touch or self.preemptor.over_since:
            self._next_tick = min(self._next_tick, table.clock() + TICK_SECONDS)
            self._queued.set()
        elif is_tick:
            self._next_tick = math.inf

    async def _follow_events(self) -> None:
        while True:
            try:
                async with aclosing(self.hosts.watch_events(snapshot=True)) as messages:
                    async for message in messages:
                        if (event := message.mesos_task_update) is None:
                            if message.sequence is not None:
                                self.loaded.set()
                        elif event.task:
                            self._observe(event.task)
                        elif event.host_event:
                            self._host_changed(event.host_event.hostname, event.host_event.host_state_event)
            except WatchOverflow:
                log.warning("the scheduler fell behind the task events, and reads all tasks again")
                self.table.lifecycle.draining.clear()
            except OfferdError:
                await asyncio.sleep(TICK_SECONDS)

    def _observe(self, task: TaskRecord) -> None:
        if task.owner == OWNER:
            self.table.observe(task)
            self._round_due |= task.done or task.killed_by is not None
            self._wake.set()
        self.preemptor.observe(task)

    def _host_changed(self, hostname: str, event: HostStateEvent | None) -> None:
        if event and event.state is HostState.DRAINING and event.deadline is not None:
            self.table.lifecycle.draining[hostname] = event.deadline
            self._redrained.add(hostname)
        elif event:
            self.table.lifecycle.draining.pop(hostname, None)
        self.wake()

    async def _follow_offers(self) -> None:
        arrivals = 0
        while True:
            await self._queued.wait()
            with suppress(OfferdError):
                arrivals = (await self.hosts.wait_for_offers(arrivals)).offers
            if self.table.queue.lanes:
                self.wake()
            else:
                self._queued.clear()
            await asyncio.sleep(0)

    # Carrying out

    async def _kill(self) -> None:
        table = self.table
        while table.kills:
            reason, units = table.kills.popitem()
            tasks = [
                task
                for unit in dict.fromkeys(filter(None, units.values()))
                for task in unit.tasks()
                if task.id in units
            ]
            try:
                if reason == UPDATED:
                    await self._kill_in_place(tasks, units)
                else:
                    await self.hosts.kill_tasks(list(units), reason)
            except OfferdError as error:
                self.preemptor.counts["failed",] += len(units) * (
                    reason == PREEMPTED and isinstance(error, KillsDisabled)
                )
                for unit in filter(None, units.values()):
                    table.timers.set(unit.id, table.clock() + KILL_RETRY_SECONDS)
                continue
            # The events that say so may be a moment away, and a budget must not be spent twice meanwhile.
            for unit in dict.fromkeys(filter(None, units.values())):
                for task in list(unit.tasks()):
                    if task.id in units and not task.done and task.killed_by is None:
                        self._observe(replace(task, killed_by=reason))

    async def _kill_in_place(self, tasks: list[TaskRecord], units: dict[str, Unit | None]) -> None:
        entries = []
        for task in tasks:
            if unit := units[task.id]:
                unit.home = task.agent_id
                entries.append(KillAndReserveEntry(task_id=task.id, id=unit.id, host_to_reserve=task.agent_id))
        await self.hosts.kill_and_reserve_tasks(entries, UPDATED)

    async def _forget(self, task_ids: list[str]) -> None:
        with suppress(OfferdError):  # one has come back to life, or the store is failing; a restart tries again
            await self.hosts.forget_tasks(task_ids)

    async def _place(self) -> None:
        table = self.table
        if table.paused or not table.queue.lanes:
            return
        # Working out entitlements takes time in proportion to the quotas, so with many it is done less often.
        if table.quotas.specs and table.clock() >= self._entitled_at + len(table.quotas.tree) * 0.0005:
            await self.refresh_quotas()
        round = Round(table, self.hosts)
        try:
            await round.run()
        finally:
            bins = round.packer.bins
            for group in filter(
                None, [[bin for bin in bins if not bin.new_volume], *([bin] for bin in bins if bin.new_volume)]
            ):
                self._spawn("launch", self._dispatcher.launch(group, round.specs))
            await round.packer.release_spare()
        self._round_due |= round.budget <= 0
        await self._rooms.used(round.seated)
        await self._check_feasibility()

    def _spawn(self, name: str, coroutine: Coroutine[Any, Any, None]) -> None:
        def finished(task: asyncio.Task[None]) -> None:
            self._launches.discard(task)
            self._round_due |= self.table.is_busy
            self._wake.set()

        task = self._group.create_task(coroutine, name=f"jobs: {name}")
        self._launches.add(task)
        task.add_done_callback(finished)

    async def _check_feasibility(self) -> None:
        """A job that no host could run is neither matched again nor counted as demand, until the hosts change."""
        now = self.table.clock()
        for lane in list(self.table.queue.lanes.values()):
            is_stuck = lane.impossible or lane.blocked or lane.counts is not None
            if lane.jobs and is_stuck and (lane.checked_at is None or now >= lane.checked_at + RECHECK_SECONDS):
                before, lane.checked_at = lane.impossible, now
                lane.impossible = await obstacle(self.hosts, lane.head)
                if bool(before) != bool(lane.impossible):
                    lane.entitled, self._round_due = False, True
                    for job in list(lane.jobs):
                        self.table.requeue(job)

    async def _tick(self) -> None:
        table = self.table
        await self._check_brake()
        if table.quotas.specs:
            await self.refresh_quotas()
        await self._rooms.run()
        await self._report_queues()

    async def _check_brake(self) -> None:
        """When much of the cluster vanishes at once, the fault is more likely in the network than in the hosts."""
        table = self.table
        away = len({task.agent_id for task in table.out_of_touch.values()})
        braked = away >= LEAST_HOSTS_FOR_BRAKE and away > table.settings.jobs.brake * (
            away + (await self.hosts.status()).hosts
        )
        self._brake_released &= braked
        braked &= not self._brake_released
        if braked != table.lifecycle.braked:
            log.warning(
                "%d hosts are unreachable; their tasks are %s replaced", away, "not" if braked else "again to be"
            )
            table.lifecycle.braked = braked
            table.revisit(table.out_of_touch.values())

    async def _report_queues(self) -> None:
        lengths = {"PENDING": 0, "QUEUED": 0}
        amounts: dict[str, Amounts] = {"PENDING": {}, "QUEUED": {}}
        shortages: dict[str, Amounts] = {}
        for lane in self.table.queue.lanes.values():
            job, state = lane.head, "PENDING" if lane.blocked or lane.impossible or self.table.paused else "QUEUED"
            lengths[state] += lane.units * job.unit_size
            add_amounts(amounts[state], job.unit_amounts, lane.units)
            for agent_id, hold in lane.holds.items():
                add_amounts(shortages.setdefault(agent_id, {}), job.shape.amounts, hold.tasks)
        queues: Any = {state: Queue(length=lengths[state], resources=_bounded(amounts[state])) for state in lengths}
        await self.hosts.set_queues(queues)
        await self.hosts.set_shortages({agent_id: _bounded(amounts) for agent_id, amounts in shortages.items()})


def _bounded(amounts: Amounts) -> dict[str, float]:
    return {kind: min(amount, MAX_QUANTITY) for kind, amount in to_quantities(amounts).items()}
