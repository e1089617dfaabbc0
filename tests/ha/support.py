"""Daemons that share a ZooKeeper store. Every call here blocks."""

import signal
import time
import uuid
from contextlib import contextmanager, suppress

from kazoo.client import KazooClient

from tests.support.daemon import Daemon

LOGIN = "offerd:s3cr@t/pass:word"
PASSWORD = LOGIN.partition(":")[2]


def store_url(zookeeper, login=LOGIN):
    """A new path."""
    return f"zk://{login + '@' if login else ''}{zookeeper.address}/stores/{uuid.uuid4().hex}"


@contextmanager
def kazoo(url, login=LOGIN):
    """A client whose root is the store's path."""
    client = KazooClient(url.removeprefix("zk://").rpartition("@")[2], auth_data=[("digest", login)] if login else None)
    client.start_async().wait(30)
    try:
        yield client
    finally:
        client.stop()
        client.close()


def nodes(client, path="/"):
    """Path to data and version, for a node and all below it."""
    data, stat = client.get(path)
    found = {path: (data, stat.version)}
    for child in client.get_children(path):
        found |= nodes(client, f"{path.rstrip('/')}/{child}")
    return found


def until(condition, timeout=60):
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"{condition.__code__} still gave {value!r} after {timeout} s"
        time.sleep(0.02)
    return value


def await_quorum(masters):
    """A master whose replica has not joined by the time that another is lost never recovers."""
    until(lambda: all("joined the Paxos group" in master.log.read_text(errors="replace") for master in masters))


class Member(Daemon):
    def __init__(self, folder, master, store, *flags, session_timeout=4, env=None):
        env = {"OFFERD_STORE__SESSION_TIMEOUT": str(session_timeout)} | (env or {})
        super().__init__(folder, "--store", store, *flags, master=master, env=env, ready=False)

    def __exit__(self, *details):
        self.resume()
        super().__exit__(*details)

    def pause(self):
        self.process.send_signal(signal.SIGSTOP)

    def resume(self):
        self.process.send_signal(signal.SIGCONT)

    def status(self):
        """Empty if it does not answer."""
        with suppress(OSError):
            code, status = self.http("GET", "/v1/status", timeout=1)
            return status if code == 200 else {}
        return {}

    def ready(self):
        return self.status().get("ready", False)

    def follows(self, leader):
        return self.status().get("leader_url") == leader.url
