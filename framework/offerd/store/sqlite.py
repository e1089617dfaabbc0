"""The embedded store: one SQLite file, with synchronous commits."""

import asyncio
import sqlite3
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Self, TypeVar
from urllib.parse import unquote

import msgspec

from offerd.model.errors import ConfigError, StoreUnavailable
from offerd.store.base import FORMAT_VERSION, Batch, Records, require_known_format

T = TypeVar("T")
SMALLEST_PAGE = 512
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
    PRAGMA journal_mode = WAL;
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
        except (StoreUnavailable, ConfigError) as error:
            store._thread.shutdown()
            raise ConfigError(str(error)) from None
        return store

    async def dump(self) -> Records:
        return await self._call(lambda: read_database(self._path))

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
        if not self._path.exists():
            _create(self._path)
        check_database(self._path)
        self._database = sqlite3.connect(self._path)
        self._database.execute("PRAGMA synchronous = FULL")

    async def _call(self, function: Callable[[], T]) -> T:
        try:
            return await asyncio.get_running_loop().run_in_executor(self._thread, function)
        except sqlite3.Error as error:
            raise StoreUnavailable(f"cannot use the store {self._path}: {error}") from None


def check_database(path: Path) -> None:
    """Raises `ConfigError` unless a daemon can use it."""
    with _reading(path):
        pass


def read_database(path: Path) -> Records:
    """One statement reads it all, so a running daemon's batches are seen whole or not at all."""
    records: Records = {}
    with _reading(path) as database:
        for kind, key, value in database.execute("SELECT kind, key, CAST(value AS BLOB) FROM records ORDER BY rowid"):
            records.setdefault(kind, {})[unquote(key)] = msgspec.Raw(value)
    return records


def _create(path: Path) -> None:
    """The file appears complete, so an empty one is a damaged one."""
    draft, log = path.with_suffix(".new"), Path(f"{path}-wal")
    if log.exists():
        raise ConfigError(f"{path} is missing, but {log.name} is there; put the database back, or remove that too")
    try:
        draft.unlink(missing_ok=True)
        draft.touch(0o600)
        with closing(sqlite3.connect(draft)) as database:
            database.executescript(_SCHEMA)
        draft.replace(path)
    except OSError as error:
        raise ConfigError(f"cannot write {path}: {error.strerror}") from None


@contextmanager
def _reading(path: Path) -> Iterator[sqlite3.Connection]:
    """Read-only, so that a database that is refused stays as it was."""
    advice = f"move {path.name}* aside, then run `offerd restore`"
    try:
        if path.stat().st_size < SMALLEST_PAGE:  # SQLite would take it for a new one, and delete its log
            raise sqlite3.DatabaseError("it is too short to be a database")
        with closing(sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro", uri=True)) as database:
            if database.execute("PRAGMA application_id").fetchone() != (APPLICATION_ID,):
                raise ConfigError(f"cannot use the store {path}: it is some other program's database")
            require_known_format(database.execute("PRAGMA user_version").fetchone()[0], f"the store {path}")
            if (verdict := database.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
                raise sqlite3.DatabaseError(verdict.splitlines()[-1])
            if path.stat().st_size % database.execute("PRAGMA page_size").fetchone()[0]:
                raise sqlite3.DatabaseError("the database ends in the middle of a page")
            yield database
    except (sqlite3.OperationalError, OSError) as error:
        raise ConfigError(f"cannot use the store {path}: {error}") from None
    except (sqlite3.Error, UnicodeError) as error:
        raise ConfigError(f"the store {path} is damaged ({error}); {advice}") from None
