"""What crosses the console's WebSocket: a request, then its reply, each as JSON."""

import msgspec

PATH = "/v1/console"
MAX_LINE = 4096
PROMPT = "offerd> "


class Request(msgspec.Struct, forbid_unknown_fields=True):
    line: str
    complete: bool = False
    """Do not run the line; list the ways to finish its last word."""
    json: bool = False


class Reply(msgspec.Struct, omit_defaults=True):
    output: str = ""
    error: str | None = None
    completions: list[str] = []
    leave: bool = False
