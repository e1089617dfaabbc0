"""`offerd console`."""

import sys
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from offerd.store.folder import find_daemon


def console(
    *,
    state: Annotated[Path | None, Parameter(help="The daemon's state folder.")] = None,
    json: Annotated[bool, Parameter(help="Print each reply as one line of JSON.")] = False,
) -> None:
    """Attach aiomonitor to the running daemon.

    Reads commands from the terminal or from standard input; `help` lists them. Exits with 1 if a piped command fails.
    """
    from offerd.console.client import attach

    if not attach(*find_daemon(state=state), json):
        sys.exit(1)
