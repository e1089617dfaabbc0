"""What the daemon needs of a store."""

from collections.abc import Mapping
from typing import Protocol

FORMAT_VERSION = 1

Batch = Mapping[str, Mapping[str, object | None]]
"""Kind, then key, to a record that msgspec encodes as a JSON object. None deletes it."""


class Store(Protocol):
    async def load(self, kind: str) -> dict[str, str]:
        """Every record of a kind, as JSON."""

    async def write(self, batch: Batch) -> None:
        """Make all of the batch durable or none of it. Raises `StoreUnavailable`."""

    async def close(self) -> None: ...
