"""Keeps the agents, and the match index in step with them."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from offerd.model.errors import AmbiguousHost, HostNotFound
from offerd.model.filters import EXCLUSIVE_ATTRIBUTES
from offerd.model.messages import Attribute
from offerd.model.replies import HostState
from offerd.model.resources import EMPTY, Bundle
from offerd.model.tasks import ACTIVE, TERMINAL, TaskRecord
from offerd.model.units import MILLI, add_amounts
from offerd.pool.agents import DEFAULT_POOL, NO_FLAGS, NOTHING, Agent, Flags, Host, Machine
from offerd.pool.context import Context
from offerd.pool.index import BUSY, HELD, NO_OFFER, PLACING, READY, VACANT, HostLabels, Index, LabelKey
from offerd.pool.watermark import Watermark, highest

FLAGS = "hosts"
ROLE = "role"


class Cluster:
    def __init__(self, context: Context) -> None:
        self._context = context
        self.index = Index(HostLabels(self._labelled))
        self.agents: dict[str, Agent] = {}
        self.machines: dict[str, Machine] = {}
        self.rows: dict[int, Host] = {}
        self.changed: dict[Agent, None] = {}
        """Since the pool last settled."""
        self._unmeasured: set[Agent] = set()
        self.opened = False
        """Whether a request that found nothing may now find something."""
        self.epoch = 0
        self.on_rehoused: Callable[[Agent], None] = lambda agent: None

    # Finding

    def find(self, name: str) -> Agent | None:
        """An agent id; or a hostname, which means its one active agent or else its latest."""
        if agent := self.agents.get(name):
            return agent
        agents = machine.agents if (machine := self.machines.get(name)) else []
        active = [agent for agent in agents if agent.active]
        if len(active) > 1:
            ids = [agent.id for agent in active]
            raise AmbiguousHost(f"agents {', '.join(ids)} share the hostname {name!r}; name one by id", agentIds=ids)
        return next(reversed(active or agents), None)

    def resolve(self, name: str) -> Agent:
        if agent := self.find(name):
            return agent
        raise HostNotFound(f"no agent has the hostname or id {name!r}")

    def resolve_machine(self, name: str) -> Machine:
        """A machine that is down has no agent, and is known by its flags."""
        machine = self.machines.get(name)
        return machine if machine and not machine.agents else self.resolve(name).machine

    def active_agents(self) -> list[Agent]:
        return [agent for agent in self.agents.values() if agent.active]

    # Agents

    def machine(self, hostname: str) -> Machine:
        if (machine := self.machines.get(hostname)) is None:
            machine = self.machines[hostname] = Machine(hostname)
        return machine

    def agent(self, agent_id: str, hostname: str, attributes: tuple[Attribute, ...] | None = None) -> Agent:
        """Find or add it. Attributes come from the master, so with them it counts as active."""
        if (agent := self.agents.get(agent_id)) is None:
            machine = self.machine(hostname)
            agent = self.agents[agent_id] = Agent(agent_id, machine, Watermark(self.epoch), self._context.now)
            machine.agents.append(agent)
            agent.attributes, agent.active = attributes or (), attributes is not None
            self._derive(agent)
            self._add_host(agent)
        elif attributes is not None and (not agent.active or attributes != agent.attributes):
            former = agent.hostname
            with self.changing(agent):
                agent.attributes, agent.active = attributes, True
                self._rehouse(agent, hostname)
            if former != hostname:
                self.on_rehoused(agent)
        return agent

    def remove(self, agent: Agent) -> None:
        """It has no offers, leases or tasks left."""
        for host in list(agent.hosts):
            self._remove_host(host)
        agent.active = False
        del self.agents[agent.id]
        agent.machine.agents.remove(agent)
        self.tidy(agent.machine)
        self.changed[agent] = None

    def tidy(self, machine: Machine) -> None:
        if not machine.agents and machine.flags == NO_FLAGS and machine.state is not HostState.DOWN:
            self.machines.pop(machine.hostname, None)

    def set_flags(self, machine: Machine, flags: Flags) -> None:
        machine.flags = flags
        self._context.writes[FLAGS][machine.hostname] = None if flags == NO_FLAGS else flags
        self.review(machine)

    def review(self, machine: Machine) -> None:
        """Take in a change to the machine's flags or drain."""
        for agent in machine.agents:
            with self.changing(agent):
                pass
        self.tidy(machine)

    @contextmanager
    def changing(self, agent: Agent) -> Iterator[None]:
        """For the rare changes, which may touch any label or column."""
        for host in agent.hosts:
            self._count_labels(host, -1)
        yield
        self._derive(agent)
        for host in agent.hosts:
            self._describe(host)
            self._show_offers(host)

    def _rehouse(self, agent: Agent, hostname: str) -> None:
        """An agent first known from an adopted task has no hostname."""
        if hostname != agent.hostname:
            agent.machine.agents.remove(agent)
            self.tidy(agent.machine)
            agent.machine = self.machine(hostname)
            agent.machine.agents.append(agent)

    def _derive(self, agent: Agent) -> None:
        by_attribute = agent.attribute(self._context.settings.hosts.pool_attribute)
        agent.pool = agent.machine.flags.pool or by_attribute or DEFAULT_POOL
        agent.in_service = agent.machine.in_service and not (agent.listing and agent.listing.deactivated)

    # Rows

    def host_for(self, agent: Agent, role: str) -> Host:
        """An agent has a second row only while it is offered to two roles at once."""
        for host in agent.hosts:
            if host.role == role:
                return host
        for host in agent.hosts:
            if not host.offers and not host.lease:
                break
        else:
            host = self._add_host(agent)
        self._set_role(host, role)
        return host

    def _set_role(self, host: Host, role: str) -> None:
        if host.role:
            self.index.offer_labels.add(host.row, [(ROLE, host.role)], -1)
        if role:
            self.index.offer_labels.add(host.row, [(ROLE, role)], 1)
        host.role = role

    def _add_host(self, agent: Agent) -> Host:
        host = Host(agent, self.index.add_row())
        self.rows[host.row] = host
        agent.hosts.append(host)
        self._describe(host)
        if agent.total:
            self.index.total.write(host.row, NOTHING, agent.total)
        for task in agent.tasks.values():
            if task.state in ACTIVE:
                self.index.task_labels.add(host.row, task.labels.items(), 1)
        self.update_status(host)
        return host

    def _remove_host(self, host: Host) -> None:
        agent, index = host.agent, self.index
        self._count_labels(host, -1)
        index.total.write(host.row, agent.total, NOTHING)
        for task in agent.tasks.values():
            if task.state in ACTIVE:
                index.task_labels.add(host.row, task.labels.items(), -1)
        self._set_role(host, "")
        index.remove_row(host.row)
        del self.rows[host.row]
        agent.hosts.remove(host)

    def drop_spare_hosts(self, agent: Agent) -> None:
        for host in agent.hosts[::-1]:
            if len(agent.hosts) > 1 and not host.offers and not host.lease:
                self._remove_host(host)
                self.index.first.cells[agent.hosts[0].row] = agent.active

    def _describe(self, host: Host) -> None:
        agent, index, row = host.agent, self.index, host.row
        names = [attribute.name for attribute in agent.attributes]
        index.host_labels.known.update(names)
        self._count_labels(host, 1)
        index.first.cells[row] = agent.active and host is agent.hosts[0]
        index.exclusive.cells[row] = not EXCLUSIVE_ATTRIBUTES.isdisjoint(names)
        index.in_service.cells[row] = agent.in_service
        index.scarce.cells[row] = "gpus" in agent.total

    def _count_labels(self, host: Host, change: int) -> None:
        labels = self.index.host_labels
        if labels.indexed:
            labels.add(host.row, host.agent.labels(labels.indexed), change)

    def _labelled(self, key: str) -> Iterator[tuple[int, list[LabelKey]]]:
        return ((row, host.agent.labels((key,))) for row, host in self.rows.items())

    def set_bundle(self, host: Host, bundle: Bundle) -> None:
        """Take in a change to the host's offers."""
        if host.bundle.aside or bundle.aside:
            self.index.offer_labels.add(host.row, host.bundle.aside, -1)
            self.index.offer_labels.add(host.row, bundle.aside, 1)
        host.bundle = bundle
        self.measure(host.agent)
        self._show_offers(host)

    def _show_offers(self, host: Host) -> None:
        usable = host.bundle.general
        if host.agent.machine.flags.disabled_slots and "gpus" in usable:
            usable = usable | {"gpus": min(usable["gpus"], len(host.agent.open_slots()) * MILLI)}
        self.index.offered.write(host.row, host.usable, usable)
        self.index.rank.cells[host.row] = host.bundle.rank
        host.usable = usable
        self.update_status(host)

    def update_status(self, host: Host) -> None:
        agent = host.agent
        if host.lease:
            status = PLACING
        elif not agent.active:
            status = VACANT
        elif agent.reserved_for or not agent.in_service:
            status = BUSY
        else:
            status = NO_OFFER if not host.usable else HELD if agent.held_for else READY
            if host.bundle is not EMPTY:
                self.opened = True
        self.index.set_status(host.row, status)
        self.changed[agent] = None

    def measure(self, agent: Agent) -> None:
        """Lift the watermark, and keep the agent's total."""
        level = agent.offered.total
        if agent.running:
            level = add_amounts(dict(level), agent.running)
        mark = agent.watermark.record(level, self.epoch)
        # A watermark sinks while offers are suppressed, and work must never be refused for that.
        total = agent.listing.total.total if agent.listing else highest(agent.total, mark)
        if total is not agent.total:
            for host in agent.hosts:
                self.index.total.write(host.row, agent.total, total)
                self.index.scarce.cells[host.row] = "gpus" in total
            agent.total = total

    # Tasks

    def live_tasks(self, name: str) -> list[TaskRecord]:
        """Of an agent, or of every agent with this hostname, in order of launch."""
        tasks = machine.tasks if (machine := self.machines.get(name)) else []
        if (agent := self.agents.get(name)) and agent.hostname != name:
            tasks += agent.tasks.values()
        return sorted(tasks, key=lambda task: task.serial)

    def measure_tasks(self) -> None:
        """Once for all the tasks that have come and gone on an agent."""
        while self._unmeasured:
            self.measure(self._unmeasured.pop())

    def move_task(self, old: TaskRecord | None, new: TaskRecord | None) -> None:
        """Take in a change to a task's record."""
        was_active = old is not None and old.state in ACTIVE
        if old and old.agent_id and old.state not in TERMINAL:
            agent = self.agents[old.agent_id]
            if was_active and new and new.state in ACTIVE and new.agent_id == agent.id:
                agent.tasks[new.id] = new
                return
            del agent.tasks[old.id]
            self._count_task(agent, old, -1)
        if new and new.agent_id and new.state not in TERMINAL:
            agent = self.agents.get(new.agent_id) or self.agent(new.agent_id, new.hostname)
            agent.tasks[new.id] = new
            self._count_task(agent, new, 1)

    def _count_task(self, agent: Agent, task: TaskRecord, change: int) -> None:
        self.changed[agent] = None
        if task.state not in ACTIVE:
            return
        add_amounts(agent.running, task.amounts, change)
        agent.running_changed_at = self._context.now
        self._unmeasured.add(agent)
        if task.labels or task.slots:
            for host in agent.hosts:
                self.index.task_labels.add(host.row, task.labels.items(), change)
                if task.slots:
                    self._show_offers(host)
            self.opened = True  # a constraint may want a task to be there
