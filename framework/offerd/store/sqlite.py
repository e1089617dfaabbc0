"""The embedded store: one SQLite file, with synchronous commits."""

import asyncio
import sqlite3
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Self, TypeVar
from urllib.parse import unquote

import msgspec

from offerd.model.errors import ConfigError, StoreUnavailable
from offerd.store.base import FORMAT_VERSION, Batch

T = TypeVar("T")
APPLICATION_ID = int.from_bytes(b"ofrd")

# One statement takes all of a kind's records, because sqlite3 gives up the GIL for each statement
# and would wait behind a busy event loop to get it back.
_PUT = """
    INSERT INTO records SELECT ?, key, value FROM json_each(?) WHERE true
    ON CONFLICT (kind, key) DO UPDATE SET value = excluded.value
"""
_DELETE = "DELETE FROM records WHERE kind = ? AND key IN (SELECT value FROM json_each(?))"
_LOAD = "SELECT json_group_object(key, value) FROM records WHERE kind = ?"
_SCHEMA = f"""
    BEGIN;
    CREATE TABLE records (kind TEXT NOT NULL, key TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (kind, key));
    PRAGMA application_id = {APPLICATION_ID};
    PRAGMA user_version = {FORMAT_VERSION};
    COMMIT;
"""


def _escaped(key: str) -> str:
    """SQLite's JSON functions end a key at a NUL, which would make two records one."""
    return key.replace("%", "%25").replace("\0", "%00")


class SqliteStore:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._thread = ThreadPoolExecutor(1, thread_name_prefix="offerd-store")
        self._database: sqlite3.Connection

    @classmethod
    async def open(cls, path: Path) -> Self:
        store = cls(path)
        try:
            await store._call(store._connect)
        except StoreUnavailable as error:
            store._thread.shutdown()
            raise ConfigError(str(error)) from None
        return store

    async def load(self, kind: str) -> dict[str, str]:
        (records,) = await self._call(lambda: self._database.execute(_LOAD, (kind,)).fetchone())
        return {unquote(key): record for key, record in msgspec.json.decode(records, type=dict[str, str]).items()}

    async def write(self, batch: Batch) -> None:
        statements = []
        for kind, records in batch.items():
            if kept := {_escaped(key): record for key, record in records.items() if record is not None}:
                statements.append((_PUT, (kind, msgspec.json.encode(kept).decode())))
            if len(kept) < len(records):
                deleted = [_escaped(key) for key, record in records.items() if record is None]
                statements.append((_DELETE, (kind, msgspec.json.encode(deleted).decode())))

        def commit() -> None:
            with self._database:
                for statement in statements:
                    self._database.execute(*statement)

        await self._call(commit)

    async def close(self) -> None:
        await self._call(self._database.close)
        self._thread.shutdown()

    def _connect(self) -> None:
        self._database = sqlite3.connect(self._path)
        try:
            (version,) = self._database.execute("PRAGMA user_version").fetchone()
            (application,) = self._database.execute("PRAGMA application_id").fetchone()
            (tables,) = self._database.execute("SELECT count(*) FROM sqlite_master").fetchone()
            if application != APPLICATION_ID and (tables or version or application):
                raise sqlite3.DatabaseError("it is some other program's database")
            if version > FORMAT_VERSION:
                raise sqlite3.DatabaseError(f"it has format {version}, and this offerd reads up to {FORMAT_VERSION}")
            self._database.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL;")
            if not version:
                self._database.executescript(_SCHEMA)
        except sqlite3.Error:
            self._database.close()
            raise

    async def _call(self, function: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, function)
        except sqlite3.Error as error:
            raise StoreUnavailable(f"cannot use the store {self._path}: {error}") from None
