"""The real `offerd` command in a subprocess, apart from the user's own environment. Every call here blocks."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import suppress
from pathlib import Path

from tests.support.mesos import free_port

COMMAND = (sys.executable, "-m", "offerd")
PR_SET_PDEATHSIG = 1

_direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
_prctl = ctypes.CDLL(None).prctl


def environment(home, **extra):
    """No OFFERD_ variable of the user's, and default state folders under `home`."""
    kept = {name: value for name, value in os.environ.items() if not name.startswith("OFFERD_")}
    return kept | {"XDG_STATE_HOME": str(home)} | extra


def offerd(home, *args, env=None, input="", timeout=60):
    """Run a command to its end, and return the CompletedProcess."""
    return subprocess.run(
        [*COMMAND, *map(str, args)],
        env=environment(home, **(env or {})),
        cwd=home,
        input=input,
        capture_output=True,
        text=True,
        timeout=timeout,
    )


class Daemon:
    """`offerd serve` given a master's address, else `offerd dev`. It keeps its port and state across restarts.

        with Daemon(tmp_path, "--plugin", "mine:main", master=mesos.address) as daemon:
            status, body = daemon.http("GET", "/v1/status")

    It runs in `folder`, so plugins there are found. Start it from the main thread: it ends with its thread.
    """

    def __init__(self, folder, *flags, master=None, env=None, ready=True):
        self.folder = Path(folder)
        self.port = free_port()
        self.url = f"http://127.0.0.1:{self.port}"
        self.state = self.folder / f"state-{self.port}"
        self.env = env or {}
        self.process = None
        self._ready = ready
        self._log = self.state.with_suffix(".log")
        mode = ("serve", "--master", master) if master else ("dev",)
        self.args = [*mode, "--listen", f"127.0.0.1:{self.port}", "--state", str(self.state), *map(str, flags)]

    def __enter__(self):
        return self.start()

    def __exit__(self, *_):
        with suppress(subprocess.TimeoutExpired):
            self.stop()
        self.kill()

    @property
    def token(self):
        return self.env.get("OFFERD_TOKEN") or (self.state / "token").read_text().strip()

    @property
    def log(self):
        """All that it has written to stdout and stderr, over every start."""
        return self._log.read_text(errors="replace")

    def start(self, ready=None, timeout=60):
        """Wait until it is subscribed or, with `ready` false, only until it answers."""
        self.folder.mkdir(parents=True, exist_ok=True)
        with self._log.open("ab") as log:
            self.process = self._spawn(self.args, stdin=subprocess.DEVNULL, stdout=log, stderr=log)
        probe = "/readyz" if (self._ready if ready is None else ready) else "/healthz"
        deadline = time.monotonic() + timeout
        while self.process.poll() is None and time.monotonic() < deadline:
            with suppress(OSError), _direct.open(self.url + probe, timeout=5):
                return self
            time.sleep(0.05)
        self.kill()
        raise RuntimeError(f"offerd did not start:\n{self.log[-4000:]}")

    def stop(self, timeout=30):
        """SIGTERM. Returns the exit code."""
        self.process.terminate()
        return self.process.wait(timeout)

    def kill(self):
        """`kill -9`."""
        self.process.kill()
        self.process.wait()

    def restart(self, ready=None):
        """`kill -9`, unless it has ended, and start again."""
        self.kill()
        return self.start(ready)

    def cli(self, *args, input="", env=None, timeout=60):
        """Run a client command against this daemon, and return the CompletedProcess."""
        return offerd(
            self.folder, *args, "--state", self.state, env=self.env | (env or {}), input=input, timeout=timeout
        )

    def spawn_cli(self, *args, **options):
        """Start a client command, and return its Popen."""
        pipes = {"stdin": subprocess.DEVNULL, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return self._spawn([*args, "--state", str(self.state)], **pipes | options)

    def http(self, method, path, body=None, timeout=60):
        """Returns the status and the reply, decoded if it is JSON."""
        data = None if body is None else json.dumps(body).encode()
        headers = {"Authorization": f"Bearer {self.token}", "Content-Type": "application/json"}
        try:
            reply = _direct.open(urllib.request.Request(self.url + path, data, headers, method=method), timeout=timeout)
        except urllib.error.HTTPError as error:
            reply = error
        with reply:
            text = reply.read().decode()
            return reply.status, json.loads(text) if reply.headers.get_content_type() == "application/json" else text

    def _spawn(self, args, **options):
        return subprocess.Popen(
            [*COMMAND, *args],
            env=environment(self.folder, **self.env),
            cwd=self.folder,
            preexec_fn=lambda: _prctl(PR_SET_PDEATHSIG, signal.SIGKILL),
            **options,
        )
