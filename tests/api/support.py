import re
from contextlib import asynccontextmanager
from typing import NamedTuple

import aiohttp

from offerd.store.folder import find_daemon


class Answer(NamedTuple):
    status: int
    body: dict


class Api:
    def __init__(self, hosts, url, token, http):
        self.hosts, self.url, self.token, self.http = hosts, url, token, http

    def using(self, name):
        """The same daemon, with one of `named_tokens`."""
        return Api(self.hosts, self.url, token_of(name), self.http)

    def request(self, route, **options):
        """`route` is `METHOD /path`, or an RPC's name."""
        method, path = route.split() if " " in route else ("POST", f"/v1/hostsvc/{route}")
        options["headers"] = {"Authorization": f"Bearer {self.token}"} | options.get("headers", {})
        return self.http.request(method, self.url + path, **options)

    async def call(self, route, body=None, **options):
        async with self.request(route, json=body, **options) as response:
            return Answer(response.status, await response.json())

    async def ok(self, route, body=None):
        status, reply = await self.call(route, body)
        assert status == 200, reply
        return reply

    async def text(self, route):
        async with self.request(route) as response:
            return await response.text()

    async def lease(self, hostname="agent-0"):
        """The fields that name a lease in LaunchTasks."""
        filter = {"hint": {"hostHint": [{"hostname": hostname}], "hintedOnly": True}}
        [offer] = (await self.ok("AcquireHostOffers", {"filter": filter, "waitMs": 30_000}))["hostOffers"]
        return {name: offer[name] for name in ("hostname", "agentId", "id")}


def token_of(name):
    return f"the-token-of-{name}-0123456789"


def named_tokens(folder):
    tokens = {
        "alice": {"can": "submit", "quotas": ["/ml"], "max_priority": 5},
        "bob": {"can": "submit", "quotas": ["/web/shop", "/web/blog"], "users": ["www"], "images": True},
        "eve": {"can": "read"},
        "root": {"can": "administer"},
    }
    for name in tokens:
        (folder / f"{name}.token").write_text(f"\ufeff{token_of(name)}\r\n")
    return {name: rights | {"file": folder / f"{name}.token"} for name, rights in tokens.items()}


def example_route(operation, **values):
    path = re.sub(r"{(\w+)}", lambda name: values.get(name[1], "agent-0"), operation.path)
    return f"{operation.method} {path}"


@asynccontextmanager
async def open_api(hosts, state):
    async with aiohttp.ClientSession() as http:
        yield Api(hosts, *find_daemon(None, None, state), http)
