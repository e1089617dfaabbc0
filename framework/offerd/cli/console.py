"""`offerd console`."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from offerd.api.trust import trust
from offerd.cli.client import Client


def console(
    *,
    state: Annotated[Path | None, Parameter(help="The daemon's state folder.")] = None,
    json: Annotated[bool, Parameter(help="Print each reply as one line of JSON.")] = False,
) -> None:
    """Attach aiomonitor to the running daemon.

    Reads commands from the terminal or from standard input; `help` lists them. Exits with 1 if a piped command fails.
    """
    from offerd.console.client import attach

    url, token = Client(state=state).leader()
    if not attach(url, token, trust(url, state), json):
        sys.exit(1)
