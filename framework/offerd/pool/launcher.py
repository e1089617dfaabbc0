"""Spends offers: checks a whole request, records it, and sends each ACCEPT at most once."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import takewhile

from offerd.mesos import calls
from offerd.mesos.calls import CallFailure
from offerd.model.errors import (
    HostUnavailable,
    InsufficientResources,
    InvalidRequest,
    OfferdError,
    OfferRescinded,
    OperationFailed,
    StaleLease,
)
from offerd.model.filters import label_dict
from offerd.model.replies import Operated
from offerd.model.requests import Launch, OfferOperation
from offerd.model.resources import RESERVATION, Tag, reservation_name
from offerd.model.tasks import TaskRecord, TaskState
from offerd.pool.agents import Agent, Host, Lease
from offerd.pool.assets import Assets
from offerd.pool.cluster import Cluster
from offerd.pool.context import Context, Promise, settle
from offerd.pool.followups import Followups
from offerd.pool.holds import Holds
from offerd.pool.leases import Leases
from offerd.pool.offers import OfferBook
from offerd.pool.operations import OperationPlanner
from offerd.pool.plan import Plan, TaskPlanner
from offerd.pool.tasks import TaskTable


@dataclass(slots=True)
class _Errand:
    """Operations that have no lease, and wait for their host's offers."""

    agent: Agent
    operations: Sequence[OfferOperation]
    owner: str
    promise: Promise[Operated]
    obstacle: OfferdError


class _Reply:
    """Answers the caller when every ACCEPT has its reply and every operation its outcome."""

    def __init__(self, promise: Promise[Operated], result: Callable[[], Operated]) -> None:
        self._promise, self._result = promise, result
        self.outstanding = 1

    def part_done(self, error: OfferdError | None = None) -> None:
        self.outstanding -= 1
        if error or not self.outstanding:
            settle(self._promise, error or self._result())

    def operation_done(self, failure: str | None) -> None:
        self.part_done(OperationFailed(failure) if failure else None)


@dataclass
class Launcher:
    context: Context
    cluster: Cluster
    offers: OfferBook
    leases: Leases
    holds: Holds
    tasks: TaskTable
    followups: Followups
    assets: Assets

    def __post_init__(self) -> None:
        self._errands: dict[str, _Errand] = {}
        self._errand_expiry = self.context.deadlines(self._give_up)

    def launch(self, launches: Sequence[Launch], owner: str, names: Sequence[str], promise: Promise[Operated]) -> None:
        """All of the tasks are stored in one write, or none. `names` must each name the leased host."""
        planner, plans = self._planner(), []
        if len({launch.id for launch in launches}) < len(launches):
            raise InvalidRequest("launches: a lease occurs twice")
        existing = (planner.existing(owner, task) for launch in launches for task in launch.tasks)
        found = list(takewhile(bool, existing))
        if len(found) == sum(len(launch.tasks) for launch in launches):  # perhaps a retry, which has spent the lease
            for launch in launches:
                self.leases.release(launch.id)
            promise.set_result(Operated([], list(filter(None, found))))
            return
        for launch in launches:
            lease = self._lease(launch.id, names)
            plan = Plan.on(lease.host, owner)
            plans.append(plan)
            try:
                planner.add(plan, launch.tasks, lease.tags)
            except InsufficientResources as error:
                raise _blame_rescind(lease, error) from None
        self._carry_out(plans, promise)

    def operate(
        self, lease_id: str, name: str, operations: Sequence[OfferOperation], owner: str, promise: Promise[Operated]
    ) -> None:
        lease = self._lease(lease_id, [name])
        try:
            plan = self._plan(lease.host, operations, owner, lease.tags)
        except InsufficientResources as error:
            raise _blame_rescind(lease, error) from None
        self._carry_out([plan], promise)

    def operate_when_offered(
        self, name: str, operations: Sequence[OfferOperation], owner: str, wait: float, promise: Promise[Operated]
    ) -> None:
        """Needs no lease, and works on a host that is out of service, so that it can be cleared."""
        self.context.require_connection()
        agent = self.cluster.resolve(name)
        if not agent.active:
            raise HostUnavailable(f"{agent.hostname} is not connected to the master")
        obstacle = HostUnavailable(f"{agent.hostname} was not offered in time")
        errand = _Errand(agent, operations, owner, promise, obstacle)
        if not self._try(errand):
            errand_id = self.context.new_id()
            self._errands[errand_id] = errand
            self._errand_expiry.set(errand_id, self.context.now + wait)
            self.offers.pin(agent, 1)

    def run_errands(self) -> None:
        for errand_id, errand in list(self._errands.items()):
            if errand.promise.done() or (errand.agent in self.cluster.changed and self._try(errand)):
                self._dismiss(errand_id)

    def _try(self, errand: _Errand) -> bool:
        if not errand.agent.active:  # its records may have moved to a new id, which would look like success
            return False
        hosts = errand.agent.unleased if self.context.connected else []  # else any offers still pooled are void
        # Planning on no offers finds what is done already, or is wrong whatever is offered.
        for host in hosts or [Host(errand.agent, row=-1)]:
            try:
                self._carry_out([self._plan(host, errand.operations, errand.owner, ())], errand.promise)
            except InsufficientResources as error:
                errand.obstacle = error if hosts else errand.obstacle
                continue
            except OfferdError as error:
                settle(errand.promise, error)
            return True
        return False

    def _give_up(self, errand_ids: list[str]) -> None:
        for errand_id in errand_ids:
            settle(self._errands[errand_id].promise, self._errands[errand_id].obstacle)
            self._dismiss(errand_id)

    def _dismiss(self, errand_id: str) -> None:
        self._errand_expiry.cancel(errand_id)
        self.offers.pin(self._errands.pop(errand_id).agent, -1)

    def _planner(self) -> TaskPlanner:
        return TaskPlanner(self.context, self.cluster.index, self.tasks)

    def _lease(self, lease_id: str, names: Sequence[str]) -> Lease:
        lease = self.leases.get(lease_id)
        agent = lease.host.agent
        for name in names:
            if name not in (agent.hostname, agent.id):
                raise StaleLease(f"lease {lease_id} is for {agent.hostname} (agent {agent.id}), not for {name!r}")
        return lease

    def _plan(self, host: Host, operations: Sequence[OfferOperation], owner: str, tags: tuple[Tag, ...]) -> Plan:
        if any(operation.launch for operation in operations[:-1]):
            raise InvalidRequest("operations: LAUNCH may only come last")
        plan = Plan.on(host, owner)
        for operation in operations:
            if operation.launch is None:
                OperationPlanner(self.context, self.assets, plan).add(operation)
                continue
            if labels := label_dict(operation.reservation_labels):
                tags = (*tags, (RESERVATION, reservation_name(labels)))
            self._planner().add(plan, operation.launch.tasks, tags)
        return plan

    def _carry_out(self, plans: list[Plan], promise: Promise[Operated]) -> None:
        known: dict[str, TaskRecord] = {}

        def result() -> Operated:
            records = [self.tasks.records.get(task_id, known[task_id]) for plan in plans for task_id in plan.task_ids]
            return Operated([outcome for plan in plans for outcome in plan.outcomes], records)

        reply = _Reply(promise, result)
        for plan in plans:
            if plan.operations:
                reply.outstanding += 1
                self._accept(plan, reply)
            if plan.host.lease:
                self.leases.end(plan.host.lease)
            known |= {task_id: self.tasks.records[task_id] for task_id in plan.task_ids}
            for operation_id in plan.awaited:
                reply.outstanding += 1
                self.assets.listen(operation_id, reply.operation_done)
        reply.part_done()

    def _accept(self, plan: Plan, reply: _Reply) -> None:
        offer_ids = self.offers.take(plan.host)
        plan.host.refusals = 0
        for record in plan.records:
            if record.key is not None and (earlier := self.tasks.by_key(record.owner, record.key)):
                self.tasks.forget([earlier.id])
            self.tasks.put(record)
        for asset in plan.assets.values():
            self.assets.put(asset)
            self.assets.supersede(plan.host.agent)
        self.holds.release(*plan.holds)
        self.followups.launching(record.id for record in plan.records)
        self.context.counts["tasks_launched"] += len(plan.records)
        on_reply = partial(self._accept_answered, plan, offer_ids, reply)
        self.context.calls.append(calls.accept(offer_ids, plan.operations)._replace(on_reply=on_reply))

    def _accept_answered(self, plan: Plan, offer_ids: list[str], reply: _Reply, failure: CallFailure | None) -> None:
        """With the reply lost, the tasks stand as launched; the next subscription's reconciliation settles them."""
        task_ids = [record.id for record in plan.records]
        if failure is None or failure.in_doubt:
            self.followups.launch_answered(task_ids)
            reply.part_done()
            return
        hostname = plan.host.agent.hostname
        reply.part_done(failure.error(f"nothing was launched or changed on {hostname}: {failure.message}"))
        for task_id in task_ids:
            if record := self.tasks.live.get(task_id):
                self.tasks.end(record, TaskState.DROPPED, failure.message)
        self.tasks.forget(task_ids)
        self.followups.launch_answered(task_ids)
        for asset in plan.assets.values():
            self.assets.conclude(asset.operation_id or "", failure.message)
        if self.context.connected:
            self.offers.send_decline(offer_ids, 0)


def _blame_rescind(lease: Lease, error: InsufficientResources) -> OfferdError:
    if lease.rescinded is None:
        return error
    return OfferRescinded(f"the master took back offer {lease.rescinded} of this lease, and now {error}")
