"""Sees what the agents run and what reaches the store, and holds each call to it as the call leaves the daemon."""

import json
from collections import Counter

import msgspec

from offerd.model.tasks import FINAL, TaskRecord

FORGOTTEN = object()


class Agents:
    """Runs `work SECONDS FAILURES NAME`. The first FAILURES runs of each instance fail. Starts and kills take time."""

    def __init__(self, clock, rng, story):
        self._later, self._rng, self._story = clock.call_later, rng, story
        self.running = {}
        self.starts = Counter()
        self.endings = {}
        self.by_instance = {}
        """A job's instance, or a plugin's key, to the ids of the tasks that were started for it."""

    def start(self, task, report):
        _, seconds, failures, name = task.info["command"]["value"].split()
        variables = task.info["command"].get("environment", {}).get("variables", ())
        instance = next((int(one["value"]) for one in variables if one["name"] == "OFFERD_INSTANCE"), None)
        earlier = self.by_instance.setdefault((name, instance), [])
        state = "TASK_FAILED" if len(earlier) < int(failures) else "TASK_FINISHED"
        self._story.require(not self.starts[task.id], "an attempt ran twice", task.id)
        self._story.require(instance is not None or not earlier, "a key ran twice", name, earlier)
        earlier.append(task.id)
        self.starts[task.id] += 1
        self.running[task] = report
        staging = self._rng.choice((0, 0.01, 0.01, 2))
        self._later(staging, self._run, task)
        if seconds != "forever":
            self._later(staging + float(seconds), self._end, task, state)

    def kill(self, task, grace):
        self._later(self._rng.choice((0, 0.1, min(grace, 3))), self._end, task, "TASK_KILLED")

    def erase(self, agent, volume):
        self._story.trace("erased", volume.volume[0])

    def _run(self, task):
        if (report := self.running.get(task)) and not task.killing:
            report("TASK_STARTING", {})
            report("TASK_RUNNING", {})

    def _end(self, task, state):
        if report := self.running.pop(task, None):
            report(state, {})
            self.endings[task.id] = task.state  # TASK_LOST if its agent was shut down first


class Witness:
    def __init__(self, story):
        self._story = story
        self.records = {}
        """The store's contents, which outlive each daemon."""
        self._tasks = {}
        self._updates = {}
        self._spent_offers = set()

    def stored(self, batch):
        for kind, records in batch.items():
            for key, text in records.items():
                if kind == "tasks":
                    self._tasks[key] = record = msgspec.json.decode(text, type=TaskRecord) if text else FORGOTTEN
                    text = text and f"{record.state} killed_by={record.killed_by}"
                self._story.trace("stored", f"{kind} {key} {text}")

    def delivered(self, event):
        body = event.get(event["type"].lower(), {})
        if event["type"] == "UPDATE":
            status = body["status"]
            self._updates[status.get("uuid")] = status["state"]
            body = f"{status['task_id']['value']} {status['state']} {status.get('reason', 'from its agent')}"
        elif event["type"] == "OFFERS":
            body = " ".join(f"{offer['hostname']}:{offer['id']['value'][36:]}" for offer in body["offers"])
        self._story.trace(event["type"], body)

    def sent(self, call):
        body = call.get(call["type"].lower(), {})
        if call["type"] == "ACCEPT":
            body = self._check_accept(body)
        elif call["type"] == "ACKNOWLEDGE":
            body = self._check_acknowledgement(body["task_id"]["value"], self._updates[body["uuid"]])
        elif call["type"] == "ACKNOWLEDGE_OPERATION_STATUS":
            operation_id = body["operation_id"]["value"]
            self._story.require(not self._is_pending(operation_id), "acknowledged before it was stored", operation_id)
        self._story.trace(f"call {call['type']}", body)

    def _check_accept(self, body):
        require, contents = self._story.require, []
        for offer_id in (offer["value"] for offer in body["offer_ids"]):
            require(offer_id not in self._spent_offers, "an offer was accepted twice", offer_id[36:])
            self._spent_offers.add(offer_id)
            contents.append(offer_id[36:])
        for operation in body["operations"]:
            if operation["type"] != "LAUNCH":
                operation_id = operation["id"]["value"]
                require(self._is_pending(operation_id), "accepted before it was stored", operation_id)
                contents += [operation["type"], operation_id]
            for task in operation.get("launch", {}).get("task_infos", ()):
                task_id = task["task_id"]["value"]
                require(task_id in self.records.get("tasks", ()), "accepted before it was stored", task_id)
                contents.append(task_id)
        return " ".join(contents)

    def _check_acknowledgement(self, task_id, state):
        """A later change may have gone out in the same write, so the record need only have got this far."""
        record = self._tasks.get(task_id)
        if isinstance(record, TaskRecord):
            is_stored = record.state in FINAL or (state not in FINAL and record.started_at is not None)
        else:
            is_stored = record is FORGOTTEN
        self._story.require(is_stored, "acknowledged before it was stored", task_id, state)
        return f"{task_id} {state}"

    def _is_pending(self, operation_id):
        return any(json.dumps(operation_id) in asset for asset in self.records.get("assets", {}).values())
