"""The pipelined link against a server that replies as the test says."""

import asyncio
import json
import socket
from types import SimpleNamespace

import pytest

from offerd.mesos import calls, link
from tests.support.polling import eventually

ACCEPTED = b"HTTP/1.1 202 Accepted\r\nContent-Length: 0\r\n\r\n"


def refusal(status, text):
    return b"HTTP/1.1 %d No\r\nContent-Length: %d\r\n\r\n%b" % (status, len(text), text)


@pytest.fixture
async def peer(request, monkeypatch):
    """Three KILLs have been sent, of which two may be in flight at once."""
    monkeypatch.setattr(link, "MAX_IN_FLIGHT", 2)
    near, far = socket.socketpair()
    ours = link.PipelinedLink("/calls", {"Mesos-Stream-Id": "s"}, "f", getattr(request, "param", 60))
    await asyncio.get_running_loop().create_connection(lambda: ours, sock=near)
    reader, writer = await asyncio.open_connection(sock=far)
    replies = []

    async def next_call():
        head = await reader.readuntil(b"\r\n\r\n")
        assert head.startswith(b"POST /calls HTTP/1.1\r\nMesos-Stream-Id: s\r\n")
        return json.loads(await reader.readexactly(int(head.rpartition(b": ")[2])))

    ours.send([calls.kill(name)._replace(on_reply=replies.append) for name in "abé"])
    yield SimpleNamespace(link=ours, writer=writer, next_call=next_call, replies=replies)
    ours.close("done")
    writer.close()


async def test_calls_go_in_order_without_waiting_for_replies(peer):
    received = [await peer.next_call(), await peer.next_call()]
    for byte in ACCEPTED * 2:
        peer.writer.write(bytes([byte]))
        await asyncio.sleep(0)
    received.append(await peer.next_call())
    peer.writer.write(ACCEPTED)
    await eventually(lambda: not peer.link.backlog)
    assert [call["kill"]["task_id"]["value"] for call in received] == list("abé")
    assert received[0]["framework_id"] == {"value": "f"} and peer.replies == [None] * 3


async def test_a_malformed_call_fails_alone(peer):
    peer.writer.write(refusal(400, b"Failed to parse the task 'stream-worker'") + ACCEPTED)
    await eventually(lambda: len(peer.replies) == 2)
    assert "stream-worker" in peer.replies[0].message and peer.replies[1] is None and not peer.link.closed.done()


@pytest.mark.parametrize(
    ("reply", "first_in_doubt"),
    [
        (refusal(400, b"The stream ID 'x' included in this request didn't match"), False),
        (refusal(400, b"Framework cannot be found"), False),
        (refusal(403, b"Framework is not subscribed"), False),
        (refusal(307, b""), False),
        (refusal(504, b"x" * 5000), True),
        (b"not HTTP\r\n", True),
        (b"", True),
    ],
    ids=lambda value: str(value)[:40],
)
async def test_other_trouble_closes_the_link_and_only_sent_calls_are_in_doubt(peer, reply, first_in_doubt):
    peer.writer.write(reply)
    peer.writer.write_eof()
    assert len(await peer.link.closed) < 1100
    peer.link.send([calls.revive()._replace(on_reply=peer.replies.append)])
    assert [failure.in_doubt for failure in peer.replies] == [first_in_doubt, True, False, False]


@pytest.mark.parametrize("peer", [0.01], indirect=True)
async def test_a_master_that_never_replies_is_given_up(peer):
    assert "did not answer KILL" in await peer.link.closed
