"""The seeds that CI runs, and that a seed is the whole of a run."""

import os
import subprocess
import sys
from collections import Counter
from pathlib import Path

from tests.simulation.faults import CHANCES
from tests.simulation.run import simulate

ROOT = Path(__file__).parents[2]
OUTAGES = ("partition", "master failover", "full disk", "new agent id", "rescind", "SIGTERM", "SIGKILL")
KILLS = ("preempted", "drain", "gang", "update", "unreachable", "scaled down", "job killed")


def test_200_seeds_pass_and_meet_every_kind_of_fault():
    seen = Counter()
    for seed in range(200):
        story = simulate(seed)
        assert not story.problems, str(story)
        seen += story.counts
    assert [kind for kind in (*CHANCES, *OUTAGES, *(f"killed by {cause}" for cause in KILLS)) if not seen[kind]] == []


def test_a_seed_gives_the_same_run_in_any_process_and_after_any_other():
    def digests(hash_seed, seeds):
        program = f"from tests.simulation.run import simulate\nfor n in {seeds}: print(n, simulate(n).digest)"
        variables = os.environ | {"PYTHONHASHSEED": hash_seed}
        output = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, env=variables, text=True)
        return dict(line.split() for line in output.splitlines())

    forwards, backwards = digests("1", range(20)), digests("2", range(19, -1, -1))
    assert forwards == backwards and len(set(forwards.values())) == 20
