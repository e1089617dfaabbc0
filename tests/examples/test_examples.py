"""The examples, as their first lines say to run them, on real Mesos."""

import shutil
import urllib.request
from pathlib import Path

from tests.cli.conftest import Operator
from tests.support.polling import eventually

EXAMPLES = Path(__file__).parents[2] / "examples"


async def test_the_work_queue_runs_each_script_once_across_a_crash(start_mesos, tmp_path):
    def names(folder):
        return sorted(path.stem for path in (tmp_path / folder).glob("*"))

    shutil.copy(EXAMPLES / "work_queue.py", tmp_path)
    starts, gate, inbox = tmp_path / "starts", tmp_path / "gate", tmp_path / "inbox"
    starts.touch()
    inbox.mkdir()
    for name in "abcde":
        wait = f"until [ -e {gate} ]; do sleep 0.1; done"
        (inbox / f"{name}.sh").write_text(f"echo {name} >> {starts}\n{wait}\n[ {name} != b ]\n")
    (inbox / "empty.sh").touch()

    with Operator(tmp_path, "--plugin", "work_queue:main", master=start_mesos(2).address) as daemon:
        await eventually(lambda: sorted(starts.read_text().split()) == list("abcd"), 60)
        daemon.restart()
        gate.touch()
        await eventually(lambda: not names("inbox") and not daemon.http("GET", "/v1/tasks")[1]["tasks"], 60)
    assert sorted(starts.read_text().split()) == list("abcde")
    assert (names("done"), names("failed")) == (list("acde"), ["b", "empty"])


def test_the_service_keeps_its_count_through_an_update(start_mesos, tmp_path):
    def visit(instance):
        endpoint = daemon.http("GET", "/v1/jobs/web/endpoints")[1]["endpoints"][instance]
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with direct.open(f"http://127.0.0.1:{endpoint['ports']['http']}/", timeout=30) as reply:
            return reply.read().decode().strip()

    job = (EXAMPLES / "web.yaml").read_text()
    with Operator(
        tmp_path, master=start_mesos(1, "--resources=cpus:4;mem:4096;disk:1024;ports:[32000-32099]").address
    ) as daemon:
        assert daemon.cli("submit", "-", "--wait", input=job).returncode == 0
        assert [visit(0), visit(0), visit(1)] == ["hello, visitor 1", "hello, visitor 2", "hello, visitor 1"]
        assert daemon.cli("submit", "-", "--wait", input=job.replace("hello", "welcome")).returncode == 0
        assert [visit(0), visit(1)] == ["welcome, visitor 3", "welcome, visitor 2"]


def test_the_gangs_members_find_each_other(start_mesos, tmp_path):
    mesos = start_mesos(2, "--resources=cpus:4;mem:4096;gpus:2;ports:[321{i}0-321{i}9]")
    with Operator(tmp_path, master=mesos.address) as daemon:
        assert daemon.cli("submit", EXAMPLES / "allreduce.yaml", "--wait").returncode == 0
        tasks = daemon.http("GET", "/v1/tasks")[1]["tasks"]
        assert sorted((task["hostname"], task["resources"]["gpus"]) for task in tasks) == [
            ("agent-0", 2),
            ("agent-1", 2),
        ]
        for rank in range(2):
            assert f"rank {rank} of 2: the sum is 3\n" in daemon.out("logs", "allreduce", "--instance", rank)


def test_the_service_runs_on_dev(tmp_path):
    with Operator(tmp_path) as daemon:
        assert daemon.cli("submit", EXAMPLES / "web.yaml", "--wait").returncode == 0
        assert len({each["ports"]["http"] for each in daemon.json("endpoints", "web")["endpoints"]}) == 2
