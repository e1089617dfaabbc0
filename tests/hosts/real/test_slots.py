import pytest

from offerd import errors
from tests.hosts.helpers import matching, run, wanting
from tests.support.mesos import Agent
from tests.support.polling import eventually

GPUS = ("--resources=cpus:4;mem:4096;gpus:2", "--attributes=gpu_type:cuda;gpu_model:A100")


@pytest.fixture
def own_mesos(start_mesos):
    return start_mesos(2, *GPUS)


async def test_slots_show_tasks_and_their_flags_bound_what_is_launched(own_site):
    site, hosts = own_site, own_site.hosts
    both = await hosts.acquire_slots(4)
    assert [lease.slots for lease in both.leases] == [2, 2]
    await hosts.release_host_offers([lease.host_offer for lease in both.leases])

    first = await run(hosts, gpus=1)
    assert site.sums("allocated_resources")["gpus"] == 1
    agent = (await hosts.get_agent("agent-0")).agent
    assert (agent.id, agent.version, list(agent.containers)) == (site.agent_id()["value"], "1.11.0", [first.id])
    assert agent.slot_stats.type_stats["TYPE_CUDA"].states == {"STATE_RUNNING": 1}
    assert agent.slot_stats.brand_stats["A100"].total == 2
    assert (await hosts.get_slot("agent-0", 0)).slot.container.id == first.id
    await site.until("get_host", lambda host: host.offered.get("gpus") == 1, "agent-0")
    for fit, hostname in ("best", "agent-0"), ("worst", "agent-1"):
        [lease] = (await hosts.acquire_slots(1, fit)).leases
        assert lease.host_offer.hostname == hostname
        await hosts.release_host_offers([lease.host_offer])

    assert "cannot fence" in (await hosts.disable_slot("agent-0", 1)).note
    assert await matching(hosts, wanting(gpuLimit=1)) == ["agent-1"]
    await hosts.enable_slot("agent-0", 1)
    second = await run(hosts, gpus=1)
    await hosts.disable_slot("agent-0", 1, drain=False)
    await site.master_sees(second.id, "TASK_KILLED")
    with pytest.raises(errors.NotFound, match="no slot '2'"):
        await hosts.disable_slot("agent-0", 2)

    assert (await hosts.disable_agent("agent-0")).agent.draining
    assert site.task(first.id)["state"] == "TASK_RUNNING"
    await hosts.disable_agent("agent-0", drain=False)
    await site.master_sees(first.id, "TASK_KILLED")


async def test_flags_outlast_a_restart_and_a_new_agent_id(own_site, start_node, tmp_path):
    site, old_id = own_site, own_site.agent_id()
    await site.hosts.disable_slot("agent-0", 0)
    await site.hosts.disable_agent("agent-0")
    site.mesos.operator("MARK_AGENT_GONE", mark_agent_gone={"agent_id": old_id})
    await eventually(lambda: "agent-0" not in site.agents())
    hosts = await site.restart()
    start_node(Agent(tmp_path, site.mesos, *GPUS))
    await site.until("status", lambda status: status.offers == 2)

    agents = {agent.hostname: agent for agent in (await hosts.list_agents()).agents}
    assert old_id["value"] != agents["agent-0"].id == site.agent_id()["value"]
    assert not agents["agent-0"].enabled
    assert await matching(hosts, wanting(gpuLimit=1)) == ["agent-1"]
    await hosts.enable_agent("agent-0")
    assert [slot.enabled for slot in (await hosts.list_slots("agent-0")).slots] == [False, True]
    assert await matching(hosts, wanting(gpuLimit=1)) == ["agent-0", "agent-1"]
    assert await matching(hosts, wanting(gpuLimit=2)) == ["agent-1"]
