import fcntl
import time

import pytest

from offerd.model.errors import ConfigError
from offerd.store.folder import StateFolder, find_daemon


@pytest.fixture
def folder(tmp_path):
    """As a daemon that was killed leaves it."""
    folder = StateFolder(tmp_path / "state")
    with folder.claimed("serve"):
        folder.announce("http://127.0.0.1:1")
        assert folder.token() == folder.daemon()[1]
    return folder


def test_the_folder_is_private_and_a_dead_daemon_is_not_found(folder):
    assert not any(path.stat().st_mode & 0o077 for path in (folder.path, *folder.path.iterdir()))
    assert folder.daemon() is None


def test_a_client_that_looks_for_the_daemon_does_not_stop_it_starting(folder, monkeypatch):
    with open(folder.path / "lock") as looking:
        fcntl.flock(looking, fcntl.LOCK_SH)
        monkeypatch.setattr(time, "sleep", lambda _: looking.close())
        with folder.claimed("serve"):
            assert looking.closed


def test_several_urls_and_a_token_file(tmp_path, monkeypatch):
    monkeypatch.delenv("OFFERD_TOKEN", raising=False)
    monkeypatch.setenv("OFFERD_API__TOKEN_FILE", str(tmp_path / "given"))
    with pytest.raises(ConfigError, match="OFFERD_API__TOKEN_FILE"):
        find_daemon("a:1", state=tmp_path)
    (tmp_path / "given").write_bytes(b"\xef\xbb\xbfsecret\r\n")
    assert find_daemon(" a:1, https://b/ ,", state=tmp_path) == ("http://a:1,https://b", "secret")


def test_a_folder_whose_state_is_in_zookeeper_is_not_used_by_itself(folder):
    folder.note_store("zk://host/offerd")
    with pytest.raises(ConfigError, match=r"zk://host/offerd; give --store"):
        folder.require_own_store()


def test_dev_refuses_the_state_of_serve(folder):
    with pytest.raises(ConfigError, match="offerd serve"), folder.claimed("dev"):
        pass
