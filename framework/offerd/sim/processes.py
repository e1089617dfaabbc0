"""The runner of `offerd dev`: each command is a local process group."""

import asyncio
import os
import shutil
import signal
import subprocess
import sys
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from pathlib import Path
from typing import IO

from . import reaper
from .folder import Folder
from .health import health_news
from .reaper import signal_group
from .resources import Json, Kind
from .state import Agent, Task
from .tasks import Report, grace_seconds

HEALTH_REASON = "REASON_TASK_HEALTH_CHECK_STATUS_UPDATED"


class ProcessRunner:
    """Commands start in `cwd`, or in their sandbox if there is none or they have a volume linked there."""

    def __init__(self, folder: Folder, cwd: Path | None, reaper_input: IO[bytes]) -> None:
        self.folder, self.cwd, self._reaper_input = folder, cwd, reaper_input
        self._runs: dict[Task, _Run] = {}

    def start(self, task: Task, report: Report) -> None:
        run = self._runs[task] = _Run(self, task, report)
        run.done.add_done_callback(lambda _: self._runs.pop(task))

    def kill(self, task: Task, grace: float) -> None:
        if run := self._runs.get(task):
            run.kill(grace)

    def erase(self, agent: Agent, volume: Kind) -> None:
        with suppress(FileNotFoundError):
            shutil.rmtree(self.folder.volume(agent, volume))

    async def close(self) -> None:
        for run in self._runs.values():
            run.kill(0)
        await asyncio.gather(*(run.done for run in self._runs.values()))

    @contextmanager
    def owning(self, group: int) -> Iterator[None]:
        """Kill whatever is left of a process group when the block ends, or when this process does."""
        try:
            self._reaper_input.write(b"%d\n" % group)
            yield
        finally:
            signal_group(group, signal.SIGKILL)
            self._reaper_input.write(b"%d\n" % group)


@asynccontextmanager
async def process_runner(folder: Folder, cwd: Path | None) -> AsyncIterator[ProcessRunner]:
    argv = [sys.executable, "-IS", reaper.__file__]
    with subprocess.Popen(argv, stdin=subprocess.PIPE, bufsize=0, env={}, start_new_session=True) as watcher:
        assert watcher.stdin
        runner = ProcessRunner(folder, cwd, watcher.stdin)
        try:
            yield runner
        finally:
            await runner.close()


class _Run:
    """One task, from its sandbox to its terminal update."""

    def __init__(self, runner: ProcessRunner, task: Task, report: Report) -> None:
        self._runner, self._task, self._report = runner, task, report
        self._process: asyncio.subprocess.Process | None = None
        self._grace: float | None = None  # set by the first kill
        self._last_words: Json = {}
        self.done = asyncio.create_task(self._run(), name=f"simulated task {task.id}")

    def kill(self, grace: float) -> None:
        if self._grace is None:
            self._signal(signal.SIGTERM)
        self._grace = grace
        asyncio.get_running_loop().call_later(grace, self._signal, signal.SIGKILL)

    def _signal(self, number: int) -> None:
        if self._process and self._process.returncode is None:
            signal_group(self._process.pid, number)

    async def _run(self) -> None:
        try:
            code = await self._execute()
        except (OSError, ValueError, KeyError, TypeError) as error:
            failure = {"source": "SOURCE_AGENT", "reason": "REASON_CONTAINER_LAUNCH_FAILED"}
            self._report("TASK_FAILED", failure | {"message": f"Failed to launch the task: {error}"})
            return
        state = "TASK_KILLED" if self._grace is not None else "TASK_FAILED" if code else "TASK_FINISHED"
        how = f"exited with status {code}" if code >= 0 else f"terminated with signal {signal.strsignal(-code)}"
        self._report(state, {"message": f"Command {how}"} | self._last_words)

    async def _execute(self) -> int:
        info = self._task.info
        _check_runnable(info)
        self._sandbox = self._runner.folder.make_sandbox(self._task)
        if self._grace is None:
            self._report("TASK_STARTING", {})
        try:
            self._process = await self._spawn(info["command"])
        except OSError as error:  # uvloop does not name the file
            raise OSError(error.errno, error.strerror, error.filename or _argv(info["command"])[0]) from None
        with self._runner.owning(self._process.pid):
            if self._grace is None:
                self._report("TASK_RUNNING", {})
            else:  # the kill came before there was a process to signal
                self._signal(signal.SIGKILL)
            async with asyncio.TaskGroup() as group:
                health = group.create_task(self._watch_health(), name=f"simulated health check {self._task.id}")
                code = await self._process.wait()
                health.cancel()
            return code

    async def _spawn(self, command: Json) -> asyncio.subprocess.Process:
        task = self._task
        environment = {name: value for name, value in os.environ.items() if not name.upper().startswith("OFFERD_")}
        environment |= _variables(task.info["command"]) | _variables(command)
        environment |= {
            "MESOS_SANDBOX": str(self._sandbox),
            "MESOS_FRAMEWORK_ID": task.framework.id,
            "MESOS_EXECUTOR_ID": task.executor_id,
            "MESOS_SLAVE_ID": task.agent.id,
        }
        has_volume = any(kind.volume for kind in task.resources.amounts)
        with (self._sandbox / "stdout").open("ab") as stdout, (self._sandbox / "stderr").open("ab") as stderr:
            return await asyncio.create_subprocess_exec(
                *_argv(command),
                cwd=self._sandbox if has_volume else self._runner.cwd or self._sandbox,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )

    async def _check(self, command: Json) -> int:
        process = await self._spawn(command)
        with self._runner.owning(process.pid):
            return await process.wait()

    async def _watch_health(self) -> None:
        if "health_check" not in self._task.info:
            return
        async for healthy in health_news(self._task.info["health_check"], self._check):
            if self._grace is not None:
                return
            self._report("TASK_RUNNING", {"healthy": healthy, "reason": HEALTH_REASON})
        self._last_words = {"healthy": False}
        self._task.killing = True
        self._report("TASK_KILLING", {})
        self.kill(grace_seconds(self._task.info))


def _argv(command: Json) -> list[str]:
    if command.get("shell", True):
        return ["/bin/sh", "-c", command["value"]]
    return [command["value"], *command.get("arguments", [])[1:]]


def _variables(command: Json) -> dict[str, str]:
    return {entry["name"]: entry.get("value", "") for entry in command.get("environment", {}).get("variables", [])}


def _check_runnable(info: Json) -> None:
    container = info.get("container", {})
    needs = {
        "run a container image": "docker" in container or "image" in container.get("mesos", {}),
        "start a custom executor": "executor" in info,
        "fetch URIs": info.get("command", {}).get("uris"),
    }
    for action, needed in needs.items():
        if needed:
            raise ValueError(f"a simulated agent runs plain commands and cannot {action}; use a real Mesos cluster")
