"""Determined's choice of hosts for a number of GPU slots."""

import zlib
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import Literal

from offerd.model.filters import Demand, Result
from offerd.model.units import MILLI
from offerd.pool.agents import Host
from offerd.pool.matching import Counts, Matcher

Fit = Literal["best", "worst"]


@dataclass
class SlotRequest:
    matcher: Matcher
    count: int
    fit: Fit
    mixed_sizes: bool
    task_id: str
    max_zero_slot_tasks: int

    def demand(self, base: Demand) -> Demand:
        """Each host needs what `base` asks, and a GPU if any are wanted."""
        needs = tuple(need for need in base.needs if need[0] != "gpus") + ((("gpus", MILLI),) if self.count else ())
        return base._replace(needs=needs, may_use_scarce=self.count > 0 or base.may_use_scarce, max_hosts=1)

    def choose(self, demand: Demand) -> tuple[list[Host], Counts]:
        """One host with enough empty slots or, failing that, whole unused hosts that add up to the count."""
        sieve = self.matcher.offered(demand)
        hosts = self.matcher.hosts(sieve.rows)
        chosen = _fit_one(hosts, self.count, self.fit, self.task_id, self.max_zero_slot_tasks)
        chosen = chosen or _fit_many(hosts, self.count, self.mixed_sizes, self.task_id)
        self.slots = [_empty(host) for host in chosen] if len(chosen) > 1 else [self.count] * len(chosen)
        """How many of each chosen host's slots the request takes."""
        rest = Result.MAX_HOST_LIMIT if chosen else Result.INSUFFICIENT_OFFER
        counts = Counter(sieve.counts) + Counter({Result.MATCH: len(chosen), rest: len(hosts) - len(chosen)})
        return chosen, dict(counts)


def _fit_one(hosts: list[Host], count: int, fit: Fit, task_id: str, cap: int) -> list[Host]:
    by_score = defaultdict(list)
    for host in hosts:
        agent = host.agent
        empty, capacity = _empty(host), agent.slot_count
        if not count:
            zero_slot_tasks = sum(not task.slots for task in agent.tasks.values())
            if zero_slot_tasks >= cap:
                continue
            if "gpus" not in agent.running:
                empty, capacity = cap - zero_slot_tasks, cap
        if empty >= count:
            by_score[1 / (1 + empty) if fit == "best" else empty / max(capacity, 1)].append(host)
    return [min(by_score[max(by_score)], key=_tie_breaker(task_id))] if by_score else []


def _fit_many(hosts: list[Host], count: int, mixed: bool, task_id: str) -> list[Host]:
    unused = [host for host in hosts if count > 1 and _empty(host) == host.agent.slot_count - _disabled(host)]
    unused.sort(key=_tie_breaker(task_id))
    unused.sort(key=_empty, reverse=True)
    for size, available in Counter(map(_empty, unused)).items():
        if count % size == 0 and size * available >= count:
            return [host for host in unused if _empty(host) == size][: count // size]
    # Each total that the hosts so far can make, with the last host that it takes.
    totals: dict[int, Host | None] = {0: None}
    for host in unused if mixed else ():
        for total in [total + _empty(host) for total in totals]:
            if total <= count:
                totals.setdefault(total, host)
        if count in totals:
            break
    chosen = []
    while last := totals.get(count):
        chosen.append(last)
        count -= _empty(last)
    return chosen[::-1]


def _empty(host: Host) -> int:
    return host.usable.get("gpus", 0) // MILLI


def _disabled(host: Host) -> int:
    return len(host.agent.machine.flags.disabled_slots)


def _tie_breaker(task_id: str) -> Callable[[Host], tuple[int, str]]:
    """Spreads equal choices over the hosts, the same way each time."""
    return lambda host: (zlib.crc32(f"{task_id}/{host.agent.id}".encode()), host.agent.id)
