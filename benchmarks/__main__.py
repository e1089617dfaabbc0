"""Runs the suites named, or all of them, and prints their tables."""

import argparse
import os
import platform
import resource
import time

import uvloop

from benchmarks import end_to_end, intake, matching, operations, placement, scale
from benchmarks.options import Options
from benchmarks.report import show, yardstick

SUITES = {
    "intake": intake.run,
    "matching": matching.run,
    "placement": placement.run,
    "end-to-end": end_to_end.run,
    "operations": operations.run,
    "scale": scale.run,
}


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="SUITE", help=f"any of {', '.join(SUITES)}")
    parser.add_argument("--hosts", type=int, default=Options.hosts, help="goals apply at %(default)s, the default")
    parser.add_argument("--seed", type=int, default=Options.seed, help="of the irregular cluster, and of the tasks")
    parser.add_argument("--irregular", action="store_true", help="run every row on the irregular cluster")
    parser.add_argument("--repeats", type=int, default=Options.repeats, help="default: %(default)s")
    parser.add_argument("--markdown", action="store_true", help="print the tables for the docs")
    given = parser.parse_args(arguments)
    if unknown := set(given.suites) - set(SUITES):
        parser.error(f"there is no suite {min(unknown)!r}; they are {', '.join(SUITES)}")
    if given.repeats < 1 or given.hosts < operations.hosts_needed(given.repeats):
        parser.error(f"give at least 1 repeat, and at least {operations.hosts_needed(max(given.repeats, 1))} hosts")
    files = resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    resource.setrlimit(resource.RLIMIT_NOFILE, (files, files))  # a thousand watchers have a socket each
    options, started = Options(given.hosts, given.seed, given.irregular, given.repeats), time.monotonic()
    print(
        f"{options.hosts:,} hosts, seed {options.seed}; Python {platform.python_version()} on {os.cpu_count()} cores."
        f" A figure is the median of {options.repeats} repeats, with the least and the most. {yardstick()}",
        flush=True,
    )
    for name in given.suites or SUITES:
        for table in uvloop.run(SUITES[name](options)):
            show(table, given.markdown)
    print(f"\nThe run took {time.monotonic() - started:.0f} s. {yardstick()}")


if __name__ == "__main__":
    main()
