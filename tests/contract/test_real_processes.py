"""The helpers that start real Mesos do what other tests rely on."""

from tests.contract.scheduler import connect
from tests.support.mesos import Agent, Master, ZooKeeper
from tests.support.polling import eventually


def active_hostnames(master):
    agents = master.operator("GET_AGENTS").get("agents", []) if master.leading() else []
    return [agent["agent_info"]["hostname"] for agent in agents if agent["active"]]


async def test_an_agent_finds_a_restarted_master_through_zookeeper(start_node, tmp_path):
    zookeeper = start_node(ZooKeeper(tmp_path))
    master = start_node(Master(tmp_path, zookeeper=zookeeper))
    agent = start_node(Agent(tmp_path, zookeeper, index=7))
    assert await eventually(lambda: active_hostnames(master)) == ["agent-7"]
    agent.pause()
    master.restart()
    await eventually(master.leading)
    assert active_hostnames(master) == []
    agent.resume()
    assert await eventually(lambda: active_hostnames(master)) == ["agent-7"]


async def test_a_new_master_is_silent_about_an_agent_until_it_returns(start_node, tmp_path):
    """The simulator's `fail_over` rests on this."""
    zookeeper = start_node(ZooKeeper(tmp_path))
    master = start_node(Master(tmp_path, zookeeper=zookeeper))
    agent = start_node(Agent(tmp_path, zookeeper))
    await eventually(lambda: active_hostnames(master))
    agent.pause()
    master.restart()
    await eventually(master.leading)
    (recovered,) = master.operator("GET_AGENTS")["recovered_agents"]
    async with connect(master.url, "") as cluster:
        scheduler = await cluster.subscribe()
        asked = {"task_id": {"value": "t"}}
        await scheduler.call("RECONCILE", tasks=[asked, asked | {"agent_id": recovered["id"]}])
        assert (await scheduler.reconcile("later", agent_id={"value": "none"}))["state"] == "TASK_UNKNOWN"
        assert not scheduler.seen("UPDATE")
        agent.resume()
        await scheduler.offer()
        assert (await scheduler.reconcile("t", agent_id=recovered["id"]))["state"] == "TASK_GONE"
        await scheduler.close()
