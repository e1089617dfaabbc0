import json
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from tests.cli.conftest import Operator, refusal
from tests.console.terminal import Terminal
from tests.support.daemon import environment, offerd
from tests.support.mesos import free_port
from tests.support.polling import eventually


@pytest.mark.parametrize(
    ("args", "named"),
    [
        (["serve", "--master", "127.0.0.1:port"], "mesos.master: '127.0.0.1:port'"),
        (["serve", "--config", "key.toml"], "offers.hodl"),
        (["serve", "--config", "value.toml"], "offers.hold: 'soon'"),
        (["serve", "--config", "absent.toml"], "absent.toml"),
        (["dev", "--listen", "nowhere"], "api.listen"),
        (["dev", "--plugin", "absent:main"], "absent:main"),
        (["dev", "--agents", "0"], "--agents"),
        (["dev", "--colour"], "--colour"),
        (["stauts"], "stauts"),
    ],
)
def test_bad_input_gets_one_line_that_names_it(tmp_path, args, named):
    (tmp_path / "key.toml").write_text("[offers]\nhodl = 1")
    (tmp_path / "value.toml").write_text('[offers]\nhold = "soon"')
    assert named in refusal(offerd(tmp_path, *args), 2)


def test_a_state_folder_has_one_daemon_of_one_kind(dev, tmp_path):
    flags = ("--state", dev.state, "--listen", "127.0.0.1:0")
    same_folder, same_port = offerd(tmp_path, "dev", *flags), offerd(tmp_path, "dev", "--listen", dev.port)
    assert f"process {dev.process.pid}" in refusal(same_folder, 2)
    assert "cannot listen" in refusal(same_port, 2)
    assert same_folder.stdout == same_port.stdout == ""
    assert f"offerd status --state {dev.state}" in dev.log
    assert dev.stop() == 0
    assert "Traceback" not in dev.log
    assert "no offerd is running" in refusal(dev.cli("status"), 5)
    assert "`offerd dev`" in refusal(offerd(tmp_path, "serve", "--master", f"127.0.0.1:{free_port()}", *flags), 2)


@pytest.mark.parametrize(("env", "hint"), [({}, "offerd status\n"), ({"OFFERD_URL": "127.0.0.1:1"}, "status --state")])
def test_dev_has_a_folder_of_its_own_and_says_how_to_reach_it(tmp_path, env, hint):
    daemon = Operator(tmp_path, env=env)
    daemon.args[daemon.args.index("--state") + 1] = ""
    daemon.state = tmp_path / "offerd-dev"
    with daemon:
        assert hint in daemon.log
        assert daemon.json("status")["ready"]
        assert offerd(tmp_path, "status").returncode == 0


def test_an_unreachable_master_is_shown(tmp_path):
    master = f"127.0.0.1:{free_port()}"
    (tmp_path / "file.toml").write_text('[mesos]\nmaster = "127.0.0.1:1"\nroles = ["file"]')
    env = {"OFFERD_MESOS__MASTER": "127.0.0.1:2", "OFFERD_MESOS__ROLES": "environment"}
    with Operator(tmp_path, "--config", "file.toml", master=master, env=env, ready=False) as daemon:
        result = daemon.cli("status", "--json")
        assert master in refusal(result, 5)
        status = json.loads(result.stdout)
        assert (status["connected"], status["master"], status["roles"]) == (False, master, ["environment"])
        daemon.process.send_signal(signal.SIGINT)
        assert daemon.process.wait(30) == 0
        assert "`offerd serve`" in refusal(offerd(tmp_path, "dev", "--state", daemon.state, "--listen", 0), 2)


NOISY = """import logging
async def main(hosts):
    logging.warning("a\\x1b[2J\\nforged one")
    raise ValueError("b\\x1b[2J\\nforged two\\rforged three")
"""


async def noisy_log(folder, *flags):
    (folder / "noisy.py").write_text(NOISY)
    with Operator(folder, "--plugin", "noisy:main", *flags) as daemon:
        await eventually(lambda: "forged three" in daemon.log)
    assert "\x1b" not in daemon.log
    return daemon.log.partition("Ctrl-C stops it.\n")[2].splitlines()


async def test_no_text_forges_a_log_line(tmp_path):
    lines = await noisy_log(tmp_path, "--log-format", "text")
    assert any(line.endswith("WARNING root: a\\x1b[2J\\nforged one") for line in lines)
    assert not [line for line in lines if line.startswith("forged")]


async def test_the_log_is_json_away_from_a_terminal(tmp_path):
    entries = list(map(json.loads, await noisy_log(tmp_path)))
    assert ("warning", "a\x1b[2J\nforged one") in [(entry["level"], entry["message"]) for entry in entries]
    assert any("forged three" in entry.get("exception", "") for entry in entries)


def test_on_a_terminal_the_log_is_text_and_the_welcome_leads_to_run(tmp_path):
    with Terminal(tmp_path, "offerd", "dev", "--listen", "127.0.0.1:0") as terminal:
        terminal.type("", "offerd run -- echo hello", " INFO offerd.")


def test_the_demo_shows_each_result_and_cleans_up(tmp_path):
    demo = Path(__file__).parents[2] / "examples/demo.py"
    env = environment(tmp_path, TMPDIR=str(tmp_path), OFFERD_MESOS__ROLES="not a role")
    result = subprocess.run([sys.executable, demo], env=env, capture_output=True, text=True, timeout=150)
    assert result.returncode == 0, result.stderr
    shown = " ".join(result.stdout.split())
    for text in ("hello from sh-", "(24 succeeded of 24)", "\nteam B has its turn\n", "rank 3 of 4", " preempted\n"):
        assert text in result.stdout
    assert shown.count("revoke resources") == 1
    assert not list(tmp_path.iterdir())
