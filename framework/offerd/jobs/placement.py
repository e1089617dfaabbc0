"""A round of placement: goes through the queue in order, asks the quotas, and has the packer seat what they admit."""

import heapq
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from itertools import islice

from offerd.hosts.service import Hosts
from offerd.jobs.entitlement import Quota
from offerd.jobs.faults import report
from offerd.jobs.job import Job, Unit
from offerd.jobs.packing import Packer, Seat
from offerd.jobs.queue import Lane
from offerd.jobs.quotas import ENTITLEMENT, Admission
from offerd.jobs.shapes import Hints
from offerd.jobs.table import JobTable
from offerd.jobs.task_configs import volume_id, volume_labels
from offerd.model.errors import OfferdError, Unavailable
from offerd.model.resources import reservation_name
from offerd.model.units import Amounts, add_amounts

MAX_UNITS_A_ROUND = 400
HOME_SECONDS = 5


class Round:
    def __init__(self, table: JobTable, hosts: Hosts) -> None:
        self._table = table
        self._hosts = hosts
        self._now = table.clock()
        self.packer = Packer(hosts)
        self.budget = MAX_UNITS_A_ROUND
        self.lanes: dict[Job, Lane] = {}
        self.specs: dict[Job, object] = {}
        """Those that the jobs were placed under; an update may come meanwhile."""
        self._set_aside: defaultdict[Quota, Amounts] = defaultdict(dict)
        self._holders = [lane for lane in table.queue.lanes.values() if lane.holds]

    async def run(self) -> None:
        """First within each quota's entitlement; then, if no such work is left waiting, by borrowing."""
        lanes = [lane for lane in self._table.queue.lanes.values() if not lane.impossible]
        await self._go_through(lanes, borrowing=False)
        waiting = {self._table.quotas.leaf(lane.head.spec) for lane in lanes if lane.jobs and lane.entitled}
        borrowers = [lane for lane in lanes if lane.jobs and _may_borrow(lane, waiting)]
        self._set_aside.clear()
        await self._go_through(borrowers, borrowing=True)
        await self.packer.release_spare()

    async def _go_through(self, lanes: list[Lane], borrowing: bool) -> None:
        heap = [(lane.head.rank, lane) for lane in lanes]
        heapq.heapify(heap)
        passed: list[Lane] = []  # left waiting, and not yet overtaken
        while heap and self.budget > 0:
            _, lane = heapq.heappop(heap)
            if not lane.jobs:
                continue
            job = lane.head
            before = len(job.ready)
            has_more = await self._try(lane, job, borrowing)
            if len(job.ready) < before:
                lane.since, lane.overtaken = self._now, False
                for earlier in passed:
                    earlier.overtaken = True
                passed.clear()
            if not has_more:
                passed.append(lane)
            elif lane.jobs:
                heapq.heappush(heap, (lane.head.rank, lane))

    async def _try(self, lane: Lane, job: Job, borrowing: bool) -> bool:
        """A job that cannot be placed must not hold up those behind it."""
        try:
            return await self._serve(lane, job, borrowing)
        except Unavailable:
            raise
        except Exception as error:
            problem = str(error) if isinstance(error, OfferdError) else report(f"placing job {job.name}", error)
            self._table.put_off(job, job.ready.values(), problem)
            return False
        finally:
            self._table.requeue(job)

    async def _serve(self, lane: Lane, job: Job, borrowing: bool) -> bool:
        """Place the job's ready units. Returns whether the lane may have room for more."""
        quotas = self._table.quotas
        leaf = quotas.leaf(job.spec)
        admit = partial(quotas.admit, job, borrowing=borrowing, set_aside=self._set_aside.get(leaf))
        admission = admit()
        lane.entitled, lane.blocked, lane.counts, lane.note = False, None, None, None
        if not admission.units:
            lane.blocked = admission
            if self._is_starving(lane) and quotas.could_admit(job):  # or later jobs would use each bit that frees up
                add_amounts(self._set_aside[leaf], job.unit_amounts)
            return False
        units = list(islice(job.ready.values(), min(admission.units, self.budget)))
        spec = self.specs.setdefault(job, job.spec)
        self.lanes[job] = lane
        placed = await self._pack(lane, job, units, min(lane.units, admission.units, self.budget), admit)
        self.budget -= len(placed) * job.unit_size
        if len(placed) < len(units):
            lane.entitled, lane.counts = not borrowing, self.packer.counts
        return len(placed) == len(units) and job.spec is spec

    async def _pack(
        self, lane: Lane, job: Job, units: list[Unit], expected: int, admit: Callable[[], Admission]
    ) -> list[Unit]:
        spec, hints = job.spec, self._hints(lane, job)
        if spec.volume:
            return [unit for unit in units if await self._pack_with_volume(lane, unit, hints)]
        placed = []
        if spec.is_service:
            homing = [unit for unit in units if unit.home]
            placed = [unit for unit in homing if await self._pack_at_home(lane, unit)]
            units = [unit for unit in units if not unit.launching and not self._insists_on_home(unit)]
        if not units:
            count = 0
        elif spec.total_gpus:
            count = await self.packer.pack_gpus(units[0], hints, lambda: admit().units > 0)
        elif spec.is_gang or spec.spread:
            count = await self.packer.pack_across(job, units, hints)
        else:
            count = await self.packer.pack(job, units, expected, hints)
        return placed + units[:count]

    async def _pack_at_home(self, lane: Lane, unit: Unit) -> bool:
        """The host that an updated instance has left is held for it, and is offered again in a moment."""
        bins = await self.packer.lease(unit.job.shape, 1, _home_hint(unit), only=True)
        if bins:
            self.packer.seat(bins[0], [Seat(unit)])
        else:
            lane.note = f"instance {unit.index} waits a moment for the host that it has just left"
        return bool(bins)

    async def _pack_with_volume(self, lane: Lane, unit: Unit, hints: Hints) -> bool:
        """An instance stays with its volume, however long the volume's host is away."""
        spec, shape, name = unit.job.spec, unit.job.shape, volume_id(unit)
        if not spec.volume:  # an update has just taken it away
            return False
        hints += _home_hint(unit)
        volumes = (await self._hosts.list_volumes(name=name)).volumes
        reservations = [] if volumes else (await self._hosts.list_reservations(limit=100_000)).reservations
        if volumes:
            bins = await self.packer.lease(shape, 1, hints, volume=name)
            away = "" if volumes[0].reachable else ", which is away"
            note = f"instance {unit.index} needs room by its volume on {volumes[0].hostname}{away}"
            lane.note = None if bins else note
        elif any(found.name == reservation_name(volume_labels(unit)) for found in reservations):
            bins = await self.packer.lease(shape, 1, hints, reservation_labels=volume_labels(unit))
        else:
            bins = await self.packer.lease_one(unit.job, shape.plus("disk", spec.volume.size), hints)
        for bin in bins:
            bin.new_volume = not volumes
            self.packer.seat(bin, [Seat(unit)])
        return bool(bins)

    def _hints(self, lane: Lane, job: Job) -> Hints:
        """Its own holds; and those of lower priorities that wait for tasks to end."""
        if not self._holders:
            return ()
        borrowed = (
            (agent_id, hold.id)
            for other in self._holders
            if other.jobs and other.head.spec.priority < job.spec.priority
            for agent_id, hold in other.holds.items()
            if not hold.preempted
        )
        return (*lane.hints, *borrowed)

    def _insists_on_home(self, unit: Unit) -> bool:
        return unit.home is not None and self._now < unit.attempts[-1].ended_at + HOME_SECONDS

    def _is_starving(self, lane: Lane) -> bool:
        return lane.is_starving(self._now - self._table.settings.jobs.reserve_after)


def _may_borrow(lane: Lane, waiting: set[Quota]) -> bool:
    """Only its entitlement is in the way, and no other quota waits within its own."""
    bound = lane.blocked.bound if lane.blocked else None
    return bound is not None and bound.name == ENTITLEMENT and waiting <= {bound.quota}


def _home_hint(unit: Unit) -> Hints:
    return ((unit.home, unit.id),) if unit.home else ()
