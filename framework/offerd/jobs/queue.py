"""The queue. Jobs that would fare the same share a lane, so a lane that is stuck costs one match."""

import heapq
from dataclasses import dataclass, field

from offerd.jobs.job import Job
from offerd.jobs.quotas import Admission
from offerd.jobs.shapes import Hints


@dataclass(slots=True)
class Hold:
    """Room on a host that is kept for a lane."""

    id: str
    hostname: str
    tasks: int
    until: float
    preempted: bool
    """Otherwise the room comes as tasks end by themselves, and higher priorities may take it."""


@dataclass(slots=True, eq=False)
class Lane:
    key: object
    since: float
    """When it last placed anything, or began to wait."""
    jobs: dict[Job, int] = field(default_factory=dict)
    """Each with its count of ready units."""
    units: int = 0
    counts: dict[str, int] | None = None
    """The tally of the last match that fell short."""
    blocked: Admission | None = None
    entitled: bool = False
    """It waits for hosts alone, within its quota's entitlement."""
    impossible: str | None = None
    """Why no known host could run it, even if empty."""
    checked_at: float | None = None
    note: str | None = None
    overtaken: bool = False
    holds: dict[str, Hold] = field(default_factory=dict)
    """By agent id."""
    retry_at: float = 0
    """When to look again for room to hold or to preempt."""
    _order: list[tuple[int, int, Job]] = field(default_factory=list)
    _pushes: int = 0

    @property
    def head(self) -> Job:
        while self._order[0][2] not in self.jobs:
            heapq.heappop(self._order)
        return self._order[0][2]

    @property
    def hints(self) -> Hints:
        return tuple((agent_id, hold.id) for agent_id, hold in self.holds.items())

    def is_starving(self, cutoff: float) -> bool:
        """Later jobs have gone ahead of it, and it has placed nothing since the cutoff."""
        return self.overtaken and self.since <= cutoff

    def count(self, job: Job, units: int) -> None:
        before = self.jobs.pop(job, 0)
        self.units += units - before
        if units:
            self.jobs[job] = units
            if not before:
                self._pushes += 1
                heapq.heappush(self._order, (job.record.order, self._pushes, job))


class Queue:
    def __init__(self) -> None:
        self.lanes: dict[object, Lane] = {}
        self.lane_of: dict[Job, Lane] = {}
        self.emptied: list[Lane] = []
        """Those with holds that are yet to be released."""
        self.grew = False
        """Since the last round began."""

    @property
    def units(self) -> int:
        return sum(lane.units for lane in self.lanes.values())

    def update(self, job: Job, now: float) -> Lane | None:
        """Take in a change to the job's ready units or its spec."""
        lane, key = self.lane_of.get(job), lane_key(job) if job.ready else None
        if lane and lane.key != key:
            lane.count(job, 0)
            del self.lane_of[job]
            if not lane.jobs:
                del self.lanes[lane.key]
                if lane.holds:
                    self.emptied.append(lane)
        if not job.ready:
            return None
        if (lane := self.lanes.get(key)) is None:
            lane = self.lanes[key] = Lane(key, now)
        self.lane_of[job] = lane
        self.grew |= len(job.ready) > lane.jobs.get(job, 0)
        lane.count(job, len(job.ready))
        return lane

    def in_order(self) -> list[Lane]:
        return sorted(self.lanes.values(), key=lambda lane: lane.head.rank)

    def ahead_of(self, job: Job) -> int:
        return sum(other.rank < job.rank for other in self.lane_of)


def lane_key(job: Job) -> object:
    """How a service, a gang or a job that spreads fares depends on more than its shape, so it has its own lane."""
    spec = job.spec
    is_plain = not (spec.is_service or spec.is_gang or spec.spread)
    return job.shape, spec.priority, spec.quota, spec.is_preemptible, spec.controller, is_plain or job.name
