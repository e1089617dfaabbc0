"""The command that reaches every RPC and route."""

import json
import re
import sys
from typing import Annotated
from urllib.parse import quote

from cyclopts import Parameter

from offerd.cli.client import LOCAL, RPC_PREFIX, Client
from offerd.console.text import plain
from offerd.model.errors import InvalidRequest, NotFound, OfferdError

ROUTE = re.compile(r"(?:(GET|POST|PUT|DELETE)\s+)?(/.*)", re.IGNORECASE)


def call(
    name: Annotated[str | None, Parameter(help="An RPC such as `GetHosts`, or a route: `'PUT /v1/pools/a'`.")] = None,
    body: Annotated[str, Parameter(help="JSON, or `-` to read it from stdin.", allow_leading_hyphen=True)] = "",
    /,
    *,
    owner: Annotated[str | None, Parameter(help="Whose tasks and leases these are.")] = None,
    client: Client = LOCAL,
) -> None:
    """Call any RPC or route, and print its reply or error as JSON. With no name, list them."""
    if name is None:
        paths = client.get("/openapi.json")["paths"]
        calls = [
            {"name": f"{method.upper()} {path}".removeprefix(f"POST {RPC_PREFIX}"), "summary": entry["summary"]}
            for path, methods in paths.items()
            for method, entry in methods.items()
        ]
        return client.show_table({"calls": calls}, "calls", {"NAME": "name", "SUMMARY": "summary"})
    if re.match("--?[a-z]", body):
        raise InvalidRequest(f"Unknown option: {body}")
    if found := ROUTE.fullmatch(name.strip()):
        method, path = (found[1] or "GET").upper(), found[2]
    else:
        method, path = "POST", RPC_PREFIX + name.strip()
    data = sys.stdin.buffer.read() if body == "-" else body.encode(errors="surrogateescape")
    try:
        for line in client.lines(method, quote(path, "/?&=%+", errors="replace"), data, owner):
            print(json.dumps(json.loads(line)) if line.startswith("{") else plain(line))
    except OfferdError as error:
        if "reply" in error.details:
            print(json.dumps(error.details["reply"]))
        if str(error) == "404: Not Found":
            raise NotFound(f"there is no RPC or route {name!r}; `offerd call` lists them") from None
        raise
    return None
