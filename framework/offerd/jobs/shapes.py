"""What a job asks of a host. Jobs of the same shape are matched once."""

from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import Any

from offerd.jobs.spec import JobSpec
from offerd.model.filters import Constraint, HostFilter
from offerd.model.resources import PORTS, task_amounts
from offerd.model.units import MILLI, Amounts

JOB_LABEL = "offerd.job"
Hints = tuple[tuple[str, str], ...]
"""Agent ids, each with the id of a hold on it."""


@dataclass(frozen=True)
class Shape:
    resources: tuple[tuple[str, float], ...]
    ports: int
    revocable: bool
    where: tuple[tuple[str, tuple[str, ...], tuple[str, ...]], ...]
    per_host: tuple[str, int] | None
    """A job's name, and the most of its tasks that one host may have."""

    def __hash__(self) -> int:
        return self._hash

    @cached_property
    def _hash(self) -> int:
        """A shape is part of many keys."""
        return hash((self.resources, self.ports, self.revocable, self.where, self.per_host))

    @cached_property
    def amounts(self) -> Amounts:
        """What a quota is charged."""
        return task_amounts(dict(self.resources), self.revocable)

    @cached_property
    def needs(self) -> Amounts:
        return self.amounts | {PORTS: self.ports * MILLI} if self.ports else self.amounts

    @cached_property
    def company(self) -> object:
        """Shapes that agree on this suit the same hosts, size apart, and so can share a lease."""
        return self.where, self.per_host, self.revocable, "gpus" in self.amounts

    @cached_property
    def constraint(self) -> Constraint | None:
        parts = []
        for key, one_of, none_of in self.where:
            if one_of:
                parts.append(Constraint.where({key: one_of}))
            parts += [Constraint.label("HOST", key, value, "CONDITION_EQUAL", 0) for value in none_of]
        if self.per_host:
            parts.append(Constraint.label("TASK", JOB_LABEL, self.per_host[0], "CONDITION_LESS_THAN", self.per_host[1]))
        return Constraint.all_of(parts) if parts else None

    def filter(
        self,
        count: int = 0,
        hints: Hints = (),
        *,
        only: bool = False,
        ranker: str = "LEAST_AVAILABLE_FIRST",
        **more: Any,
    ) -> HostFilter:
        """`more` goes into the resource constraint."""
        needs = {"minimum": {"custom": dict(self.resources)}, "num_ports": self.ports, "revocable": self.revocable}
        host_hints = [{"hostname": agent_id, "task_id": hold} for agent_id, hold in hints]
        return HostFilter.model_validate(
            {
                "resource_constraint": needs | more,
                "scheduling_constraint": self.constraint,
                "quantity": {"max_hosts": count},
                "hint": {"rank_hint": f"FILTER_HINT_RANKING_{ranker}", "host_hint": host_hints, "hinted_only": only},
            }
        )

    def plus(self, kind: str, amount: float) -> "Shape":
        resources = dict(self.resources)
        resources[kind] = resources.get(kind, 0) + amount
        return _shared(tuple(sorted(resources.items())), self.ports, self.revocable, self.where, self.per_host)

    def anywhere(self) -> "Shape":
        """Without the limit per host, which depends on where the job's tasks are now."""
        return _shared(self.resources, self.ports, self.revocable, self.where, None)

    def fits(self, available: Amounts) -> int:
        """How many tasks of this shape."""
        return min([available.get(kind, 0) // amount for kind, amount in self.needs.items()])


_shared = lru_cache(maxsize=8192)(Shape)


@lru_cache(maxsize=4096)
def plain_filter(shape: Shape, count: int) -> HostFilter:
    return shape.filter(count)


def shape_of(spec: JobSpec, gpu_attribute: str) -> Shape:
    """A job with `total_gpus` needs one GPU or more on each of its hosts."""
    resources = spec.resources | {"gpus": 1} if spec.total_gpus else spec.resources
    where = [(key, condition.one_of, condition.none_of) for key, condition in spec.where.items()]
    if spec.gpu_model:
        where.append((gpu_attribute, spec.gpu_model, ()))
    return _shared(
        tuple(sorted(entry for entry in resources.items() if entry[1])),
        len(spec.ports),
        spec.revocable,
        tuple(sorted(where)),
        (spec.name, spec.max_per_host) if spec.max_per_host else None,
    )
