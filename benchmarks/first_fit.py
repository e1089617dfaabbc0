"""The pymesos peer's scheduler, written for offerd's host service."""

import math
from typing import Any

from offerd import HostFilter, Hosts, TaskConfig
from offerd.model.launches import LaunchableTask
from offerd.model.units import to_amounts

HOSTS_AT_ONCE = 16


async def first_fit(hosts: Hosts, count: int, size: dict[str, float], executor: dict[str, Any] | None) -> None:
    """Fill each host in turn, until `count` tasks are launched."""
    process = {"executor": executor} if executor else {"command": {"value": "true"}}
    task = LaunchableTask(config=TaskConfig.model_validate({"resource": {"custom": size}} | process))
    wanted = {"resourceConstraint": {"minimum": {"custom": size}}, "quantity": {"maxHosts": HOSTS_AT_ONCE}}
    filter, needs = HostFilter.model_validate(wanted), to_amounts(size)
    while count:
        launches, spare = [], []
        for offer in (await hosts.acquire_host_offers(filter, 60_000)).host_offers:
            has = {kind: sum(part.scalar.value for part in offer.resources if part.name == kind) for kind in needs}
            if fitting := min(count, *(math.floor(has[kind] * 1000 + 0.5) // need for kind, need in needs.items())):
                launches.append({"id": offer.id.value, "tasks": [task] * fitting})
                count -= fitting
            else:
                spare.append({"id": offer.id.value})
        await hosts.launch_together(launches)
        await hosts.release_host_offers(spare)
