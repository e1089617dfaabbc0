"""Whether the known hosts could ever run a job, were they empty."""

from collections import Counter

from offerd.hosts.service import Hosts
from offerd.jobs.job import Job
from offerd.jobs.shapes import plain_filter
from offerd.model.filters import Result
from offerd.model.resources import Bundle
from offerd.model.units import MILLI, Amounts

WORDS = {
    Result.MATCH: "could take it",
    Result.MAX_HOST_LIMIT: "could take it",
    Result.STATUS: "out of service, or kept for other work",
    Result.NO_OFFER: "not on offer (full, or with another framework)",
    Result.INSUFFICIENT_OFFER: "without enough free",
    Result.INSUFFICIENT_TOTAL: "too small",
    Result.SCARCE: "kept for GPU work",
    Result.CONSTRAINTS: "ruled out by its constraints",
}


def in_words(counts: dict[str, int]) -> str:
    grouped: Counter[str] = Counter()
    for result, count in counts.items():
        grouped[WORDS[Result(result)]] += count
    return ", ".join(
        f"{count} host{'' if count == 1 else 's'} {words}" for words, count in grouped.most_common() if count
    )


async def obstacle(hosts: Hosts, job: Job) -> str | None:
    """Why no host in service could ever run it. With no host known yet, nothing can be said.

    It also notes on a job with `total_gpus` the fewest hosts that would do.
    """
    spec = job.spec
    counts = await tally_if_empty(hosts, job)
    capable = counts.get(Result.MATCH, 0)
    if not counts:
        return None
    if not capable:
        hosts_meant = "host in service" if counts.get(Result.STATUS) else "known host"
        return f"no {hosts_meant} could ever run it: {in_words(counts)}"
    if spec.total_gpus:
        parts, job.gpu_hosts = gpu_hosts(await gpu_counts(hosts, job), spec.total_gpus)
        if not parts:
            return f"no known host has {spec.total_gpus} GPUs, and no set of equal hosts has exactly as many"
    elif spec.is_gang and capable < spec.instances:
        most = spec.max_per_host or spec.instances
        room = sum(min(job.shape.fits(total), most) for total in (await _totals(hosts, job)).values())
        if room < spec.instances:
            return f"no known hosts could ever run it whole: empty, they fit {room} of its {spec.instances} members"
    return None


async def tally_if_empty(hosts: Hosts, job: Job) -> dict[str, int]:
    shape = job.shape.anywhere()
    if job.spec.volume and not (await hosts.list_volumes(name=f"{job.name}.0")).volumes:
        shape = shape.plus("disk", job.spec.volume.size)
    return (await hosts.explain(plain_filter(shape, 0))).ever


async def gpu_counts(hosts: Hosts, job: Job) -> dict[str, int]:
    return {agent_id: total.get("gpus", 0) // MILLI for agent_id, total in (await _totals(hosts, job)).items()}


def gpu_hosts(counts: dict[str, int], wanted: int) -> tuple[dict[str, int], int]:
    """The hosts that could take part in a job of `wanted` GPUs, each with its part; and how many it takes."""
    if single := {agent_id: wanted for agent_id, count in counts.items() if count >= wanted}:
        return single, 1
    for size, available in sorted(Counter(counts.values()).items(), reverse=True):
        if size and wanted % size == 0 and size * available >= wanted:
            return {agent_id: size for agent_id, count in counts.items() if count == size}, wanted // size
    return {}, 1


async def _totals(hosts: Hosts, job: Job) -> dict[str, Amounts]:
    """Of the hosts that it may use. GetHosts does not keep GPU hosts for GPU work, so that is left to `find_room`."""
    filter = job.shape.anywhere().filter()
    usable = {room.agent_id for room in (await hosts.find_room(filter, 100_000)).hosts}
    found = (await hosts.get_hosts(filter)).hosts
    return {host.agent_id.value: Bundle.of(host.resources).total for host in found if host.agent_id.value in usable}
