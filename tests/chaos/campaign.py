"""Jobs run on real Mesos while its processes, ZooKeeper and the daemons are killed and paused at random."""

import argparse
import asyncio
import random
import shutil
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import offerd
from offerd.jobs.service import Jobs
from tests.ha.support import Member, await_quorum, store_url, until
from tests.support.mesos import Agent, Master, ZooKeeper

ROLES = ["daemon", "master", "agent", "daemon", "zookeeper"]
SESSION_SECONDS = 4
LONGEST_FAULT, PATIENCE = 8, 300


class Campaign:
    def __init__(self, stack, folder, seed):
        self.rng = random.Random(seed)
        self.files = folder / "starts"
        self.files.mkdir()
        zookeeper = stack.enter_context(ZooKeeper(folder))
        store = store_url(zookeeper)
        self.nodes = {
            role: [stack.enter_context(make(index)) for index in range(3)]
            for role, make in {
                "master": lambda _: Master(folder, zookeeper=zookeeper, quorum=2),
                "agent": lambda index: Agent(folder, zookeeper, index=index),
                "daemon": lambda _: Member(folder, zookeeper.url, store, session_timeout=SESSION_SECONDS),
            }.items()
        } | {"zookeeper": [zookeeper]}
        await_quorum(self.nodes["master"])
        self.daemons = self.nodes["daemon"]
        self.leader = until(lambda: next(filter(Member.ready, self.daemons), None))
        self.framework = self.leader.status()["framework_id"]
        self.sizes = {}
        self.faults = Counter()

    async def run(self, tasks, faults):
        """Each fault strikes while a newly submitted job is being launched."""
        plan = [(ROLES[number % len(ROLES)], ("kill", "pause")[number // len(ROLES) % 2]) for number in range(faults)]
        self.rng.shuffle(plan)
        async with offerd.connect([daemon.url for daemon in self.daemons], self.leader.token) as self.hosts:
            self.jobs = Jobs.of(self.hosts)
            for number, (role, blow) in enumerate(plan):
                await self.submit(f"job-{number}", len(range(number, tasks, faults)))
                await self.strike(role, blow)
            return await self.check()

    async def submit(self, name, size):
        script = f"echo $OFFERD_ATTEMPT >> {self.files}/{name}.$OFFERD_INSTANCE; sleep 1"
        spec = {"command": script, "instances": size, "retries": 5, "resources": {"cpus": 1, "mem": 32}}
        await self.insist(lambda: self.jobs.submit(name, **spec))  # the same spec again changes nothing
        self.sizes[name] = size
        await self.insist(lambda: any(self.files.glob(f"{name}.*")))

    async def strike(self, role, blow):
        delay, length = self.rng.uniform(0, 1), self.rng.uniform(0.5, LONGEST_FAULT)
        victim, aim_at_leader = self.rng.choice(self.nodes[role]), self.rng.random() < 0.8
        await asyncio.sleep(delay)
        leads = {"daemon": lambda node: node.status().get("leader"), "master": Master.leading}.get(role)
        if leads and aim_at_leader:
            victim = next(filter(leads, self.nodes[role]), victim)
        what = f"{blow} {'leading ' if leads and leads(victim) else ''}{role}"
        self.faults[what] += 1
        started = len(list(self.files.iterdir()))
        print(
            f"{self.faults.total():3}. {what} for {length:.1f} s; {started} of {sum(self.sizes.values())} started",
            flush=True,
        )
        getattr(victim, blow)()
        try:
            await asyncio.sleep(length)
        finally:
            (victim.start if blow == "kill" else victim.resume)()

    async def insist(self, step):
        """Until it gives something. Mesos's processes exit when they lose leadership, and are started again."""
        deadline = time.monotonic() + PATIENCE
        while time.monotonic() < deadline:
            for daemon in self.daemons:
                assert daemon.process.poll() is None, f"a daemon has exited:\n{daemon.log[-3000:]}"
            for node in self.nodes["master"] + self.nodes["agent"]:
                if node.process.poll() is not None:
                    with suppress(RuntimeError):
                        node.start()
            with suppress(offerd.errors.Unavailable):
                value = step()
                if value := await value if asyncio.iscoroutine(value) else value:
                    return value
            await asyncio.sleep(0.2)
        raise AssertionError(f"no progress for {PATIENCE} s")

    async def check(self):
        problems, attempts, starts = [], 0, 0

        async def ended(name):
            job = await self.jobs.get_job(name)
            return job if job.ended_at else None

        for name, size in self.sizes.items():
            job = await self.insist(lambda name=name: ended(name))
            if job.state != "succeeded":
                problems.append(f"{name} is {job.state}")
            page = await self.insist(lambda name=name: self.jobs.list_attempts(name, limit=100_000))
            recorded = {(view.instance, view.attempt): view.task for view in page.attempts}
            attempts += len(recorded)
            for instance in range(size):
                file = self.files / f"{name}.{instance}"
                lines = Counter(map(int, file.read_text().split())) if file.exists() else Counter()
                starts += lines.total()
                problems += [] if lines else [f"{file.name} never ran"]
                for attempt, count in lines.items():
                    task = recorded.get((instance, attempt))
                    if count > 1:
                        problems.append(f"attempt {attempt} of {file.name} started {count} times")
                    if task is None or task.never_started:
                        problems.append(f"attempt {attempt} of {file.name} started, but its record is {task}")
        if (await self.insist(self.hosts.status)).framework_id != self.framework:
            problems.append("the framework's id has changed")
        problems += [
            f"a daemon has logged a traceback: {one.state}.log" for one in self.daemons if "Traceback" in one.log
        ]
        print(f"faults: {', '.join(f'{count} {what}' for what, count in sorted(self.faults.items()))}")
        print(f"{len(self.sizes)} jobs, {sum(self.sizes.values())} tasks, {attempts} attempts, {starts} starts")
        return problems


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--tasks", type=int, default=1000)
    parser.add_argument("--faults", type=int, default=30)
    options = parser.parse_args()
    if not 0 < options.faults <= options.tasks:
        parser.error("give at least one fault, and at least one task for each")
    folder, began = Path(tempfile.mkdtemp(prefix="offerd-chaos-")), time.monotonic()
    print(f"seed {options.seed}; the logs are in {folder}, and are kept if it fails", flush=True)
    with ExitStack() as stack:
        problems = asyncio.run(Campaign(stack, folder, options.seed).run(options.tasks, options.faults))
    if problems:
        sys.exit("FAILED:\n" + "\n".join(problems))
    shutil.rmtree(folder, ignore_errors=True)
    print(f"passed in {time.monotonic() - began:.0f} s: every job succeeded, and no attempt started twice")


if __name__ == "__main__":
    main()
