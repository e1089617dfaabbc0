"""Serves each operation at its route, behind the token."""

import asyncio
import codecs
import hmac
import logging
import time
from collections.abc import AsyncIterator, Awaitable, Callable, Sequence
from contextlib import aclosing, asynccontextmanager, suppress
from functools import cache, partial
from typing import Any
from urllib.parse import unquote

import msgspec
from aiohttp import web
from aiohttp.typedefs import Handler
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Histogram, ProcessCollector, generate_latest
from prometheus_client.core import Metric
from pydantic_core import from_json
from yarl import URL

from offerd.api.openapi import openapi
from offerd.hosts.operation import DEFAULT_OWNER, Operation, Service
from offerd.hosts.service import Hosts
from offerd.model.errors import ConfigError, InvalidRequest, OfferdError, Unauthorized
from offerd.model.validation import split_address

log = logging.getLogger(__name__)

MAX_REQUEST_BYTES = 16 * 2**20
OWNER_HEADER = "Offerd-Owner"
OPEN_PATHS = ("/healthz", "/readyz")
JSON = "application/json"
Measure = Callable[[], Awaitable[list[Metric]]]
_encoder = msgspec.json.Encoder()
# The errors that repeat a field of the request. Tasks are never repeated, as they hold environments.
_ECHOES = {
    "invalidHostFilter": {"invalid": "filter"},
    "invalidExecutors": {"executors": "executors"},
    "invalidTaskIDs": {"taskIds": "taskIds"},
}


class _Measured(list[Metric]):
    def collect(self) -> list[Metric]:
        return self


def make_app(hosts: Hosts, others: Sequence[Service[Any]], token: str, measures: Sequence[Measure]) -> web.Application:
    registry = CollectorRegistry()
    ProcessCollector(registry=registry)
    latency = Histogram(
        "offerd_request_seconds", "HTTP requests, by operation and outcome", ["operation", "outcome"], registry=registry
    )
    services = [hosts, *others]

    async def healthz(_: web.Request) -> web.Response:
        await hosts.status()  # the actor answers
        return _json({"healthy": True})

    async def readyz(_: web.Request) -> web.Response:
        ready = (await hosts.status()).ready
        return _json({"ready": ready}, 200 if ready else 503)

    async def metrics(_: web.Request) -> web.Response:
        measured = _Measured([metric for measure in measures for metric in await measure()])
        text = generate_latest(measured) + generate_latest(registry)
        return web.Response(body=text, headers={"Content-Type": CONTENT_TYPE_PLAIN_0_0_4})

    schema = cache(lambda: openapi([operation for service in services for operation in service.operations()]))

    async def openapi_json(_: web.Request) -> web.Response:
        return _json(await asyncio.to_thread(schema))

    app = web.Application(middlewares=[_guard(token)], client_max_size=MAX_REQUEST_BYTES)
    for path, handler in {
        "/healthz": healthz,
        "/readyz": readyz,
        "/metrics": metrics,
        "/openapi.json": openapi_json,
    }.items():
        app.router.add_get(path, handler)
    for service in services:
        for operation in service.operations():
            # aiohttp's own pattern for a parameter leaves out braces, which ids may hold.
            path = operation.path.replace("}", ":[^/]+}").replace("{path:[^/]+}", "{path:.+}")
            app.router.add_route(operation.method, path, partial(_serve, service, operation, latency))
    return app


@asynccontextmanager
async def listening(app: web.Application, address: str) -> AsyncIterator[str]:
    """Yields the URL for clients on this machine."""
    host, port = split_address(address)
    runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.25)
    await runner.setup()
    try:
        try:
            await web.TCPSite(runner, host, port, backlog=1024).start()
        except OSError as error:
            raise ConfigError(f"api.listen: cannot listen on {address}: {error.strerror}") from None
        local = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)
        yield str(URL.build(scheme="http", host=local, port=runner.addresses[0][1]))
    finally:
        await runner.cleanup()


def _guard(token: str) -> Any:
    expected = token.encode()

    @web.middleware
    async def guard(request: web.Request, handler: Handler) -> web.StreamResponse:
        """Checks the token, and gives every failure the same shape."""
        request.task.set_name("http connection")
        if task := asyncio.current_task():
            task.set_name(f"http {request.method} {request.rel_url.raw_path[:100]}")
        try:
            scheme, _, given = request.headers.get("Authorization", "").partition(" ")
            is_known = scheme.lower() == "bearer" and hmac.compare_digest(
                given.strip().encode(errors="replace"), expected
            )
            if not is_known and request.path not in OPEN_PATHS:
                raise Unauthorized("send the API token as `Authorization: Bearer <token>`; see OFFERD_TOKEN")
            return await handler(request)
        except OfferdError as error:
            return _json(error_body(error), error.status)
        except web.HTTPClientError as error:
            code = {404: "NotFound", 413: "LimitExceeded"}.get(error.status, "InvalidRequest")
            reply = _json({"error": {"code": code, "message": error.text}}, error.status)
            reply.headers.update({"Allow": error.headers["Allow"]} if "Allow" in error.headers else {})
            return reply
        except Exception:
            log.exception("%s %r failed", request.method, request.path)
            return _json(error_body(OfferdError("offerd failed; its log has the details")), 500)

    return guard


async def _serve(
    service: Service[Any], operation: Operation, latency: Histogram, request: web.Request
) -> web.StreamResponse:
    started, outcome = time.perf_counter(), "aborted"
    arguments: dict[str, Any] = {}
    try:
        arguments = await _arguments(request)
        validated, service = operation.validate(arguments), service.as_owner(_owner(request))
        if operation.streams:
            response = await _stream(service, operation, validated, request)
        else:
            response = _json(await service.perform(operation, validated))
        outcome = "ok"
        return response
    except OfferdError as error:
        outcome = type(error).__name__
        return _json(error_body(error, operation, arguments), error.status)
    finally:
        latency.labels(operation.name, outcome).observe(time.perf_counter() - started)


def _owner(request: web.Request) -> str:
    owner = unquote(request.headers.get(OWNER_HEADER, DEFAULT_OWNER), errors="replace")
    if not 0 < len(owner) <= 255 or not owner.isprintable():
        raise InvalidRequest(f"{OWNER_HEADER}: an owner has 1 to 255 printable characters")
    return owner


async def _arguments(request: web.Request) -> dict[str, Any]:
    try:
        body = (await request.read()).removeprefix(codecs.BOM_UTF8)
        fields = from_json(body, allow_inf_nan=False) if body.strip() else {}
    except (ValueError, web.RequestPayloadError) as error:
        raise InvalidRequest(f"the body is not JSON: {error}") from None
    if not isinstance(fields, dict):
        raise InvalidRequest("the body must be a JSON object")
    for name, value in (*request.match_info.items(), *(request.query.items() if request.query_string else ())):
        if fields.setdefault(name, value) != value:
            raise InvalidRequest(f"{name}: it is given twice, with different values")
    return fields


async def _stream(
    service: Service[Any], operation: Operation, validated: Any, request: web.Request
) -> web.StreamResponse:
    """One JSON object a line. A failure after the first is the last line."""
    response = web.StreamResponse(headers={"Content-Type": "application/x-ndjson"})
    async with aclosing(service.batches(operation, validated)) as batches:
        first = await anext(batches)
        await response.prepare(request)
        with suppress(ConnectionError):
            try:
                await response.write(_encoder.encode_lines(first))
                async for batch in batches:
                    await response.write(_encoder.encode_lines(batch))
            except OfferdError as error:
                await response.write(_encoder.encode_lines([error_body(error)]))
    return response


def error_body(
    error: OfferdError, operation: Operation | None = None, arguments: dict[str, Any] | None = None
) -> dict[str, Any]:
    """`code` and `message` always; and for an RPC, the same again under its own name for the error."""
    fields = {"message": str(error), **error.details}
    body = {"code": type(error).__name__, **fields}
    variants = operation.errors.items() if operation else ()
    if variant := next((name for kind, name in variants if isinstance(error, kind)), None):
        echoes = _ECHOES.get(variant, {}).items()
        body[variant] = {
            name: arguments[source] for name, source in echoes if arguments and source in arguments
        } | fields
    return {"error": body}


def _json(value: object, status: int = 200) -> web.Response:
    headers = {"WWW-Authenticate": "Bearer"} if status == 401 else None
    return web.Response(body=_encoder.encode(value), status=status, content_type=JSON, headers=headers)
