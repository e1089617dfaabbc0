"""Commands as local processes, and what a restart of the simulator keeps."""

import asyncio
import os
import sys
from contextlib import asynccontextmanager
from pathlib import Path

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from offerd.sim import simulated_master
from tests.contract.scheduler import connect, launch, operation, reserved, scalar, volume
from tests.contract.scheduler import task as task_info
from tests.support.polling import eventually

WITH_CHILD = "trap '' TERM; sleep 600 & echo $$ $!; wait"


@asynccontextmanager
async def subscribed(folder, framework_id=None, **options):
    async with simulated_master(folder / "sim", 1, **options) as sim, connect(sim.url, sim.secret) as cluster:
        scheduler = await cluster.subscribe(framework_id)
        yield scheduler
        await scheduler.close()


async def output_of(scheduler, command, *first, **fields):
    offer = await scheduler.offer()
    await scheduler.accept(offer, *first, launch(task_info(offer, "t", command, **fields)))
    await scheduler.follow("t", "TASK_FINISHED")
    return await scheduler.cluster.output(scheduler, "t")


async def start_with_child(scheduler):
    await scheduler.run("t", WITH_CHILD)
    await scheduler.follow("t", "TASK_RUNNING")
    pids = (await eventually(lambda: scheduler.cluster.output(scheduler, "t"))).split()
    assert len(alive(pids)) == 2
    return pids


def alive(pids):
    def running(pid):
        try:
            return ") Z " not in Path(f"/proc/{int(pid)}/stat").read_text()
        except OSError:
            return False

    return list(filter(running, pids))


async def test_a_command_runs_in_cwd_without_the_daemons_variables(tmp_path, monkeypatch):
    monkeypatch.setenv("OFFERD_TOKEN", "secret")
    async with subscribed(tmp_path, cwd=tmp_path) as scheduler:
        output = await output_of(scheduler, 'pwd; ls "$MESOS_SANDBOX"; echo "token=$OFFERD_TOKEN"')
    assert output.splitlines() == [str(tmp_path), "stderr", "stdout", "token="]


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"container": {"type": "DOCKER", "docker": {"image": "x"}}}, "cannot run a container image"),
        ({"container": {"type": "MESOS", "mesos": {"image": {"type": "DOCKER"}}}}, "cannot run a container image"),
        ({"command": {"value": "true", "uris": [{"value": "file"}]}}, "cannot fetch URIs"),
        ({"command": None, "executor": {"executor_id": {"value": "e"}}}, "cannot start a custom executor"),
        ({"command": {"shell": False, "value": "./missing"}}, "./missing"),
    ],
)
async def test_what_cannot_run_fails_with_its_cause(tmp_path, fields, cause):
    async with subscribed(tmp_path) as scheduler:
        await scheduler.run("t", **fields)
        assert cause in (await scheduler.follow("t", "TASK_FAILED"))[-1]["message"]


@pytest.mark.parametrize("kind", ["HTTP", "TCP"])
async def test_network_health_checks_follow_the_port(tmp_path, kind):
    async def answer(_):
        return web.Response()

    async with subscribed(tmp_path) as scheduler:
        async with RawTestServer(answer) as server:
            check = {"type": kind, kind.lower(): {"port": server.port}, "delay_seconds": 0, "interval_seconds": 0.02}
            await scheduler.run("t", health_check=check)
            for _ in ("started", "healthy"):
                updates = await scheduler.follow("t", "TASK_RUNNING")
            assert updates[-1]["healthy"] is True
        assert (await scheduler.follow("t", "TASK_KILLED"))[-1]["healthy"] is False


async def test_a_restart_keeps_agent_ids_and_volumes_but_no_task(tmp_path):
    on_volume = {"resources": [scalar("cpus", 1), volume("v")]}
    create = operation("RESERVE", reserved("disk", 64)), operation("CREATE", volume("v"))
    async with subscribed(tmp_path, cwd=tmp_path) as first:
        agent_id = (await first.cluster.agent())["agent_info"]["id"]
        await output_of(first, "echo kept >data/file", *create, **on_volume)
    async with subscribed(tmp_path, first.id) as second:
        assert (await second.reconcile("t", agent_id=agent_id))["state"] == "TASK_GONE"
        assert await output_of(second, "cat data/file", **on_volume) == "kept\n"


async def test_a_volume_cannot_be_linked_outside_the_sandbox(tmp_path):
    data = volume("v", str(tmp_path / "outside"))
    async with subscribed(tmp_path) as scheduler:
        offer = await scheduler.offer()
        use = launch(task_info(offer, "t", resources=[data]))
        await scheduler.accept(offer, operation("RESERVE", reserved("disk", 64)), operation("CREATE", data), use)
        assert "inside the sandbox" in (await scheduler.update("t", state="TASK_FAILED"))["message"]
    assert not os.path.lexists(tmp_path / "outside")


async def test_processes_end_with_the_simulator(tmp_path):
    async with subscribed(tmp_path) as scheduler:
        pids = await start_with_child(scheduler)
    await eventually(lambda: not alive(pids))


SERVE = """
import asyncio, pathlib, sys
from offerd.sim import simulated_master

async def main():
    async with simulated_master(pathlib.Path(sys.argv[1])) as sim:
        print(sim.url, sim.secret, flush=True)
        await asyncio.sleep(600)

asyncio.run(main())
"""


async def test_processes_end_when_the_simulator_is_killed(tmp_path):
    simulator = await asyncio.create_subprocess_exec(
        sys.executable, "-c", SERVE, tmp_path, stdout=asyncio.subprocess.PIPE
    )
    try:
        async with connect(*(await simulator.stdout.readline()).decode().split()) as cluster:
            scheduler = await cluster.subscribe()
            pids = await start_with_child(scheduler)
            await scheduler.close()
    finally:
        simulator.kill()
        await simulator.wait()
    await eventually(lambda: not alive(pids))
