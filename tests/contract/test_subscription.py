import aiohttp

from tests.contract.scheduler import SCHEDULER, launch, subscription, task
from tests.support.polling import eventually


async def test_subscribed_names_the_master_and_heartbeats_follow(cluster, scheduler):
    assert scheduler.subscribed["heartbeat_interval_seconds"] == 15
    assert scheduler.subscribed["master_info"] == (await cluster.operator("GET_MASTER"))["master_info"]
    assert cluster.url == "http://{ip}:{port}".format(**scheduler.subscribed["master_info"]["address"])
    assert await scheduler.next("HEARTBEAT") == {}


async def test_the_newest_subscription_wins_and_voids_offers(cluster, scheduler):
    void = await scheduler.offer()
    newer = await cluster.subscribe(scheduler.id)
    assert await scheduler.next("ERROR") == {"message": "Framework failed over"}
    await scheduler.reader
    assert (await scheduler.post("REVIVE"))[0] == 400
    assert (await newer.offer())["id"] != void["id"]
    await newer.accept(void, launch(task(void, "late")))
    assert (await newer.update("late"))["state"] == "TASK_DROPPED"


async def test_tasks_outlive_the_stream(cluster, scheduler):
    await scheduler.run("stays")
    await scheduler.follow("stays", "TASK_RUNNING")
    await scheduler.close()

    async def unsubscribed():
        return await scheduler.post("REVIVE") == (403, "Framework is not subscribed")

    await eventually(unsubscribed)
    again = await cluster.subscribe(scheduler.id)
    assert (await again.reconcile("stays"))["state"] == "TASK_RUNNING"


async def test_teardown_retires_the_id_and_frees_resources(cluster, scheduler):
    await scheduler.run("doomed")
    await scheduler.follow("doomed", "TASK_RUNNING")
    assert (await scheduler.post("TEARDOWN"))[0] == 202
    await scheduler.reader
    assert await scheduler.post("REVIVE") == (400, "Framework cannot be found")
    assert "allocated_resources" not in await cluster.agent()
    again = await cluster.open_stream(scheduler.id)
    assert await again.next("ERROR") == {"message": "Framework has been removed"}


async def test_a_framework_without_a_failover_timeout_ends_with_its_stream(cluster):
    scheduler = await cluster.subscribe(failover_timeout=0)
    await scheduler.close()

    async def removed():
        return await scheduler.post("REVIVE") == (400, "Framework cannot be found")

    await eventually(removed)


async def test_an_id_from_another_master_is_taken_in(cluster):
    assert (await cluster.subscribe({"value": "from-before"})).id == {"value": "from-before"}


async def test_invalid_roles_end_the_stream_with_an_error(cluster):
    for options in ({"capabilities": ()}, {"suppressed": ["other"]}):
        refused = await cluster.open_stream(**options)
        assert "role" in (await refused.next("ERROR"))["message"]


async def test_status_codes(cluster, scheduler):
    revive = {"type": "REVIVE", "framework_id": scheduler.id}
    stream = {"Mesos-Stream-Id": scheduler.stream_id}
    cases = [
        (202, revive, stream),
        (400, revive, {}),
        (400, revive, {"Mesos-Stream-Id": "stale"}),
        (400, {"type": "REVIVE"}, stream),
        (400, revive | {"type": "NONSENSE"}, stream),
        (400, revive | {"type": "KILL"}, stream),
        (400, [], stream),
        (400, subscription(), stream),
        (400, subscription(principal="another"), {}),
        (400, subscription() | {"framework_id": scheduler.id}, {}),
        (406, subscription(), {"Accept": "text/html"}),
        (415, revive, stream | {"Content-Type": "application/json; charset=utf-8"}),
    ]
    assert [(await cluster.post(SCHEDULER, body, **headers))[0] for _, body, headers in cases] == [c[0] for c in cases]
    async with cluster.session.get(cluster.url + SCHEDULER) as reply:
        assert reply.status == 405
    await cluster.operator("UNKNOWN", expect=501)


async def test_every_route_demands_the_credential(cluster):
    process, _, address = (await cluster.agent())["pid"].partition("@")
    routes = [
        ("POST", cluster.url + SCHEDULER),
        ("POST", f"{cluster.url}/api/v1"),
        ("POST", f"http://{address}/{process}/api/v1"),
        ("GET", f"http://{address}/files/read"),
    ]
    async with aiohttp.ClientSession() as stranger:
        for method, url in routes:
            for headers in ({}, {"Authorization": "Basic b2ZmZXJkOndyb25n"}):  # offerd:wrong
                async with stranger.request(method, url, json=subscription(), headers=headers) as reply:
                    assert reply.status == 401, url
