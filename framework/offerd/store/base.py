"""What the daemon needs of a store."""

from collections.abc import AsyncIterator, Mapping
from contextlib import asynccontextmanager
from typing import Protocol, TypeVar

import msgspec

from offerd.model.errors import ConfigError, Unavailable

FORMAT_VERSION = 1

Batch = Mapping[str, Mapping[str, object | None]]
"""Kind, then key, to a record that msgspec encodes as a JSON object. None deletes it."""
Records = dict[str, dict[str, msgspec.Raw]]
"""Kind, then key, to the record's JSON."""


class TornDown(Unavailable):
    """The framework that a standby waited to lead is no more, and it must not register another."""


class Store(Protocol):
    async def load(self, kind: str) -> dict[str, str]:
        """Every record of a kind, as JSON."""

    async def write(self, batch: Batch) -> None:
        """Make all of the batch durable or none of it. Raises `StoreUnavailable`."""

    async def close(self) -> None: ...


S = TypeVar("S", bound=Store)


@asynccontextmanager
async def closing(store: S) -> AsyncIterator[S]:
    try:
        yield store
    finally:
        await store.close()


def require_known_format(version: int, source: str) -> None:
    if version > FORMAT_VERSION:
        raise ConfigError(f"{source} has format {version}, from a newer offerd; this one reads up to {FORMAT_VERSION}")
