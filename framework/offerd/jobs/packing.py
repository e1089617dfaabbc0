"""Packs tasks onto leased hosts. A round fills each host with all that it can, since a launch spends the offer."""

import heapq
import math
from bisect import bisect_left, insort
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import chain
from operator import attrgetter
from typing import Any, NamedTuple

from offerd.hosts.service import Hosts
from offerd.jobs.job import Job, Unit
from offerd.jobs.shapes import Hints, Shape, plain_filter
from offerd.model.errors import OfferdError
from offerd.model.replies import HostOffer
from offerd.model.requests import LeaseRef
from offerd.model.resources import PORTS, REVOCABLE_CPUS, Bundle, attribute_text
from offerd.model.units import MILLI, Amounts, add_amounts

MAX_LEASED_AT_ONCE = 256
GUESSED_TASKS_A_HOST = 8


class Seat(NamedTuple):
    """One task's place."""

    unit: Unit
    member: int = 0
    gpus: int = 0
    """Set where the job's `total_gpus` decides it."""


@dataclass(slots=True, eq=False)
class Bin:
    offer: HostOffer
    free: Amounts
    seats: list[Seat] = field(default_factory=list)
    new_volume: bool = False
    cpus: int = 0
    """Free, once it has seats."""

    @classmethod
    def of(cls, offer: HostOffer) -> "Bin":
        return cls(offer, dict(Bundle.of(offer.resources).total))

    @property
    def agent_id(self) -> str:
        return self.offer.agent_id.value

    def attribute(self, name: str) -> str:
        if name == "hostname":
            return self.offer.hostname
        return next((attribute_text(found) for found in self.offer.attributes if found.name == name), "")

    def ports(self, skip: int) -> Iterator[int]:
        """All that are offered, with the first `skip`, modulo their number, moved to the end."""
        spans = [
            range(span.begin, span.end + 1)
            for resource in self.offer.resources
            if resource.name == PORTS and resource.ranges
            for span in resource.ranges.range
        ]
        skip %= sum(map(len, spans)) or 1
        first, last = [], []
        for span in spans:
            first.append(span[skip:])
            last.append(span[:skip])
            skip = max(0, skip - len(span))
        return chain(*first, *last)

    def room(self, job: Job) -> int:
        """For how many more of the job's tasks."""
        count = job.shape.fits(self.free)
        if count and (most := job.spec.max_per_host):
            count = min(count, most - job.by_agent[self.agent_id] - sum(seat.unit.job is job for seat in self.seats))
        return max(0, count)

    def seat(self, seats: list[Seat]) -> None:
        self.seats += seats
        add_amounts(self.free, seats[0].unit.job.shape.needs, -len(seats))
        self.cpus = _cpus(self.free)


def _cpus(amounts: Amounts) -> int:
    return amounts.get("cpus") or amounts.get(REVOCABLE_CPUS, 0)


_free_cpus = attrgetter("cpus")


class Packer:
    """One round's leases. Whoever makes one must launch on `bins`, or release them."""

    def __init__(self, hosts: Hosts) -> None:
        self._hosts = hosts
        self.bins: list[Bin] = []
        """Those with seats."""
        self.counts: dict[str, int] = {}
        """The tally of the last match."""
        self._open: defaultdict[object, list[Bin]] = defaultdict(list)  # by company, the fullest first
        self._spare: defaultdict[object, list[Bin]] = defaultdict(list)  # leased ahead of need, by shape
        self._unmatched: dict[object, dict[str, int]] = {}  # requests that found no host, with their tallies

    async def pack(self, job: Job, units: list[Unit], expected: int, hints: Hints) -> int:
        """Seat as many of the units as fit, best fit first. `expected` tasks of this shape are waiting in all."""
        company, seated, per_host = (job.shape.company, hints), 0, GUESSED_TASKS_A_HOST
        while seated < len(units):
            bin = self._take_open(company, job)
            if bin is None:
                if not (spare := self._spare[job.shape, hints]):
                    wanted = min(math.ceil((expected - seated) / per_host), MAX_LEASED_AT_ONCE)
                    spare += await self.lease(job.shape, _rounded(wanted), hints)
                if not spare:
                    break
                bin = spare.pop(0)
            if count := min(bin.room(job), len(units) - seated):
                self.seat(bin, [Seat(unit) for unit in units[seated : seated + count]])
                seated, per_host = seated + count, count
                insort(self._open[company], bin, key=_free_cpus)
            else:  # a task that we have not yet seen the end of still counts against `max_per_host`
                await self.release([bin])
                break
        return seated

    async def pack_across(self, job: Job, units: list[Unit], hints: Hints) -> int:
        """Seat a gang whole or not at all; or instances one by one, each where its attribute's value is rarest."""
        spec, company = job.spec, (job.shape.company, hints)
        seats = [Seat(unit, member) for unit in units for member in range(job.unit_size)]
        if spec.spread:  # a random sample of hosts has most of an attribute's values, without leasing the cluster
            fresh = await self.lease(job.shape, max(len(seats), MAX_LEASED_AT_ONCE), hints, ranker="RANDOM")
        else:
            fresh = await self.lease(job.shape, len(seats), hints, ranker="LEAST_AVAILABLE_FIRST")
        room = {bin: count for bin in (*self._open[company], *fresh) if (count := bin.room(job))}
        if spec.is_gang and sum(room.values()) < len(seats):
            seats = []
        groups: defaultdict[str, deque[Bin]] = defaultdict(deque)
        for bin in room:
            groups[bin.attribute(spec.spread) if spec.spread else ""].append(bin)
        used = Counter(job.by_spread)
        heap = [(used[value], value) for value in groups]
        heapq.heapify(heap)
        seated = 0
        while heap and seated < len(seats):
            count, value = heapq.heappop(heap)
            bin = groups[value][0]
            self.seat(bin, [seats[seated]])
            seated, room[bin] = seated + 1, room[bin] - 1
            if not room[bin]:
                groups[value].popleft()
            if groups[value]:
                heapq.heappush(heap, (count + 1, value))
        self._open[company] = sorted([*self._open[company], *(bin for bin in fresh if bin.seats)], key=_free_cpus)
        await self.release([bin for bin in fresh if not bin.seats])
        return seated // job.unit_size

    async def pack_gpus(self, unit: Unit, hints: Hints, is_admitted: Callable[[], bool]) -> int:
        """Seat a gang with one member on each of the hosts that have its GPUs between them."""
        job = unit.job
        await self.release_spare()
        filter = job.shape.filter(0, hints)
        reply = await self._hosts.acquire_slots(job.spec.total_gpus, "best", False, job.name, filter, 0)
        self.counts = reply.filter_result_counts
        bins = [Bin.of(lease.host_offer) for lease in reply.leases]
        job.gpu_hosts = len(bins) or job.gpu_hosts
        if not bins or not is_admitted():
            await self.release(bins)
            return 0
        for member, (bin, lease) in enumerate(zip(bins, reply.leases, strict=True)):
            self.seat(bin, [Seat(unit, member, lease.slots)])
        return 1

    async def lease(self, shape: Shape, count: int, hints: Hints = (), **options: Any) -> list[Bin]:
        """Hosts that were leased ahead of need must not make a later job wait."""
        key = (shape, hints, repr(options) if options else None)
        if key in self._unmatched:
            self.counts = self._unmatched[key]
            return []
        filter = plain_filter(shape, count) if not hints and not options else shape.filter(count, hints, **options)
        reply = await self._hosts.acquire_host_offers(filter, 0)
        if len(reply.host_offers) < count and await self.release_spare():
            await self.release([Bin(offer, {}) for offer in reply.host_offers])
            reply = await self._hosts.acquire_host_offers(filter, 0)
        self.counts = reply.filter_result_counts
        if not reply.host_offers:
            self._unmatched[key] = self.counts
        bins = list(map(Bin.of, reply.host_offers))
        if "gpus" in shape.amounts:
            for bin in bins:
                await self._leave_out_disabled_gpus(bin)
        return bins

    async def lease_one(self, job: Job, shape: Shape, hints: Hints) -> list[Bin]:
        """A host to itself; for a job that spreads, one whose value is rarest."""
        if not (spread := job.spec.spread):
            return await self.lease(shape, 1, hints)
        bins = await self.lease(shape, MAX_LEASED_AT_ONCE, hints, ranker="RANDOM")
        seated = Counter(bin.attribute(spread) for bin in self.bins for seat in bin.seats if seat.unit.job is job)
        used = job.by_spread + seated
        bins.sort(key=lambda bin: used[bin.attribute(spread)])
        await self.release(bins[1:])
        return bins[:1]

    def seat(self, bin: Bin, seats: list[Seat]) -> None:
        if not bin.seats:
            self.bins.append(bin)
        bin.seat(seats)
        for seat in seats:  # now, so that whatever cuts the round short, a seat is never an attempt already used
            if not seat.unit.launching:
                seat.unit.job.begin_attempt(seat.unit)

    async def release_spare(self) -> bool:
        bins = list(chain.from_iterable(self._spare.values()))
        for spare in self._spare.values():
            spare.clear()
        await self.release(bins)
        return bool(bins)

    async def release(self, bins: list[Bin]) -> None:
        if bins:
            await self._hosts.release_host_offers([LeaseRef(id=bin.offer.id.value) for bin in bins])

    async def _leave_out_disabled_gpus(self, bin: Bin) -> None:
        """Mesos offers them all the same."""
        with suppress(OfferdError):  # then the launch fails too, and gives the lease back
            slots = (await self._hosts.list_slots(bin.agent_id)).slots
            if not all(slot.enabled for slot in slots):
                usable = sum(slot.enabled and not slot.container for slot in slots)
                bin.free["gpus"] = min(bin.free["gpus"], usable * MILLI)

    def _take_open(self, company: object, job: Job) -> Bin | None:
        bins = self._open[company]
        for place in range(bisect_left(bins, _cpus(job.shape.needs), key=_free_cpus), len(bins)):
            if bins[place].room(job):
                return bins.pop(place)
        return None


def _rounded(count: int) -> int:
    """Down to a power of two. To the pool each count is new demand, and worth a REVIVE."""
    return 1 << max(count.bit_length() - 1, 0)
