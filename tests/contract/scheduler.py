"""A bare scheduler on raw aiohttp calls, and builders of Mesos's JSON. It shares no code with offerd's client."""

import asyncio
import base64
import json
from contextlib import asynccontextmanager, suppress

import aiohttp

from tests.support.polling import eventually

CAPABILITIES = ("MULTI_ROLE", "RESERVATION_REFINEMENT", "PARTITION_AWARE", "TASK_KILLING_STATE")
SCHEDULER = "/api/v1/scheduler"
PRINCIPAL = "offerd"


def scalar(name, value, **more):
    return {"name": name, "type": "SCALAR", "scalar": {"value": value}, **more}


def ports(*spans):
    return {"name": "ports", "type": "RANGES", "ranges": {"range": [{"begin": b, "end": e} for b, e in spans]}}


def reserved(name, value, role="a", principal=PRINCIPAL):
    return scalar(name, value, reservations=[{"type": "DYNAMIC", "role": role, "principal": principal}])


def volume(name, container_path="data"):
    disk = {
        "persistence": {"id": name, "principal": PRINCIPAL},
        "volume": {"container_path": container_path, "mode": "RW"},
    }
    return reserved("disk", 64) | {"disk": disk}


def task(offer, task_id, command="sleep 600", **fields):
    """A TaskInfo. A field given as None is left out."""
    info = {
        "name": task_id,
        "task_id": {"value": task_id},
        "agent_id": offer["agent_id"],
        "resources": [scalar("cpus", 0.25), scalar("mem", 32)],
        "command": {"value": command} if isinstance(command, str) else command,
    }
    return {name: value for name, value in (info | fields).items() if value is not None}


def launch(*tasks):
    return {"type": "LAUNCH", "launch": {"task_infos": list(tasks)}}


def operation(kind, *resources, name=None):
    body = {"resources" if "RESERVE" in kind else "volumes": list(resources)}
    return {"type": kind, kind.lower(): body} | ({"id": {"value": name}} if name else {})


def amount(entries, name):
    return round(sum(entry["scalar"]["value"] for entry in entries if entry["name"] == name), 3)


def subscription(framework_id=None, roles=("a",), capabilities=CAPABILITIES, suppressed=(), **more):
    info = {"user": "root", "name": "contract", "principal": PRINCIPAL, "roles": list(roles), "failover_timeout": 600}
    info |= {"capabilities": [{"type": name} for name in capabilities]} | more
    call = {"type": "SUBSCRIBE", "subscribe": {"framework_info": info, "suppressed_roles": list(suppressed)}}
    if framework_id:
        call["framework_id"] = info["id"] = framework_id
    return call


class Cluster:
    def __init__(self, url, session):
        self.url, self.session = url, session
        self.schedulers = []

    async def post(self, path, body, **headers):
        async with self.session.post(self.url + path, json=body, headers=headers) as reply:
            return reply.status, await reply.text()

    async def operator(self, kind, body=None, expect=200):
        status, text = await self.post("/api/v1", {"type": kind} | ({kind.lower(): body} if body else {}))
        assert status == expect, text
        return json.loads(text)[kind.lower()] if text and status == 200 else None

    async def agent(self, hostname="agent-0"):
        agents = (await self.operator("GET_AGENTS")).get("agents", [])
        return next((agent for agent in agents if agent["agent_info"]["hostname"] == hostname), None)

    async def open_stream(self, *args, **options):
        response = await self.session.post(self.url + SCHEDULER, json=subscription(*args, **options))
        assert response.status == 200, await response.text()
        self.schedulers.append(Scheduler(self, response))
        return self.schedulers[-1]

    async def subscribe(self, *args, **options):
        scheduler = await self.open_stream(*args, **options)
        scheduler.subscribed = await scheduler.next("SUBSCRIBED")
        scheduler.id = scheduler.subscribed["framework_id"]
        return scheduler

    async def read(self, scheduler, task_id, name="stdout", **query):
        """The status and body of /files/read. Both kinds of master put every agent on one port."""
        address = (await self.agent())["pid"].partition("@")[2]
        query["path"] = f"/frameworks/{scheduler.id['value']}/executors/{task_id}/runs/latest/{name}"
        async with self.session.get(f"http://{address}/files/read", params=query) as reply:
            body = (await reply.read()).decode(errors="surrogateescape")
            return reply.status, json.loads(body) if reply.status == 200 else body

    async def output(self, scheduler, task_id):
        _, body = await self.read(scheduler, task_id, offset=0)
        return body["data"]

    async def clean_up(self):
        """Leave a shared cluster as it was found."""
        for framework_id in {scheduler.id["value"] for scheduler in self.schedulers if scheduler.id}:
            last = await self.open_stream({"value": framework_id}, suppressed=["a"])
            await eventually(lambda last=last: last.events)
            last.id = {"value": framework_id}
            await last.post("TEARDOWN")
        for scheduler in self.schedulers:
            await scheduler.close()

        async def idle():
            agents = (await self.operator("GET_AGENTS")).get("agents", [])
            return not any(agent.get("allocated_resources") for agent in agents)

        await eventually(idle)


@asynccontextmanager
async def connect(url, secret):
    authorization = "Basic " + base64.b64encode(f"{PRINCIPAL}:{secret}".encode()).decode()
    async with aiohttp.ClientSession(headers={"Authorization": authorization}) as session:
        yield Cluster(url, session)


class Scheduler:
    """One subscription. `events` holds (type, body) for all that no test has taken yet, each offer on its own."""

    def __init__(self, cluster, response):
        self.cluster, self.response = cluster, response
        self.stream_id = response.headers["Mesos-Stream-Id"]
        self.id = None
        self.events = []
        self.reader = asyncio.create_task(self._read())

    async def _read(self):
        with suppress(aiohttp.ClientError):
            while size := await self.response.content.readline():
                event = json.loads(await self.response.content.readexactly(int(size)))
                kind = event["type"]
                body = event.get(kind.lower(), {})
                parts = (
                    body[kind.lower()] if kind.endswith("OFFERS") else [body["status"] if "UPDATE" in kind else body]
                )
                self.events += [(kind, part) for part in parts]

    async def close(self):
        self.response.close()
        await self.reader

    def seen(self, kind, **fields):
        return [body for name, body in self.events if name == kind and fields.items() <= body.items()]

    async def next(self, kind, **fields):
        """Wait for the first event of this kind with these fields, and take it."""
        try:
            body = (await eventually(lambda: self.seen(kind, **fields)))[0]
        except AssertionError:
            raise AssertionError(f"no {kind} with {fields} among {self.events}") from None
        self.events.remove((kind, body))
        return body

    async def offer(self, hostname="agent-0"):
        return await self.next("OFFERS", hostname=hostname)

    async def no_offer(self, hostname="agent-0"):
        await asyncio.sleep(0.3)  # several allocation rounds; a slow machine can only make this pass
        return not self.seen("OFFERS", hostname=hostname)

    async def post(self, kind, body=None):
        call = {"type": kind, "framework_id": self.id} | ({} if body is None else {kind.lower(): body})
        return await self.cluster.post(SCHEDULER, call, **{"Mesos-Stream-Id": self.stream_id})

    async def call(self, kind, **body):
        assert await self.post(kind, body) == (202, "")

    async def accept(self, offer, *operations, refuse=600):
        await self.call("ACCEPT", offer_ids=[offer["id"]], operations=operations, filters={"refuse_seconds": refuse})

    async def decline(self, offer, refuse=600):
        await self.call("DECLINE", offer_ids=[offer["id"]], filters={"refuse_seconds": refuse})

    async def run(self, task_id, command="sleep 600", **fields):
        offer = await self.offer()
        await self.accept(offer, launch(task(offer, task_id, command, **fields)))
        return offer

    async def acknowledge(self, status):
        await self.call("ACKNOWLEDGE", **{key: status[key] for key in ("agent_id", "task_id", "uuid")})

    async def update(self, task_id, **fields):
        return await self.next("UPDATE", task_id={"value": task_id}, **fields)

    async def follow(self, task_id, until):
        """Take and acknowledge a task's updates, up to one in the state `until`."""
        updates = []
        while not updates or updates[-1]["state"] != until:
            updates.append(await self.update(task_id))
            if "uuid" in updates[-1]:
                await self.acknowledge(updates[-1])
        return updates

    async def reconcile(self, task_id, **agent):
        await self.call("RECONCILE", tasks=[{"task_id": {"value": task_id}, **agent}])
        return await self.update(task_id, reason="REASON_RECONCILIATION")

    async def feedback(self, name):
        return await self.next("UPDATE_OPERATION_STATUS", operation_id={"value": name})


def states(updates):
    return [update["state"].removeprefix("TASK_") for update in updates]
