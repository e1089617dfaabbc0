"""The `offerd` command. A command's module is imported only when it runs, so that client commands start quickly."""

import os
import signal
import sys

from cyclopts import App, CycloptsError, Group, Parameter

from offerd.cli.text import complain
from offerd.model import errors

# Command (with its subcommand, if any) to `module:function`, under the heading that the help shows.
COMMANDS = {
    "Daemon": {
        "serve": "serving:serve",
        "dev": "serving:dev",
        "console": "console:console",
    },
}
USAGE = 2
EXIT_CODES = {
    errors.InvalidRequest: USAGE,
    errors.ConfigError: USAGE,
    errors.NotFound: 3,
    errors.Conflict: 4,
    errors.Unavailable: 5,
    errors.Unauthorized: 6,
}
EPILOGUE = """Client commands find the daemon by `--state`, else OFFERD_URL and OFFERD_TOKEN, else the usual state folders.

Exit codes: 0 done; 1 failed or not confirmed; 2 bad usage, request or setting; 3 not found; 4 refused in the present
state; 5 no daemon, or it is not ready; 6 wrong token; 130 interrupted; 141 output closed.
"""


def main() -> None:
    try:
        try:
            _app()(exit_on_error=False, print_error=False, result_action="return_value")
        finally:
            sys.stdout.flush()
    except CycloptsError as error:
        complain(" ".join(str(error).split()))
        sys.exit(USAGE)
    except errors.OfferdError as error:
        complain(str(error))
        sys.exit(next((code for kind, code in EXIT_CODES.items() if isinstance(error, kind)), 1))
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        sys.exit(128 + signal.SIGPIPE)


def _app() -> App:
    app = App(
        name="offerd",
        help="A Mesos framework: an offer pool and a host service in one process. Try `offerd dev`.",
        help_epilogue=EPILOGUE,
        version=_version,
        default_parameter=Parameter(negative=()),
        suppress_keyboard_interrupt=False,
    )
    for position, (heading, commands) in enumerate(COMMANDS.items()):
        group = Group(heading, sort_key=position)
        for name, target in commands.items():
            app.command(f"offerd.cli.{target}", name=name, group=group)
    return app


def _version() -> str:
    from importlib.metadata import version

    return version("offerd")
