"""Matching, against Peloton's quoted figures: on the pool itself, through the host service and over HTTP."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass

from benchmarks import bare_pool
from benchmarks.child import Child, in_fresh_process, spawned
from benchmarks.claims import CLAIMS, RANKERS, Quote, cpu_a_call, own_cpu
from benchmarks.cluster import make_cluster
from benchmarks.daemon import INTERFACES, TASK, running_daemon, through
from benchmarks.master import FINISHED, replaying_master
from benchmarks.options import Options
from benchmarks.report import Row, Table, against, check, figure
from offerd import HostFilter, Hosts

OFFER_QUOTES = {bare_pool.ADD: Quote(19, 8), bare_pool.ADD_AGAIN: Quote(19, 8), bare_pool.RESCIND: Quote(7.8, 3.5)}
MEMORY_QUOTE = Quote(4, 4)
POOL_METHOD = (
    "CPU in µs. Each claim is followed by its release, and the pool settles after each; offers and rescinds settle"
    " in hundreds. Spending takes a host's offers and plans no task. Memory is what tracemalloc counts, decoding"
    " caches included. Peloton's figures are for the regular cluster of 10,000 hosts."
)
SERVICE_METHOD = (
    "CPU in µs, of the whole daemon and, over HTTP, of the Python client too. Here spending is a durable launch,"
    " with its ACCEPT, its TASK_FINISHED and the host's new offer. Offers and rescinds come only from the master."
)


@dataclass
class ServiceRow:
    name: str
    by_interface: list[list[float]]

    def cells(self) -> list[str]:
        return [self.name, *map(figure, self.by_interface)]


async def run(options: Options) -> list[Table]:
    def row(name: str, samples: Sequence[float], quote: Quote) -> Row:
        return Row(name, samples, [quote.peloton], limit=quote.goal) if options.has_goals else Row(name, samples)

    rows = []
    for cluster in options.with_irregular():
        repeats = [await in_fresh_process(bare_pool.time_offers, cluster) for _ in range(options.repeats)]
        for name, quote in OFFER_QUOTES.items():
            rows.append(row(f"{name} ({cluster.cluster_name})", [repeat[name] for repeat in repeats], quote))
        memory = await in_fresh_process(bare_pool.weigh_host, cluster)
        rows.append(row(f"Memory a host with its agent record, in kB ({cluster.cluster_name})", [memory], MEMORY_QUOTE))
    claims = await in_fresh_process(bare_pool.time_claims, options)
    rows += [row(f"{c.name}: {order}", claims[c.name, order], c.quote) for c in CLAIMS for order in RANKERS]
    return [
        Table(f"Matching on the pool ({options.cluster_name})", POOL_METHOD, against("Peloton, quoted"), rows),
        Table("Matching through the host service", SERVICE_METHOD, ["Row", *INTERFACES], await _service_rows(options)),
    ]


async def _service_rows(options: Options) -> list[ServiceRow]:
    nodes, rows = make_cluster(options), []
    async with spawned(replaying_master, options) as master, spawned(running_daemon, await master.address()) as daemon:
        await master.offer_all(100)
        await daemon.holding(options.hosts)
        await daemon.read_agent_list()
        await master.react([FINISHED], reoffer=True)
        for claim, (order, ranker) in itertools.product(CLAIMS, RANKERS.items()):
            arguments = claim.filter(ranker), claim.expected(nodes), claim.spends, options
            samples = [await through(interface, daemon, _time_claim, *arguments) for interface in INTERFACES]
            rows.append(ServiceRow(f"{claim.name}: {order}", samples))
        await master.acknowledged()
        check("tasks", await daemon.states(), {FINISHED: (await master.calls())["ACCEPT"]})
    return rows


async def _time_claim(
    hosts: Hosts, daemon: Child, filter: HostFilter, expected: int, spends: bool, options: Options
) -> list[float]:
    arrivals = (await hosts.wait_for_offers(-1)).offers

    async def claim() -> None:
        nonlocal arrivals
        offers = (await hosts.acquire_host_offers(filter, wait_ms=0)).host_offers
        check("hosts leased", len(offers), expected)
        if spends:
            await hosts.launch_together([{"id": offers[0].id.value, "tasks": [{"config": TASK}]}])
            arrivals = (await hosts.wait_for_offers(arrivals)).offers
        elif offers:
            await hosts.release_host_offers([{"id": offer.id.value} for offer in offers])

    async def clock() -> float:
        await daemon.settled()
        return await daemon.cpu() + (await own_cpu() if hosts.remote else 0)

    return await cpu_a_call(claim, options, clock)
