"""Group commit: writes gather while the previous batch is on its way to the store."""

import asyncio
import logging
from collections.abc import Callable
from typing import TypeVar

import msgspec
from prometheus_client import Histogram

from offerd.model.errors import ConfigError, StoreUnavailable
from offerd.store.base import Batch, Store

log = logging.getLogger(__name__)
T = TypeVar("T")
Listener = Callable[[StoreUnavailable | None], None]
RETRY_SECONDS = 1


class Journal:
    """Writes become durable in the order given. Those that fail are kept, and tried again."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._writes: dict[str, dict[str, object | None]] = {}
        self._listeners: list[Listener] = []
        self._writing = False
        self._wake = asyncio.Event()
        self._flushes: set[asyncio.Future[StoreUnavailable | None]] = set()
        self._stopped: StoreUnavailable | None = None
        self.problem: str | None = None
        buckets = (0.001, 0.0025, *Histogram.DEFAULT_BUCKETS)
        self.latency = Histogram("offerd_store_commit_seconds", "Writes of one batch", registry=None, buckets=buckets)

    async def load(self, kind: str, record_type: type[T]) -> dict[str, T]:
        decode = msgspec.json.Decoder(record_type).decode
        try:
            return {key: decode(record) for key, record in (await self._store.load(kind)).items()}
        except msgspec.DecodeError as error:
            raise ConfigError(f"the store's {kind} records are damaged: {error}; restore a backup") from None

    def write(self, batch: Batch) -> None:
        """Queue the records. They go out in one transaction, and must not change afterwards."""
        for kind, records in batch.items():
            self._writes.setdefault(kind, {}).update(records)
            self._wake.set()

    def after_commit(self, listener: Listener) -> None:
        """Call once, when all that is queued by now is durable or has failed to be."""
        if self._writes or self._writing:
            self._listeners.append(listener)
            self._wake.set()
        else:
            listener(None)

    async def flush(self) -> None:
        """Return when all that is queued by now is durable. Raises `StoreUnavailable`."""
        outcome: asyncio.Future[StoreUnavailable | None] = asyncio.get_running_loop().create_future()
        if self._stopped:
            raise StoreUnavailable(str(self._stopped))
        self.after_commit(lambda error: None if outcome.done() else outcome.set_result(error))
        self._flushes.add(outcome)
        try:
            if error := await outcome:
                raise error
        finally:
            self._flushes.discard(outcome)

    async def run(self) -> None:
        try:
            while True:
                await self._wake.wait()
                self._wake.clear()
                if await self._commit():
                    await asyncio.sleep(RETRY_SECONDS)
        finally:
            self._stopped = StoreUnavailable(self.problem or "the daemon has stopped")
            for outcome in self._flushes:
                if not outcome.done():
                    outcome.set_result(self._stopped)

    async def _commit(self) -> StoreUnavailable | None:
        batch, self._writes = self._writes, {}
        listeners, self._listeners = self._listeners, []
        failure = None
        self._writing = True
        try:
            if batch:
                with self.latency.time():
                    await self._store.write(batch)
        except StoreUnavailable as error:
            failure = error
            newer, self._writes = self._writes, batch
            self.write(newer)
            self._wake.set()
            # Later writes may build on this batch, so they fail with it.
            listeners, self._listeners = listeners + self._listeners, []
            if self.problem is None:
                log.error("%s; nothing is launched or acknowledged until it works again", error)
        self.problem = str(failure) if failure else None
        for listener in listeners:
            listener(failure)
        self._writing = bool(self._listeners)
        return failure
