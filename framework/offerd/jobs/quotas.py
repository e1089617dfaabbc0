"""Which quotas there are, what each job is charged, and whether a quota admits more."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import NamedTuple

from offerd.jobs.entitlement import Quota, entitle
from offerd.jobs.job import Job, Phase
from offerd.jobs.settings import QuotaSpec
from offerd.jobs.spec import JobSpec
from offerd.model.errors import InvalidRequest
from offerd.model.resources import REVOCABLE_CPUS
from offerd.model.units import MILLI, Amounts, add_amounts

ROOT, DEFAULT = "/", "/default"
ENTITLEMENT = "entitlement"


class Bound(NamedTuple):
    quota: Quota
    name: str
    allowed: Amounts
    used: Amounts


class Admission(NamedTuple):
    units: int
    bound: Bound | None = None
    kind: str = ""
    """The tightest bound, and the resource in which it is tight."""


_UNBOUNDED = Admission(2**62)


class _Charge(NamedTuple):
    quota: Quota
    accounts: dict[str, Amounts]
    """By field of `Usage`."""

    def post(self, sign: int) -> None:
        for name, amounts in self.accounts.items():
            for quota in self.quota.lineage:
                add_amounts(getattr(quota.usage, name), amounts, sign)


def build_tree(specs: Mapping[str, QuotaSpec]) -> dict[str, Quota]:
    """Jobs that name no quota go to /default, which exists whether or not it is defined."""
    tree = {ROOT: Quota(ROOT, QuotaSpec())}
    for path, spec in sorted(({DEFAULT: QuotaSpec()} | dict(specs)).items()):
        parent = path.rpartition("/")[0] or ROOT
        if path == ROOT or parent == DEFAULT:
            raise InvalidRequest(f"quota {path}: the root cannot be edited, and {DEFAULT} has no children")
        if parent not in tree:
            raise InvalidRequest(f"quota {path}: its parent {parent} does not exist")
        tree[path] = Quota(path, spec, tree[parent])
    return tree


def validate(tree: Mapping[str, Quota]) -> None:
    """The top level is not held to the cluster's capacity, since that comes and goes."""
    for parent in tree.values():
        if parent.path == ROOT:
            continue
        reserved: Amounts = {}
        for quota in parent.children:
            for kind, amount in quota.limit.items():
                if amount > parent.limit.get(kind, amount):
                    raise InvalidRequest(f"quota {quota.path}: limit.{kind} is above that of {parent.path}")
            if quota.spec.static and not parent.spec.static:
                raise InvalidRequest(f"quota {quota.path}: it can be static only if {parent.path} is")
            for kind, amount in add_amounts(reserved, quota.reservation).items():
                if amount > (allowed := parent.reservation.get(kind, 0)):
                    raise InvalidRequest(
                        f"quota {quota.path}: reservation.{kind}: the children of {parent.path} would reserve"
                        f" {amount / MILLI:g}, and it reserves {allowed / MILLI:g}"
                    )


class Quotas:
    def __init__(self, preempting: bool) -> None:
        self.specs: dict[str, QuotaSpec] = {}
        self.tree = build_tree({})
        self.capacity: Amounts = {}
        self.preempting = preempting
        self.changed = False
        """Since entitlements were last worked out."""
        self._charges: dict[Job, _Charge] = {}

    @property
    def root(self) -> Quota:
        return self.tree[ROOT]

    @property
    def charged(self) -> Iterable[Job]:
        """The jobs that hold or want anything."""
        return self._charges.keys()

    def define(self, specs: Mapping[str, QuotaSpec]) -> None:
        tree = build_tree(specs)
        validate(tree)
        self.specs, self.tree, self.changed = dict(specs), tree, True
        charges, self._charges = self._charges, {}
        for job, charge in charges.items():
            self._apply(job, charge._replace(quota=self.leaf(job.spec)))

    def leaf(self, spec: JobSpec) -> Quota:
        """A job that was submitted before its quota, or any quota, was defined counts under /default."""
        quota = self.tree.get(spec.quota or DEFAULT)
        return quota if quota and not quota.children else self.tree[DEFAULT]

    def check(self, spec: JobSpec) -> None:
        if self.specs and spec.quota and self.leaf(spec).path != spec.quota:
            leaves = ", ".join([path for path, quota in self.tree.items() if not quota.children][:10])
            problem = "has children, and only leaves hold jobs" if spec.quota in self.tree else "does not exist"
            raise InvalidRequest(f"quota: {spec.quota} {problem}; there are {leaves}")

    def charge(self, job: Job, waiting: int) -> None:
        """Bring the job's demand, of `waiting` units, and its allocation up to date."""
        spec, each = job.spec, job.unit_amounts
        held, accounts = dict(job.usage), {}
        if launching := job.phases[Phase.LAUNCHING]:
            add_amounts(held, each, launching)
        if waiting:
            accounts["slack_demand" if spec.revocable else "demand"] = add_amounts({}, each, waiting)
        if held and spec.revocable:
            accounts["slack_allocation"] = held
        elif held:
            accounts["allocation"] = held
            if not spec.is_preemptible:
                accounts["non_preemptible"] = held
            if spec.controller:
                accounts["controllers"] = held
            if spec.is_service:
                accounts["services"] = held
        self._apply(job, _Charge(self.leaf(spec), accounts) if accounts else None)

    def refresh(self) -> None:
        entitle(self.root, self.capacity)
        self.changed = False

    def admit(self, job: Job, *, borrowing: bool, set_aside: Amounts | None = None) -> Admission:
        """How many more of the job's units its quota allows.

        Tasks come whole, so entitlements alone could leave room unused that no quota's task fits.
        Borrowing allows that room, within the limits.
        """
        admission = _UNBOUNDED
        for bound in self._bounds(job.spec, borrowing):
            for kind, amount in job.unit_amounts.items():
                room = bound.allowed.get(kind, math.inf) - bound.used.get(kind, 0) - (set_aside or {}).get(kind, 0)
                if room < math.inf and (units := max(0, int(room) // amount)) < admission.units:
                    admission = Admission(units, bound, kind)
        return admission

    def could_admit(self, job: Job) -> bool:
        """Whether it would be admitted once its quota's batch tasks have ended."""
        lasting = self.leaf(job.spec).usage.services
        return all(
            amount + lasting.get(kind, 0) <= bound.allowed.get(kind, math.inf)
            for bound in self._bounds(job.spec, borrowing=False)
            for kind, amount in job.unit_amounts.items()
        )

    def obstacle(self, job: Job) -> str | None:
        """Why its quota would not admit it even with nothing else running."""
        for bound in self._bounds(job.spec, borrowing=True):
            for kind, amount in job.unit_amounts.items():
                if bound.name != ENTITLEMENT and amount > (allowed := bound.allowed.get(kind, amount)):
                    return (
                        f"quota {bound.quota.path} cannot admit it: its {bound.name} is"
                        f" {allowed / MILLI:.10g} {kind}, and the job needs {amount / MILLI:.10g}"
                    )
        return None

    def _bounds(self, spec: JobSpec, borrowing: bool) -> Iterator[Bound]:
        if not self.specs:
            return
        leaf = self.leaf(spec)
        usage = leaf.usage
        if not spec.revocable and not spec.is_preemptible and self.preempting:
            name = "reservation, which bounds work that cannot be preempted,"
            yield Bound(leaf, name, self._guaranteed(leaf), usage.non_preemptible)
        if not spec.revocable and spec.controller and leaf.spec.controller_percent is not None:
            allowed = leaf.part_of_reservation(leaf.spec.controller_percent)
            yield Bound(leaf, "limit for controllers", allowed, usage.controllers)
        if spec.revocable:
            yield Bound(leaf, "limit for revocable jobs", leaf.slack_limit, usage.slack_allocation)
        for quota in leaf.lineage:
            yield Bound(quota, "limit", quota.limit, quota.held)
            if kept := self._kept_by_static_children(quota, leaf):
                allowed = quota.limit if quota.parent else self.capacity
                yield Bound(quota, "capacity, less static reservations,", allowed, add_amounts(quota.held, kept))
        if borrowing and leaf.spec.share:
            return
        if spec.revocable:
            yield Bound(leaf, ENTITLEMENT, leaf.slack, usage.slack_allocation)
        else:
            yield Bound(leaf, ENTITLEMENT, leaf.ordinary, usage.allocation)

    def _guaranteed(self, leaf: Quota) -> Amounts:
        """A reservation bounds the resources that it names. An undefined /default has what nobody has reserved."""
        if leaf.path in self.specs:
            return leaf.reservation or dict.fromkeys(self.capacity, 0)
        unreserved = dict(self.capacity)
        for quota in self.root.children:
            add_amounts(unreserved, quota.reservation, -1)
        return {kind: max(0, unreserved.get(kind, 0)) for kind in self.capacity if kind != REVOCABLE_CPUS}

    @staticmethod
    def _kept_by_static_children(quota: Quota, leaf: Quota) -> Amounts:
        kept: Amounts = {}
        for child in quota.static_children:
            if child not in leaf.lineage:
                unused = add_amounts(dict(child.reservation), child.held, -1)
                add_amounts(kept, {kind: amount for kind, amount in unused.items() if amount > 0})
        return kept

    def _apply(self, job: Job, new: _Charge | None) -> None:
        old = self._charges.pop(job, None)
        if new:
            self._charges[job] = new
        if old == new:
            return
        self.changed = True
        if old:
            old.post(-1)
        if new:
            new.post(1)
