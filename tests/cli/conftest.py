import json
import subprocess
from contextlib import contextmanager

import pytest

from tests.support.daemon import COMMAND, Daemon, environment


class Operator(Daemon):
    def out(self, *args, **options):
        """The output of a command that must succeed."""
        result = self.cli(*args, **options)
        assert (result.returncode, result.stderr) == (0, "")
        return result.stdout

    def json(self, *args):
        return json.loads(self.out(*args, "--json"))

    def row(self, name, *args):
        """The words of the one table row that has this word."""
        (words,) = [line.split() for line in self.out(*args).splitlines() if name in line.split()]
        return words

    @contextmanager
    def running(self, *args):
        """`offerd run`, with its streams as bytes."""
        command = [*COMMAND, "run", "--state", self.state, *args]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
        with subprocess.Popen(command, env=environment(self.folder, **self.env), **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *args):
        with self.running(*args) as process:
            stdout, stderr = process.communicate(timeout=90)
            return process.returncode, stdout, stderr

    def lease(self, host="agent-0", **amounts):
        request = {"requests": {host: {"cpus": 0.5, "mem": 128} | amounts}, "wait_ms": 30_000}
        (offer,) = self.http("POST", "/v1/offers/allocate", request)[1]["hostOffers"]
        return offer

    def launch(self, task_id, command, host="agent-0", **config):
        """Returns once it runs, or has ended."""
        offer = self.lease(host)
        config = {"resource": {"cpuLimit": 0.25, "memLimitMb": 32}, "command": command and {"value": command}} | config
        request = {key: offer[key] for key in ("hostname", "agentId", "id")}
        status, reply = self.http(
            "POST", "/v1/hostsvc/LaunchTasks", request | {"tasks": [{"taskId": task_id, "config": config}]}
        )
        assert status == 200, reply
        return self.wait(task_id, "running")

    def wait(self, task_id, until="done"):
        return self.http("GET", f"/v1/tasks/{task_id}?wait_ms=50000&until={until}")[1]


def refusal(result, code):
    """The one line that a failed command printed."""
    assert result.returncode == code, result.stderr
    (line,) = result.stderr.splitlines()
    assert line.startswith("offerd: ")
    return line


@pytest.fixture
def dev(tmp_path):
    with Operator(tmp_path) as daemon:
        yield daemon
