"""Every contract test runs against real Mesos and against the simulator, set up alike."""

import json
from contextlib import AsyncExitStack

import pytest

from offerd.sim import AgentSpec, simulated_master
from tests.contract.scheduler import PRINCIPAL, connect
from tests.support.mesos import RealMesos

SECRET = "contract-secret"


@pytest.fixture(scope="session")
def real_flags(tmp_path_factory):
    credentials = tmp_path_factory.mktemp("contract") / "credentials.json"
    credentials.write_text(json.dumps({"credentials": [{"principal": PRINCIPAL, "secret": SECRET}]}))
    return (
        f"--master.credentials={credentials}",
        "--master.authenticate_http_frameworks",
        "--master.http_framework_authenticators=basic",
        "--master.authenticate_http_readwrite",
        f"--http_credentials={credentials}",
        "--authenticate_http_readwrite",
        "--authenticate_http_readonly",
        "--resources=cpus:4;mem:8192;disk:20480;ports:[31000-31999]",
        "--attributes=rack:r{i};zone:z{i}",
    )


@pytest.fixture(scope="module")
def shared_mesos(real_flags):
    with RealMesos(2, *real_flags) as mesos:
        yield mesos


@pytest.fixture(params=[pytest.param("real", marks=pytest.mark.mesos), "sim"])
def kind(request):
    return request.param


@pytest.fixture
async def start_cluster(kind, request, real_flags, tmp_path):
    """Two default agents, shared with other tests on real Mesos; given `flags`, a cluster of the test's own."""
    async with AsyncExitStack() as stack:

        async def start(flags=None, **simulator):
            if kind == "sim":
                sim = await stack.enter_async_context(
                    simulated_master(tmp_path, **{"agents": AgentSpec.defaults(2)} | simulator)
                )
                url, secret = sim.url, sim.secret
            elif flags is None:
                url, secret = request.getfixturevalue("shared_mesos").url, SECRET
            else:
                url, secret = stack.enter_context(RealMesos(2, *real_flags, *flags)).url, SECRET
            cluster = await stack.enter_async_context(connect(url, secret))
            stack.push_async_callback(cluster.clean_up)
            return cluster

        yield start


@pytest.fixture
async def cluster(start_cluster):
    return await start_cluster()


@pytest.fixture
async def scheduler(cluster):
    return await cluster.subscribe()
