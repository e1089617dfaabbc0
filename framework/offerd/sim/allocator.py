"""Offers, filters and inverse offers. A round visits only the agents that something has changed for."""

import itertools
from collections import defaultdict
from collections.abc import Iterable

from .resources import Json, Kind, Resources
from .state import LOOPBACK, Agent, Cluster, Executor, Framework, InverseOffer, Offer, Task

DEFAULT_REFUSAL, LONGEST_REFUSAL = 5.0, 365 * 86400.0
MIN_CPUS, MIN_MEM = 10, 32_000  # in thousandths; an offer has at least one of them


def refusal_seconds(body: Json) -> float:
    seconds = float(body.get("filters", {}).get("refuse_seconds", DEFAULT_REFUSAL))
    return DEFAULT_REFUSAL if seconds < 0 else min(seconds, LONGEST_REFUSAL)


class Allocator:
    def __init__(self, cluster: Cluster, interval: float) -> None:
        self._cluster = cluster
        self._interval = interval
        self._serial = itertools.count()
        self._changed: dict[Agent, None] = {}
        self._unoffered = dict.fromkeys(cluster.machines)  # agents that new demand could get something from

    def touch(self, agent: Agent) -> None:
        if not self._changed:
            self._cluster.clock.call_later(self._interval, self._allocate)
        self._changed[agent] = None

    def recover(self, agent: Agent, resources: Resources) -> None:
        agent.free += resources
        self.touch(agent)

    def refuse(self, offer: Offer, resources: Resources, seconds: float) -> None:
        """Hide subsets of `resources` from the role and framework that `offer` was made to."""
        if not seconds or not resources:
            return
        by_agent = offer.framework.filters.setdefault(offer.role, {})
        refusals = by_agent.setdefault(offer.agent, {})

        def expire() -> None:
            del refusals[key]
            if not refusals:
                del by_agent[offer.agent]
            self.touch(offer.agent)

        key = resources + Resources()  # a copy: filters are told apart by identity
        refusals[key] = self._cluster.clock.call_later(max(seconds, self._interval), expire)

    def revive(self, framework: Framework, roles: Iterable[str]) -> None:
        for role in roles:
            framework.suppressed.discard(role)
            self._clear_filters(framework, role)
        for agent in self._unoffered:
            self.touch(agent)

    def take(self, offer: Offer) -> None:
        """End an offer. The caller now holds its resources."""
        del offer.framework.offers[offer.id], offer.agent.offers[offer.id]

    def release(self, offer: Offer) -> None:
        self.take(offer)
        self.recover(offer.agent, offer.resources)

    def rescind(self, offer: Offer) -> None:
        self.release(offer)
        offer.framework.send("RESCIND", {"offer_id": {"value": offer.id}})

    def rescind_all(self, agent: Agent) -> None:
        for offer in list(agent.offers.values()):
            self.rescind(offer)
        for framework, inverse in agent.inverse_offers.items():
            if inverse.id:
                del framework.inverse_offers[inverse.id]
                framework.send("RESCIND_INVERSE_OFFER", {"inverse_offer_id": {"value": inverse.id}})
        agent.inverse_offers.clear()
        self.touch(agent)

    def deactivate(self, framework: Framework) -> None:
        """Void a framework's offers and filters without telling it."""
        for offer in list(framework.offers.values()):
            self.release(offer)
        for inverse in framework.inverse_offers.values():
            inverse.id = None
        framework.inverse_offers.clear()
        for role in list(framework.filters):
            self._clear_filters(framework, role)

    def answer_inverse_offers(self, framework: Framework, body: Json, answer: str) -> None:
        seconds = refusal_seconds(body)
        for offer_id in body.get("inverse_offer_ids", []):
            if inverse := framework.inverse_offers.pop(offer_id["value"], None):
                self._answered(framework, inverse, answer, seconds)

    def _answered(self, framework: Framework, inverse: InverseOffer, answer: str, seconds: float) -> None:
        def expire() -> None:
            inverse.refused = False
            self.touch(inverse.agent)

        now = {"nanoseconds": int(self._cluster.clock.time() * 1e9)}
        inverse.status = {"status": answer, "framework_id": {"value": framework.id}, "timestamp": now}
        inverse.id, inverse.refused = None, True
        self._cluster.clock.call_later(seconds, expire)

    def _clear_filters(self, framework: Framework, role: str) -> None:
        for refusals in framework.filters.pop(role, {}).values():
            for timer in refusals.values():
                timer.cancel()

    def _allocate(self) -> None:
        changed, self._changed = self._changed, {}
        connected = [framework for framework in self._cluster.frameworks.values() if framework.stream]
        wanting = [(f, role) for f in connected for role in f.roles if role not in f.suppressed]
        offers: dict[Framework, list[Json]] = defaultdict(list)
        inverse_offers: dict[Framework, list[Json]] = defaultdict(list)
        for agent in changed:
            if not agent.active:
                continue
            first = agent.turn
            for turn in range(first, first + len(wanting)):
                framework, role = wanting[turn % len(wanting)]
                if resources := self._offerable(agent, framework, role):
                    agent.turn = turn + 1
                    offers[framework].append(self._offer(agent, framework, role, resources))
            if agent.unavailability:
                for framework, inverse in self._ask_to_leave(agent):
                    inverse_offers[framework].append(inverse)
            if agent.free or agent.unavailability:
                self._unoffered[agent] = None
            else:
                self._unoffered.pop(agent, None)
        for framework, made in offers.items():
            framework.send("OFFERS", {"offers": made})
        for framework, made in inverse_offers.items():
            framework.send("INVERSE_OFFERS", {"inverse_offers": made})

    def _offerable(self, agent: Agent, framework: Framework, role: str) -> Resources | None:
        def visible(kind: Kind) -> bool:
            ours = not kind.reservations or f"{role}/".startswith(f"{kind.role}/")
            return ours and (not kind.revocable or framework.can("REVOCABLE_RESOURCES"))

        if agent.spec.gpus and not framework.can("GPU_RESOURCES"):
            return None
        resources = agent.free.only(visible)
        if resources.scalar("cpus") < MIN_CPUS and resources.scalar("mem") < MIN_MEM:
            return None
        refusals = framework.filters.get(role, {}).get(agent, ())
        return None if any(resources <= refused for refused in refusals) else resources

    def _offer(self, agent: Agent, framework: Framework, role: str, resources: Resources) -> Json:
        offer = Offer(self._new_id(), framework, agent, role, resources)
        agent.free -= resources
        agent.offers[offer.id] = framework.offers[offer.id] = offer
        return self._envelope(offer.id, framework, agent) | {
            "hostname": agent.spec.hostname,
            "resources": resources.to_json(role),
            "allocation_info": {"role": role},
            **({"attributes": agent.attributes} if agent.attributes else {}),
        }

    def _ask_to_leave(self, agent: Agent) -> Iterable[tuple[Framework, Json]]:
        holders: list[Offer | Task | Executor] = [*agent.offers.values(), *agent.tasks, *agent.executors.values()]
        for framework in dict.fromkeys(holder.framework for holder in holders):
            inverse = agent.inverse_offers.setdefault(framework, InverseOffer(agent))
            if framework.stream and not inverse.id and not inverse.refused:
                inverse.id = self._new_id()
                framework.inverse_offers[inverse.id] = inverse
                yield framework, self._envelope(inverse.id, framework, agent)

    def _new_id(self) -> str:
        return f"{self._cluster.id}-O{next(self._serial)}"

    def _envelope(self, offer_id: str, framework: Framework, agent: Agent) -> Json:
        address = {"hostname": agent.spec.hostname, "ip": LOOPBACK, "port": self._cluster.port}
        return {
            "id": {"value": offer_id},
            "framework_id": {"value": framework.id},
            "agent_id": {"value": agent.id},
            "url": {"scheme": "http", "address": address, "path": f"/slave({agent.number})"},
            **({"unavailability": agent.unavailability} if agent.unavailability else {}),
        }
