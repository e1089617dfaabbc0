"""The async client: the same `Hosts`, with each operation carried over HTTP."""

import re
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlencode

import aiohttp
import msgspec
from pydantic import BaseModel
from yarl import URL

from offerd.api.server import JSON, OWNER_HEADER
from offerd.hosts.operation import DEFAULT_OWNER, Operation
from offerd.hosts.service import Hosts
from offerd.model.errors import DaemonUnreachable, OfferdError, error_class
from offerd.store.folder import find_daemon

CONNECT_SECONDS = 10


class HttpRemote:
    def __init__(self, url: str, http: aiohttp.ClientSession) -> None:
        self._url = url
        self._http = http

    async def call(self, operation: Operation, request: BaseModel, owner: str) -> Any:
        async with self._request(operation, request, owner) as response:
            return msgspec.json.decode(await response.read(), type=operation.reply)

    async def stream(self, operation: Operation, request: BaseModel, owner: str) -> AsyncGenerator[list[Any], None]:
        decode, rest = msgspec.json.Decoder(operation.reply).decode, b""
        async with self._request(operation, request, owner) as response:
            async for chunk in response.content.iter_any():
                *lines, rest = (rest + chunk).split(b"\n")
                failure = lines.pop() if lines and lines[-1].startswith(b'{"error":') else None
                yield list(map(decode, lines))
                if failure:
                    raise self._error(failure, operation, response.status)

    @asynccontextmanager
    async def _request(
        self, operation: Operation, request: BaseModel, owner: str
    ) -> AsyncIterator[aiohttp.ClientResponse]:
        fields = request.model_dump(mode="json", exclude_unset=True)
        url = self._url + re.sub(r"{(\w+)}", lambda name: quote(fields.pop(name[1]), safe=""), operation.path)
        body = msgspec.json.encode(fields) if operation.has_body else None
        if not operation.has_body:
            url += "?" + urlencode({name: value for name, value in fields.items() if value is not None})
        headers = {OWNER_HEADER: quote(owner), "Content-Type": JSON}
        try:
            async with self._http.request(
                operation.method, URL(url, encoded=True), data=body, headers=headers
            ) as response:
                if response.status >= 400:
                    raise self._error(await response.read(), operation, response.status)
                yield response
        except msgspec.DecodeError as error:
            raise DaemonUnreachable(f"{self._url} answered, but not as this version of offerd does: {error}") from None
        except (aiohttp.ClientError, TimeoutError) as error:
            raise DaemonUnreachable(f"no reply from offerd at {self._url}: {error}") from None

    def _error(self, body: bytes, operation: Operation, status: int) -> OfferdError:
        try:
            fields = msgspec.json.decode(body)["error"]
            kind, message = error_class(fields.pop("code")), fields.pop("message")
        except (msgspec.DecodeError, KeyError, TypeError, AttributeError):
            return DaemonUnreachable(f"{self._url} answered {status}, and not as offerd does")
        return kind(message, **{name: value for name, value in fields.items() if name not in operation.errors.values()})


@asynccontextmanager
async def connect(
    url: str | None = None, token: str | None = None, *, owner: str = DEFAULT_OWNER, state: Path | str | None = None
) -> AsyncIterator[Hosts]:
    """The host service of a running daemon: at `url`, else at OFFERD_URL, else the one in a local state folder."""
    url, token = find_daemon(url, token, Path(state) if state else None)
    async with aiohttp.ClientSession(
        headers={"Authorization": f"Bearer {token}"},
        timeout=aiohttp.ClientTimeout(sock_connect=CONNECT_SECONDS),
        connector=aiohttp.TCPConnector(limit=0),  # waits and watches each keep a connection
    ) as http:
        yield Hosts(None, owner, HttpRemote(url, http))
