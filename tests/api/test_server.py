import asyncio
import io
import json
import logging
import re

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Server
from prometheus_client.parser import text_string_to_metric_families

import offerd
from offerd import Hosts, errors
from offerd.api.limits import ADMINISTRATORS
from tests.api.support import example_route
from tests.hosts.helpers import run, task
from tests.support.polling import eventually

SECRET = "hunter2-in-the-environment"


async def test_every_route_but_the_health_checks_needs_the_token(api):
    routes = [*map(example_route, Hosts.operations()), "GET /metrics", "GET /openapi.json", "GET /no/such/route"]
    for route in routes:
        for header in ("", "Bearer ", f"Bearer {api.token}x", f"Basic {api.token}", "Bearer é"):
            status, body = await api.call(route, headers={"Authorization": header})
            assert (route, status, body["error"]["code"]) == (route, 401, "Unauthorized")
    for route in ("GET /healthz", "GET /readyz"):
        assert (await api.call(route, headers={"Authorization": ""})).status == 200


async def test_every_operation_refuses_an_unknown_field(api):
    for operation in Hosts.operations():
        route = example_route(operation)
        status, body = await (api.call(route, {"zzz": 1}) if operation.has_body else api.call(route + "?zzz=1"))
        assert (route, status) == (route, 400)
        assert "zzz: unknown field" in body["error"]["message"]


async def test_a_value_of_any_wrong_kind_is_the_callers_error(api):
    for operation in Hosts.operations():
        for name in operation.parameters if operation.has_body and not operation.streams else ():
            for value in ([[None]], {"name": {"name": []}}, [{"name": "cpus", "disk": 1}], -1e300):
                status, body = await api.call(example_route(operation), {name: value})
                assert 400 <= status < 500, (operation.name, name, value, body)


async def test_a_bad_body_is_refused_with_its_cause(api):
    nested = {"type": "AND_CONSTRAINT", "andConstraint": {}}
    for _ in range(20):
        nested = {"type": "AND_CONSTRAINT", "andConstraint": {"constraints": [nested]}}
    for data, status, cause in [
        (b'{"filter": ', 400, "not JSON"),
        (b"\xff\xfe{}", 400, "not JSON"),
        (b"[]", 400, "object"),
        (b'{"filter": {}, "waitMs": NaN}', 400, "not JSON"),
        (b'{"filter": {"quantity": {"maxHost": 1}}}', 400, "did you mean 'maxHosts'"),
        (b'{"filter":' + b"[" * 100_000, 400, "recursion"),
        (json.dumps({"filter": {"schedulingConstraint": nested}}).encode(), 400, "16 levels"),
        (io.BytesIO(b" " * (ADMINISTRATORS.body + 1)), 413, str(ADMINISTRATORS.body)),
    ]:
        answer = await api.call("AcquireHostOffers", data=data)
        assert (answer.status, cause in answer.body["error"]["message"]) == (status, True), answer
    assert (await api.call("GetHosts", data=b'\xef\xbb\xbf{"filter": {}}\r\n')).status == 200
    assert (await api.call("GET /v1/hostsvc/GetHosts")).status == 405
    assert (await api.call("NoSuchRpc")).status == 404
    assert (await api.ok("GET /v1/leases"))["leases"] == []


async def test_a_field_given_twice_must_agree_and_an_owner_is_never_cut_short(api):
    for route, body in [
        ("POST /v1/agents/agent-0/disable?drain=false", {"drain": True}),
        ("POST /v1/hosts/agent-0/drain", {"name": "agent-1"}),
        ("GET /v1/tasks?state=running&state=failed", None),
    ]:
        assert "given twice" in (await api.call(route, body)).body["error"]["message"]
    assert (await api.call("GET /v1/status", headers={"Offerd-Owner": "x" * 256})).status == 400


async def test_awkward_ids_and_owners_survive_the_client(api):
    async with offerd.connect(api.url, api.token, owner="équipe/1 %41") as client:
        async with client.acquire(timeout=30) as lease:
            launched = await lease.launch("true", task_id="a?b#c%2F{é}+", key="k&=+ ?")
        assert (await launched.wait()).owner == "équipe/1 %41"
        assert [found.id for found in await client.tasks(key="k&=+ ?")] == ["a?b#c%2F{é}+"]
        await client.create_host_pool("../a b")
    assert "../a b" in [pool.pool_name for pool in (await api.hosts.get_host_pool_capacity()).pools]


async def test_a_server_that_is_not_offerd_is_a_typed_error():
    async def page(request):
        return web.Response(text="<html>", status=200 if request.method == "GET" else 502)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", page)
    async with Server(app) as server, offerd.connect(f"http://127.0.0.1:{server.port}", "token") as client:
        for request in (client.status, client.cluster_capacity):
            with pytest.raises(errors.DaemonUnreachable, match="offerd does"):
                await request()


async def test_a_caller_that_hangs_up_while_waiting_gets_no_lease(api):
    held = await api.lease()
    filter = {"hint": {"hostHint": [{"hostname": "agent-0"}], "hintedOnly": True}}
    async with offerd.connect(api.url, api.token) as client:
        waiting = asyncio.create_task(client.acquire_host_offers(filter, 60_000))
        await eventually(lambda: api.hosts.backend.actor.pool.leases.waiters)
        waiting.cancel()
    await eventually(lambda: not any("AcquireHostOffers" in task.get_name() for task in asyncio.all_tasks()))
    await api.ok("ReleaseHostOffers", {"hostOffers": [held]})
    assert (await api.lease())["hostname"] == "agent-0"


async def test_a_tasks_environment_is_in_no_reply_log_or_metric(api, caplog):
    caplog.set_level(logging.DEBUG, "offerd")
    lease, secretive = await api.lease(), task(taskId="t", environment={"A": SECRET})
    secretive["config"]["command"]["environment"] = {"variables": [{"name": "B", "value": SECRET}]}
    wrong = [
        secretive | {"environment": {"A": SECRET + "\0"}},
        secretive | {"environment": {"A": [SECRET]}},
        secretive | {"zzz": 1},
        secretive | {"volume": {"id": "absent"}},
    ]
    seen = [await api.call("LaunchTasks", lease | {"tasks": [entry]}) for entry in wrong]
    assert {answer.status for answer in seen} == {400}
    seen.append(await api.ok("LaunchTasks", lease | {"tasks": [secretive]}))
    await api.ok("GET /v1/tasks/t?until=running&wait_ms=30000")
    for operation in Hosts.operations():
        if operation.streams:
            async with api.request(example_route(operation), json={"snapshot": True}) as response:
                seen += [await response.content.readline() for _ in range(3)]
        elif operation.method == "GET" or operation.name in ("get_hosts_by_query", "get_mesos_agent_info"):
            seen.append(await api.text(example_route(operation, id="t" if "task" in operation.path else "agent-0")))
    seen += [await api.text("GET /metrics"), caplog.text]
    assert "TASK_RUNNING" in str(seen)
    assert [entry for entry in seen if SECRET in str(entry) or api.token in str(entry)] == []


async def test_metrics_parse_and_count_what_happened(api):
    await run(api.hosts, cpus=3)
    await api.lease("agent-1")
    await api.call("CancelWatchEvent", {"watch_id": "none"})
    samples = {
        (sample.name.removeprefix("offerd_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(await api.text("GET /metrics"))
        for sample in family.samples
    }
    expected = {
        ("connected",): 1,
        ("registered_hosts",): 2,
        ("pool_hosts", "placing"): 1,
        ("pool_resources", "cpus", "placing"): 4,
        ("cluster_capacity", "cpus"): 8,
        ("task_allocation", "cpus"): 3,
        ("tasks", "TASK_RUNNING"): 1,
        ("tasks_launched_total",): 1,
        ("hosts_acquired_total",): 2,
        ("operations_total", "acquire_host_offers", "ok"): 2,
        ("operations_total", "cancel_watch", "NotFound"): 1,
        ("request_seconds_count", "wait", "acquire_host_offers", "ok"): 1,
        ("request_seconds_count", "work", "cancel_watch", "NotFound"): 1,
        ("open_waits",): 0,
        ("watch_cancels_not_found_total",): 1,
        ("watch_overflows_total",): 0,
        ("leases_expired_total",): 0,
        ("holds_expired_total",): 0,
        ("offers_rescinded_total",): 0,
        ("offers_unavailable_total",): 0,
        ("offers_decline_failed_total",): 0,
    }
    assert {key: samples.get(key) for key in expected} == expected
    for counter in ("offers_acceptable", "task_updates", "task_updates_acknowledged", "reconciliations_implicit"):
        assert samples[f"{counter}_total",] > 0
    assert samples["task_states_total", "TASK_RUNNING"] > 0


async def test_metrics_are_named_by_prometheus_rules_and_callers_add_no_series(api):
    async def families(word):
        await api.ok(f"PUT /v1/jobs/{word}", {"command": "true", "resources": {word: 1}, "labels": {word: word}})
        for route in (f"GET /{word}", f"GET /v1/jobs/{word}x", f"GET /v1/tasks/{word}", f"{word.upper()[:4]} /healthz"):
            await api.call(route, headers={"Offerd-Owner": word})
        return list(text_string_to_metric_families(await api.text("GET /metrics")))

    await api.ok("PUT /v1/quotas/team", {"limit": {"cpus": 1}})
    for family in await families("postal"):
        assert re.fullmatch(r"(offerd|process)(_[a-z]+)+", family.name) and family.documentation
        assert not re.search(r"_(total|count|sum|bucket|ms|millis|mb|mib|percent|gauge|counter)$", family.name)
        for sample in family.samples:
            assert sample.name.endswith("_total") == (family.type == "counter")
            assert all(re.fullmatch(r"[a-z]+(_[a-z]+)*", label) for label in sample.labels)
            assert not {"job", "instance"} & sample.labels.keys()  # Prometheus sets these itself
            assert "postal" not in str(sample.labels).lower()
