import json
import sqlite3
from contextlib import closing

import pytest

from offerd.model.errors import ConfigError, StoreUnavailable
from offerd.store.base import FORMAT_VERSION
from offerd.store.journal import Journal
from offerd.store.sqlite import SqliteStore

ODD = ["", "a", "A", "a\0b", "a\0c", "a%00b", "%", '"', "\\", "'; --", "é😀", "\n", "1", "1.0", "$.a", "x" * 5000]


@pytest.fixture
def path(tmp_path):
    return tmp_path / "offerd.db"


@pytest.fixture
async def store(path):
    store = await SqliteStore.open(path)
    yield store
    await store.close()


def execute(path, script):
    with closing(sqlite3.connect(path)) as database:
        database.executescript(script)


async def loaded(store, kind):
    return {key: json.loads(record) for key, record in (await store.load(kind)).items()}


async def test_odd_keys_and_text_are_kept_exactly(store):
    records = {text: {"text": text, "number": 2**63 + 1, "time": 1800000000.123456} for text in ODD}
    await store.write({"one": records, "other": {"a": {}}})
    assert await loaded(store, "one") == records
    await store.write({"one": dict.fromkeys(ODD[::2]) | {"a": {"new": True}}})
    assert await loaded(store, "one") == {key: records[key] for key in ODD[1::2]} | {"a": {"new": True}}
    assert (await loaded(store, "other"), await loaded(store, "none")) == ({"a": {}}, {})


async def test_a_batch_is_all_or_nothing(store, path):
    refuse = "SELECT RAISE(ABORT, 'full')"
    execute(path, f"CREATE TRIGGER refuse BEFORE INSERT ON records WHEN new.kind = 'late' BEGIN {refuse}; END")
    with pytest.raises(StoreUnavailable, match="full"):
        await store.write({"early": {"a": {}}, "late": {"b": {}}})
    assert not await store.load("early")


async def test_a_newer_format_is_refused(store, path):
    execute(path, f"PRAGMA user_version = {FORMAT_VERSION + 1}")
    with pytest.raises(ConfigError, match=f"format {FORMAT_VERSION + 1}"):
        await SqliteStore.open(path)


@pytest.mark.parametrize("script", ["CREATE TABLE t (x)", "CREATE TABLE t (x); PRAGMA user_version = 1", None])
async def test_a_foreign_file_is_refused_and_left_as_it_was(path, script):
    if script:
        execute(path, script)
    else:
        path.write_text("some notes\n" * 20)
    before = path.read_bytes()
    with pytest.raises(ConfigError, match="database"):
        await SqliteStore.open(path)
    assert path.read_bytes() == before


async def test_a_damaged_record_stops_the_start(store):
    await store.write({"counts": {"a": {"n": "one"}}})
    with pytest.raises(ConfigError, match="counts records are damaged"):
        await Journal(store).load("counts", dict[str, int])
