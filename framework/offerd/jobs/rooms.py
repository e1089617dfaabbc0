"""Makes room for work that waits: holds hosts for a starved job, and preempts for a quota that is owed."""

import logging
from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field

from offerd.hosts.service import Hosts
from offerd.jobs.feasibility import gpu_counts, gpu_hosts
from offerd.jobs.job import Job, Phase, Unit
from offerd.jobs.packing import Bin
from offerd.jobs.preemptor import Preemptor
from offerd.jobs.queue import Hold, Lane
from offerd.jobs.table import JobTable
from offerd.jobs.task_configs import volume_id
from offerd.jobs.victims import Candidate, Debts, Plan, is_owed, make_room, stretched
from offerd.model.errors import OfferdError
from offerd.model.resources import PORTS
from offerd.model.tasks import ACTIVE, TaskState
from offerd.model.units import MILLI, Amounts, add_amounts, to_amounts

log = logging.getLogger(__name__)
RETRY_SECONDS = 5
HOLD_SECONDS = 120
MAX_HOSTS_WEIGHED, MAX_TASKS_A_PLAN = 100_000, 500
EVERYTHING = 2**62


@dataclass
class RoomMaker:
    table: JobTable
    hosts: Hosts
    preemptor: Preemptor
    _holds: int = field(default=0, init=False)

    async def run(self) -> None:
        """Only the first starved job has hosts held, and always a whole set, so two gangs cannot deadlock."""
        table, now = self.table, self.table.clock()
        lanes = table.queue.in_order()
        # A job that would borrow waits for the entitled work of other quotas, so it must keep no hosts from that.
        owed = {table.quotas.leaf(lane.head.spec) for lane in lanes if lane.entitled}
        yielding = {lane for lane in lanes if lane.blocked and owed - {table.quotas.leaf(lane.head.spec)}}
        for lane in [*lanes, *table.queue.emptied]:
            is_needed = bool(lane.jobs) and not table.paused and not lane.impossible and lane not in yielding
            await self._release(lane, [key for key, hold in lane.holds.items() if hold.until <= now or not is_needed])
        table.queue.emptied.clear()
        if table.paused:
            return
        debts = self.preemptor.debts()
        for lane in lanes:
            is_served = any(hold.preempted for hold in lane.holds.values())
            if is_owed(debts) and lane.jobs and lane.entitled and lane.retry_at <= now and not is_served:
                await self._preempt_for(lane, debts)
        for lane in lanes:
            if not lane.jobs or lane.impossible or not lane.is_starving(now - table.settings.jobs.reserve_after):
                continue
            if not lane.holds and lane not in yielding and lane.retry_at <= now and table.quotas.could_admit(lane.head):
                await self._reserve_for(lane)
            if lane.holds:
                break

    async def used(self, bins: Iterable[Bin], lanes: Mapping[Job, Lane]) -> None:
        """A hold ends when the tasks that it was for have been placed."""
        for bin in bins:
            for seat in bin.seats:
                lane = lanes[seat.unit.job]
                if hold := lane.holds.get(bin.agent_id):
                    hold.tasks -= 1
                    if hold.tasks <= 0:
                        await self._release(lane, [bin.agent_id])

    async def _preempt_for(self, lane: Lane, debts: Debts) -> None:
        job, quotas = lane.head, self.table.quotas
        lane.retry_at = self.table.clock() + RETRY_SECONDS
        debtors: dict[Job, Hashable] = {
            other: debtor
            for other in quotas.charged
            if other.spec.is_preemptible
            and (quota := quotas.leaf(other.spec)) is not quotas.leaf(job.spec)
            and (debtor := (quota.path, other.spec.revocable)) in debts
        }
        units = min(lane.units, quotas.admit(job, borrowing=False).units, MAX_TASKS_A_PLAN)
        if not (units and debtors):
            return
        plan, by_id = await self._plan(job, units, debtors, stretched(debts, {}))
        if not (plan and plan.seats):  # what is owed lies scattered; those evicted beyond it can move into the gaps
            plan, by_id = await self._plan(job, 1, debtors, stretched(debts, job.unit_amounts))
        if plan and plan.victims and await self._hold(lane, plan, preempted=True):
            for victim in plan.victims:
                add_amounts(debts[victim.debtor], victim.amounts, -1)
            lane.retry_at = 0
            log.info("preempting %s for job %s", ", ".join(victim.id for victim in plan.victims[:10]), job.name)
            self.preemptor.evict([by_id[victim.id] for victim in plan.victims])

    async def _reserve_for(self, lane: Lane) -> None:
        """Hold the hosts that the fewest batch tasks stand between. A service never ends, so it is not waited for."""
        lane.retry_at = self.table.clock() + RETRY_SECONDS
        batch: dict[Job, Hashable] = {job: None for job in self.table.quotas.charged if not job.spec.is_service}
        anything = {kind: EVERYTHING for job in batch for kind in job.usage}
        plan, _ = await self._plan(lane.head, 1, batch, {None: anything})
        if plan and plan.victims:
            await self._hold(lane, plan, preempted=False)

    def _yielding(self) -> list[Lane]:
        """Those whose holds only wait for tasks to end. They give way to a preemption, or to an earlier job."""
        return [lane for lane in self.table.queue.lanes.values() if any(not h.preempted for h in lane.holds.values())]

    async def _plan(
        self, job: Job, units: int, debtors: dict[Job, Hashable], debts: Debts
    ) -> tuple[Plan | None, dict[str, Unit]]:
        """None if a gang would not have room for all of its members."""
        spec = job.spec
        rooms = (await self.hosts.find_room(job.shape.anywhere().filter(), MAX_HOSTS_WEIGHED)).hosts
        if spec.volume and (homes := await self._volume_hosts(job)):
            rooms = [room for room in rooms if room.agent_id in homes]
        yielded = {agent_id for lane in self._yielding() for agent_id in lane.holds}
        available = {
            room.agent_id: to_amounts(room.available)
            for room in rooms
            if room.status in ("ready", "placing") or room.agent_id in yielded
        }
        needs, tasks = dict.fromkeys(available, job.shape.needs), units * job.unit_size
        most = {host: spec.max_per_host - job.by_agent[host] for host in available} if spec.max_per_host else {}
        if spec.total_gpus:
            sizes, tasks = gpu_hosts(await gpu_counts(self.hosts, job), spec.total_gpus)
            needs = {host: needs[host] | {"gpus": size * MILLI} for host, size in sizes.items() if host in needs}
            most = dict.fromkeys(needs, 1)
        by_id = {unit.id: unit for other in debtors for unit in other.units if unit.phase is Phase.LAUNCHED}
        candidates = filter(None, (_candidate(unit, debtors[unit.job]) for unit in by_id.values()))
        plan = make_room(needs, tasks, available, most, candidates, debts)
        return (None if spec.is_gang and plan.seats.total() < tasks else plan), by_id

    async def _volume_hosts(self, job: Job) -> set[str]:
        names = set(map(volume_id, job.ready.values()))
        volumes = (await self.hosts.list_volumes(limit=100_000)).volumes
        return {volume.agent_id for volume in volumes if volume.name in names}

    async def _hold(self, lane: Lane, plan: Plan, preempted: bool) -> bool:
        until = self.table.clock() + HOLD_SECONDS
        for other in self._yielding():
            await self._release(other, list(other.holds))
        try:
            for agent_id, tasks in plan.seats.items():
                self._holds += 1
                host = await self.hosts.get_host(agent_id)
                hold = lane.holds[agent_id] = Hold(f"room-{self._holds}", host.hostname, tasks, until, preempted)
                await self.hosts.hold_host(agent_id, [hold.id])
        except OfferdError as error:
            log.info("cannot hold room: %s", error)
            await self._release(lane, list(lane.holds))
        return bool(lane.holds)

    async def _release(self, lane: Lane, agent_ids: list[str]) -> None:
        if agent_ids:
            await self.hosts.release_hosts_held_for_tasks([lane.holds.pop(agent_id).id for agent_id in agent_ids])
            self.table.queue.grew = True  # the room is open to others, and no offer will come to say so


def _candidate(unit: Unit, debtor: Hashable) -> Candidate | None:
    tasks = [task for task in unit.current if task.state in ACTIVE]
    if not tasks or any(task.killed_by for task in tasks):
        return None
    by_host: dict[str, Amounts] = {}
    for task in tasks:
        add_amounts(by_host.setdefault(task.agent_id, {}), task.amounts | {PORTS: len(task.ports) * MILLI})
    running = all(task.state is TaskState.RUNNING for task in tasks)
    started_at = max(task.started_at or task.launched_at for task in tasks)
    spec = unit.job.spec
    return Candidate(unit.id, debtor, by_host, spec.revocable, int(running), spec.priority, started_at)
