import pytest

from offerd.mesos.calls import CallFailure
from offerd.model.errors import (
    InsufficientResources,
    InvalidTask,
    MasterUnavailable,
    OfferRescinded,
    StaleLease,
    TaskIdInUse,
)
from offerd.model.filters import Constraint
from tests.support.pool import Bench, port_ranges, scalar, task, wanting

ONLY_DB = {"labels": {"app": "db"}, "constraint": Constraint.label("TASK", "app", "db", "CONDITION_LESS_THAN", 1)}


def named_ports(count):
    return [{"name": f"p{number}"} for number in range(count)]


def variables(command):
    return {entry["name"]: entry["value"] for entry in command["environment"]["variables"]}


@pytest.mark.parametrize(
    ("tasks", "error", "words"),
    [
        ([task(cpus=3), task(cpus=2)], InsufficientResources, "needs 2 cpus"),
        ([task(gpus=1)], InsufficientResources, "gpus"),
        ([task(ports=named_ports(1))], InsufficientResources, "ports"),
        ([task("x"), task("x")], InvalidTask, "twice"),
        ([task(key="k"), task(key="k")], InvalidTask, "twice"),
        ([task("x"), task("taken")], TaskIdInUse, "taken"),
        ([task(command={"value": "id", "user": "root"})], InvalidTask, "allowed_users"),
        ([task(constraint=Constraint.where({"rack": "r9"}))], InvalidTask, "constraint"),
        ([task(**ONLY_DB), task(**ONLY_DB)], InvalidTask, "constraint"),
    ],
)
def test_a_bad_task_spends_nothing_and_leaves_the_lease_usable(bench, tasks, error, words):
    bench.run("b", task("taken"))
    bench.offer("a")
    lease = bench.lease()
    with pytest.raises(error, match=words) as raised:
        bench.launch(lease, *tasks)
    assert raised.type is error and len(raised.value.details["invalidTasks"]) == 1
    assert list(bench.pool.tasks.records) == ["taken"] and len(bench.sent("ACCEPT")) == 1
    assert bench.launch(lease, task(cpus=4, **ONLY_DB))[0].hostname == "a"


def test_a_lease_is_spent_once(bench):
    bench.offer("a")
    bench.launch(lease := bench.lease(), task())
    bench.offer("a")
    with pytest.raises(StaleLease):
        bench.launch(lease, task())


def test_a_rescind_fails_only_a_launch_that_needed_the_offer(bench):
    taken_back, kept = bench.offer("a", cpus=2), bench.offer("a", cpus=1)
    lease = bench.lease()
    bench.rescind(taken_back)
    with pytest.raises(OfferRescinded, match=taken_back):
        bench.launch(lease, task(cpus=2))
    bench.launch(lease, task(cpus=1))
    assert bench.sent("ACCEPT")[0]["offer_ids"] == [{"value": kept}]


def test_a_used_key_gives_its_owner_the_same_task_and_frees_the_lease(bench):
    (first,) = bench.run("a", task(key="k"))
    assert bench.run("a", task(key="k")) == [first] and len(bench.sent("ACCEPT")) == 1
    assert bench.launch(bench.lease(), task(key="k"), owner="other")[0].id != first.id


def test_a_key_whose_task_never_started_launches_a_new_attempt(bench):
    (first,) = bench.run("a", task(key="k"))
    bench.update(first.id, "DROPPED", uuid=None, reason="REASON_INVALID_OFFERS")
    (second,) = bench.run("a", task(key="k"))
    assert second.id != first.id and second.attempt == 2


def test_a_refused_accept_leaves_no_task_and_declines_the_offers(bench):
    bench.answering = False
    reply = bench.run("a", task("t"))
    bench.unanswered.pop()(CallFailure("the master answered 400"))
    bench.step()
    with pytest.raises(MasterUnavailable, match="nothing was launched"):
        reply.result()
    assert not bench.pool.tasks.records and bench.declined() == {"o1": 0}


def test_fractional_cpus_fit_exactly_and_leave_nothing(bench):
    bench.offer("a", cpus=0.1)
    bench.offer("a", cpus=0.2)
    assert not bench.claim(wanting(0.301)).leases
    lease = bench.lease(wanting(0.1 + 0.2))
    with pytest.raises(InsufficientResources, match="have 0 left"):
        bench.launch(lease, task(cpus=0.1), task(cpus=0.2), task(cpus=0.001))
    assert len(bench.launch(lease, *[task(cpus=0.1)] * 3)) == 3


def test_ports_asked_for_by_number_are_not_picked_for_others(bench):
    bench.offer("a", port_ranges((100, 102)), cpus=4)
    tasks = [
        task(ports=named_ports(1)),
        task(ports=[{"name": "fixed", "value": 100}, {"name": "unoffered", "value": 80}]),
        task(ports=named_ports(1)) | {"ports": {"p0": 101}},
    ]
    records = bench.launch(bench.lease(), *tasks)
    assert [record.ports for record in records] == [{"p0": 102}, {"fixed": 100, "unoffered": 80}, {"p0": 101}]


def test_a_task_draws_on_its_roles_reservation_first_and_each_piece_keeps_its_own(bench):
    reserved = {"reservations": [{"type": "STATIC", "role": "offerd"}]}
    bench.offer("a", scalar("cpus", 2), scalar("cpus", 1, **reserved))
    bench.launch(bench.lease(), task(cpus=1.5))
    assert bench.task_infos()[0]["resources"] == [scalar("cpus", 1, **reserved), scalar("cpus", 0.5)]


def test_the_task_info():
    bench = Bench(tasks={"allowed_users": "ann"})
    bench.offer("a", port_ranges((100, 200)), cpus=1)
    config = {
        "name": "web",
        "command": {"value": "serve", "user": "ann", "environment": {"MODE": 1}, "uris": ["http://files/a.tgz"]},
        "container": {"type": "DOCKER", "docker": {"image": "web:1"}},
        "ports": [{"name": "http"}, {"name": "admin", "envName": "ADMIN"}],
        "healthCheck": {"httpCheck": {"port": "admin", "path": "/ok"}, "intervalSecs": "1m"},
        "labels": {"team": "a"},
    }
    bench.launch(bench.lease(), task("t", **config))
    (info,) = bench.task_infos()
    assert variables(info["command"]) == {"MODE": "1", "OFFERD_TASK_ID": "t", "PORT_HTTP": "100", "ADMIN": "101"}
    assert (info["name"], info["command"]["user"]) == ("web", "ann")
    assert info["command"]["uris"] == [{"value": "http://files/a.tgz"}]
    assert info["container"]["docker"]["image"] == "web:1"
    assert info["health_check"] == {
        "type": "HTTP",
        "interval_seconds": 60,
        "http": {"scheme": "http", "port": 101, "path": "/ok"},
    }
    assert info["kill_policy"] == {"grace_period": {"nanoseconds": 30 * 10**9}}
    assert [port["number"] for port in info["discovery"]["ports"]["ports"]] == [100, 101]
    assert info["labels"]["labels"] == [{"key": "team", "value": "a"}, {"key": "offerd.task_id", "value": "t"}]
    assert "MODE" not in repr(bench.context.writes)


def test_a_shared_executor_is_paid_for_once(bench):
    executor = {"executor_id": "e", "command": {"value": "executor"}, "resources": {"cpus": 1}}
    records = bench.run("a", *[task(command=None, executor=executor)] * 3)
    assert [record.resources["cpus"] for record in records] == [2, 1, 1]
    first, second, _ = bench.task_infos()
    assert first["executor"] == second["executor"] and "command" not in first
