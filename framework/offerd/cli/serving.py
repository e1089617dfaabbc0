"""The commands that run the daemon."""

import logging
import os
import shlex
import textwrap
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from cyclopts import Parameter, validators

from offerd.cli.text import plain_lines
from offerd.console.text import plain
from offerd.store.folder import StateFolder, default_folder

if TYPE_CHECKING:
    from offerd.config import Config

ConfigFile = Annotated[Path | None, Parameter(help="A TOML file of settings; config/offerd.toml shows them all.")]
Master = Annotated[str | None, Parameter(help="`host:port`, `http(s)://host:port`, or several with commas.")]
Listen = Annotated[str | None, Parameter(help="`host:port` for the HTTP API; by default 127.0.0.1:7433.")]
# Text, since an empty Path would mean the current folder.
State = Annotated[str | None, Parameter(help="The folder for the database and the token.")]
Plugins = Annotated[list[str] | None, Parameter(help="A coroutine to run in the daemon, as `module:function`.")]
LogLevel = Annotated[Literal["debug", "info", "warning", "error"], Parameter(help="The least that is logged.")]

WELCOME = """offerd is starting with a simulated cluster, whose tasks run as processes on this machine.
In another terminal, try:

    offerd status{state}
    offerd hosts{state}
    offerd watch{state}
    offerd console{state}

To run a task, write a plugin (`--plugin module:main`) or use the HTTP API; `make demo` shows one way.

Ctrl-C stops it.
"""


def serve(
    *,
    config: ConfigFile = None,
    master: Master = None,
    listen: Listen = None,
    state: State = None,
    plugin: Plugins = None,
    log_level: LogLevel = "info",
) -> None:
    """Run the daemon against a Mesos master.

    Flags override `OFFERD_<SECTION>__<KEY>`, which overrides the file. Stopping it leaves its tasks running.
    """
    _run(settings("serve", config, master, listen, state, plugin), None, log_level)


def dev(
    *,
    agents: Annotated[int, Parameter(help="How many agents.", validator=validators.Number(gte=1, lte=100_000))] = 3,
    config: ConfigFile = None,
    listen: Listen = None,
    state: State = None,
    plugin: Plugins = None,
    log_level: LogLevel = "info",
) -> None:
    """Run the daemon with a simulated master, whose agents run commands as local processes."""
    chosen = settings("dev", config, None, listen, state, plugin)
    folder = chosen.store.state
    finds_another = os.environ.get("OFFERD_URL") or StateFolder(default_folder("serve")).daemon()
    is_found = folder == default_folder("dev") and not finds_another
    flag = "" if is_found else f" --state {plain(shlex.quote(str(folder)))}"
    _run(chosen, agents, log_level, WELCOME.format(state=flag))


def settings(
    mode: Literal["serve", "dev"],
    path: Path | None,
    master: str | None,
    listen: str | None,
    state: Path | str | None,
    plugins: Sequence[str] | None,
) -> "Config":
    from offerd.config import load_config

    return load_config(
        path,
        {
            "mesos": {"master": master},
            "api": {"listen": listen},
            "store": {"state": state},
            "plugins": {"run": plugins},
        },
        defaults={"store": {"state": default_folder(mode)}},
    )


class _OneLine(logging.Formatter):
    """Only a record's first line starts at the margin, so no text can pass for another record."""

    def formatMessage(self, record: logging.LogRecord) -> str:
        return plain(super().formatMessage(record))

    def format(self, record: logging.LogRecord) -> str:
        line, _, traceback = super().format(record).partition("\n")
        return line + ("\n" + textwrap.indent(plain_lines(traceback), "    ") if traceback else "")


def log_to_stderr(level: str) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_OneLine("%(asctime)s %(levelname)s %(name)s: %(message)s"))
    logging.basicConfig(level=level.upper(), handlers=[handler])
    logging.captureWarnings(True)


def _run(config: "Config", dev_agents: int | None, log_level: str, welcome: str = "") -> None:
    import uvloop

    from offerd import daemon

    log_to_stderr(log_level)
    print(welcome, end="")
    uvloop.run(daemon.serve(config, dev_agents))
