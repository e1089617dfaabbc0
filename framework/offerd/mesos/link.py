"""The connection that carries one subscription's calls.

Calls are pipelined: that keeps them in order, and is several times faster than a pool of
connections. Any trouble closes the link, which ends the subscription. The next one voids the
offers and reconciles the tasks, so no call is ever sent twice.
"""

import asyncio
from collections import deque
from collections.abc import Sequence
from typing import Protocol, cast

import httptools
import msgspec

from offerd.mesos.calls import Call, CallFailure
from offerd.model.messages import Id

MAX_IN_FLIGHT = 1024
MAX_REPLY_BYTES = 1000
SUBSCRIPTION_GONE = (b"Framework cannot be found", b"The stream ID", b"All non-subscribe calls")


class Link(Protocol):
    closed: asyncio.Future[str]
    """Gives the reason."""

    def send(self, calls: Sequence[Call]) -> None: ...

    def close(self, reason: str) -> None: ...

    @property
    def backlog(self) -> int:
        """Calls that have no reply yet."""


class PipelinedLink(asyncio.Protocol):
    def __init__(self, path: str, headers: dict[str, str], framework_id: str, timeout: float) -> None:
        self._loop = asyncio.get_running_loop()
        self.closed: asyncio.Future[str] = self._loop.create_future()
        lines = [f"POST {path} HTTP/1.1", *(f"{name}: {value}" for name, value in headers.items())]
        self._head = "\r\n".join([*lines, "Content-Length: "]).encode()
        self._framework_id = Id(framework_id)
        self._timeout = timeout
        self._parser = httptools.HttpResponseParser(self)  # type: ignore[arg-type,unused-ignore]
        self._transport: asyncio.WriteTransport
        self._unsent: deque[Call] = deque()
        self._in_flight: deque[Call] = deque()
        self._reply = b""
        self._progress_at = 0.0
        self._watchdog: asyncio.TimerHandle | None = None

    @property
    def backlog(self) -> int:
        return len(self._unsent) + len(self._in_flight)

    def send(self, calls: Sequence[Call]) -> None:
        self._unsent.extend(calls)
        if self.closed.done():
            _fail(self._unsent, CallFailure(self.closed.result()))
        else:
            self._write()

    def close(self, reason: str) -> None:
        if not self.closed.done():
            self.closed.set_result(reason)
            self._transport.abort()
            if self._watchdog:
                self._watchdog.cancel()
            _fail(self._in_flight, CallFailure(reason, in_doubt=True))
            _fail(self._unsent, CallFailure(reason))

    def _write(self) -> None:
        if not self._in_flight:
            self._progress_at = self._loop.time()
        requests = []
        for _ in range(min(len(self._unsent), MAX_IN_FLIGHT - len(self._in_flight))):
            call = self._unsent.popleft()
            self._in_flight.append(call)
            body = msgspec.json.encode(call.json(self._framework_id))
            requests.append(b"%b%d\r\n\r\n%b" % (self._head, len(body), body))
        if requests:
            self._transport.write(b"".join(requests))
            self._watchdog = self._watchdog or self._loop.call_later(self._timeout, self._check_progress)

    def _check_progress(self) -> None:
        self._watchdog = None
        if self._in_flight:
            left = self._progress_at + self._timeout - self._loop.time()
            if left > 0.001:
                self._watchdog = self._loop.call_later(left, self._check_progress)
            else:
                self.close(f"the master did not answer {self._in_flight[0].type} in {self._timeout:g} s")

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.WriteTransport, transport)

    def connection_lost(self, exc: Exception | None) -> None:
        self.close("the master closed the connection for calls")

    def data_received(self, data: bytes) -> None:
        self._progress_at = self._loop.time()
        try:
            self._parser.feed_data(data)
        except (httptools.HttpParserError, httptools.HttpParserUpgrade) as error:
            self.close(f"the master's reply is malformed: {error}")
        if self._unsent:
            self._write()

    def on_body(self, body: bytes) -> None:
        self._reply = (self._reply + body)[:MAX_REPLY_BYTES]

    def on_message_complete(self) -> None:
        if self.closed.done():
            return
        call, status, reply = self._in_flight.popleft(), self._parser.get_status_code(), self._reply
        self._reply = b""
        failure = None
        if status >= 300:
            text = f"the master answered {call.type} with {status}: {reply.decode(errors='replace')}"
            # Only a proxy answers 502 or 504, and it cannot know what the master did.
            failure = CallFailure(text, in_doubt=status in (502, 504))
        if call.on_reply:
            call.on_reply(failure)
        if failure and not (status == 400 and _blames_the_call(reply)):
            self.close(failure.message)


def _blames_the_call(reply: bytes) -> bool:
    """A 400 may instead mean that the subscription is gone."""
    return not reply.startswith(SUBSCRIPTION_GONE)


def _fail(calls: deque[Call], failure: CallFailure) -> None:
    while calls:
        if on_reply := calls.popleft().on_reply:
            on_reply(failure)
