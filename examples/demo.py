"""Start `offerd dev` in a temporary folder, run four tasks through it, and show how each fares."""

import asyncio
import os
import subprocess
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import offerd

TASKS = {
    "greet": "echo hello from a simulated agent",
    "fail": "echo about to fail; exit 3",
    "port": "echo I was given port $PORT_HTTP",
    "sleep": "echo sleeping until killed; sleep 600",
}
COMMAND = [sys.executable, "-m", "offerd"]
START_SECONDS = 60


async def output(hosts: offerd.Hosts, task: offerd.Task) -> str:
    return (await hosts.read_log(task.id)).text.strip()


async def run(hosts: offerd.Hosts, name: str, command: str) -> str:
    async with hosts.acquire(cpus=1, mem="64MiB", ports=["http"] if name == "port" else 0) as lease:
        task = await lease.launch(command, task_id=name)
    if name == "sleep":
        await task.wait(until="running")
        await asyncio.sleep(1)
        await task.kill()
    await task.wait()
    return f"  {name:6} {task.state:14} printed: {await output(hosts, task)}"


async def show_progress(events) -> None:
    ended = set()
    async for message in events:
        if task := message.mesos_task_update and message.mesos_task_update.task:
            note = "kill requested" if task.killed_by and not task.done else task.message or ""
            print(f"  {task.id:6} {task.state:14} on {task.hostname}  {note}".rstrip())
            ended |= {task.id} if task.done else set()
        if ended == TASKS.keys():
            return


async def run_all(state: Path) -> None:
    async with offerd.connect(state=state, owner="demo") as hosts:
        print("\nProgress")
        events = hosts.watch_events()
        await anext(events)  # the watch has begun, so it misses nothing
        _, *results = await asyncio.gather(show_progress(events), *(run(hosts, *task) for task in TASKS.items()))
        await events.aclose()
        print("\nResults", *results, sep="\n")


def wait_until_ready(daemon: subprocess.Popen, state: Path) -> bool:
    deadline = time.monotonic() + START_SECONDS
    while daemon.poll() is None and time.monotonic() < deadline:
        if subprocess.run([*COMMAND, "status", "--state", state], capture_output=True).returncode == 0:
            return True
    return False


def main() -> None:
    sys.stdout.reconfigure(line_buffering=True)
    for name in [name for name in os.environ if name.startswith("OFFERD_")]:
        del os.environ[name]  # they are meant for the user's own daemon
    with tempfile.TemporaryDirectory(prefix="offerd-demo-") as folder:
        state = Path(folder)
        print("Starting `offerd dev` with three simulated agents")
        flags = ["--listen", "127.0.0.1:0", "--state", folder, "--log-level", "warning"]
        with subprocess.Popen([*COMMAND, "dev", *flags], stdout=subprocess.DEVNULL) as daemon:
            try:
                if not wait_until_ready(daemon, state):
                    sys.exit("offerd dev did not start")
                asyncio.run(run_all(state))
                for command in ("tasks", "hosts"):
                    print(f"\n$ offerd {command}")
                    subprocess.run([*COMMAND, command, "--state", state], check=True)
            finally:
                daemon.terminate()
    print("\nDone, and cleaned up. To keep a daemon running: .venv/bin/offerd dev")


if __name__ == "__main__":
    with suppress(KeyboardInterrupt):
        main()
