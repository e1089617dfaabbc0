"""The scheduler's gauges and counters, read at each scrape."""

from collections import Counter
from typing import get_args

from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric

from offerd.hosts.metrics import labelled
from offerd.jobs.job import JobState
from offerd.jobs.scheduler import Scheduler
from offerd.model.units import MILLI, Amounts, add_amounts

_COUNTERS = {
    "tasks": ("preempted_tasks", "Tasks chosen for preemption", ["path", "revocable", "running"], 1),
    "to_free": (
        "preemption_resources_to_free",
        "The resources of tasks chosen for preemption",
        ["path", "revocable", "kind"],
        MILLI,
    ),
    "freed": (
        "preemption_resources_freed",
        "The resources of preempted tasks that have ended",
        ["path", "revocable", "kind"],
        MILLI,
    ),
    "failed": ("preemption_failures", "Tasks that could not be preempted", [], 1),
}


async def measure(scheduler: Scheduler) -> list[Metric]:
    table, preemptor = scheduler.table, scheduler.preemptor
    states = Counter(job.state for job in table.jobs.values())
    gauges = {
        "scheduler_paused": ("Whether scheduling is paused", table.paused),
        "scheduler_braked": ("Whether unreachable tasks are held from being replaced", table.lifecycle.braked),
        "queued_units": ("Instances and gangs ready to be placed", table.queue.units),
        "preemption_queue_size": ("Tasks that wait for their owner to kill them", len(preemptor.queued)),
        "preemption_tasks_to_evict": ("Preempted tasks that have not ended yet", len(preemptor.in_flight)),
    }
    metrics = [labelled("jobs", "Jobs, by state", "state", {state: states[state] for state in get_args(JobState)})]
    metrics += [GaugeMetricFamily(f"offerd_{name}", text, value) for name, (text, value) in gauges.items()]
    for key, (name, text, labels, unit) in _COUNTERS.items():
        metrics.append(family := CounterMetricFamily(f"offerd_{name}", text, labels=labels))
        for (counter, *values), count in preemptor.counts.items():
            if counter == key and (not values or values[0] in table.quotas.tree):
                family.add_metric(values, count / unit)
    over = {path: table.clock() - since for path, since in preemptor.over_since.items()}
    metrics.append(labelled("quota_over_seconds", "How long a quota has been above its entitlement", "path", over))
    if table.quotas.specs:
        metrics += await _quotas(scheduler)
    return metrics


async def _quotas(scheduler: Scheduler) -> list[Metric]:
    await scheduler.refresh_quotas()
    tree = scheduler.table.quotas.tree
    family = GaugeMetricFamily("offerd_quota_resources", "A quota's figures", labels=["path", "figure", "kind"])
    # A job may ask for any name, and must not get to choose a label's values.
    known = set(scheduler.table.quotas.capacity).union(*(quota.reservation | quota.limit for quota in tree.values()))
    for path, quota in tree.items():
        figures: dict[str, Amounts] = {
            "reservation": quota.reservation,
            "limit": quota.limit,
            "entitlement": quota.entitlement,
            "allocation": quota.usage.allocation,
            "slack_allocation": quota.usage.slack_allocation,
            "demand": quota.usage.demand,
            "available": add_amounts(quota.ordinary, quota.usage.allocation, -1),
        }
        for figure, amounts in figures.items():
            for kind, amount in amounts.items():
                if kind in known:
                    family.add_metric([path, figure, kind], max(0, amount) / MILLI)
    queued: Counter[str] = Counter()
    for lane in scheduler.table.queue.lanes.values():
        queued[scheduler.table.quotas.leaf(lane.head.spec).path] += lane.units
    shares = {path: quota.spec.share for path, quota in tree.items()}
    return [
        family,
        labelled("quota_share", "A quota's share", "path", shares),
        labelled("quota_queued_units", "A quota's queue", "path", queued),
    ]
