"""Commands on tasks and executors."""

import time
from typing import Annotated

from cyclopts import App, Parameter

from offerd.cli.client import LOCAL, Client, Host
from offerd.cli.text import Json, details, plain_lines, short_state
from offerd.console.columns import TASKS
from offerd.console.text import plain

Id = Annotated[str, Parameter(help="A task's id.")]
Ids = Annotated[list[str], Parameter(help="Task ids.")]
FOLLOW_SECONDS = 0.5
POLL_MS = 30_000

kills = App(help="Switch kills off, or on again.")
executor = App(help="Act on custom executors.")


def tasks(
    *,
    status: Annotated[str | None, Parameter(help="Only those in this state, such as `running`.")] = None,
    live: Annotated[bool, Parameter(help="Only those that have not ended.")] = False,
    host: Annotated[str | None, Parameter(help="Only those on this hostname or agent id.")] = None,
    owner: Annotated[str | None, Parameter(help="Only this owner's.")] = None,
    key: Annotated[str | None, Parameter(help="Only those launched with this key.")] = None,
    client: Client = LOCAL,
) -> None:
    """List tasks, in order of launch."""
    done = False if live else None
    reply = client.pages("/v1/tasks", "tasks", state=status, done=done, hostname=host, owner=owner, key=key)
    client.show_table(reply, "tasks", TASKS)


def task(
    id: Id, /, *, wait: Annotated[bool, Parameter(help="Wait for it to end.")] = False, client: Client = LOCAL
) -> None:
    """Show all that is known of one task."""
    record = _ended(client, id) if wait else client.get("/v1/tasks/{}", id)
    client.show(record, lambda: details(record))


def logs(
    id: Id,
    /,
    *,
    follow: Annotated[bool, Parameter(alias="-f", help="Keep printing until the task ends.")] = False,
    stderr: Annotated[bool, Parameter(help="Its standard error instead.")] = False,
    raw: Annotated[bool, Parameter(help="Pass control characters on, instead of spelling them out.")] = False,
    client: Client = LOCAL,
) -> None:
    """Print a task's output."""
    offset = 0
    while True:
        chunk = client.get("/v1/tasks/{}/log", id, stream="stderr" if stderr else "stdout", offset=offset)
        if not client.json:
            print(chunk["text"] if raw else plain_lines(chunk["text"]), end="", flush=True)
        elif chunk["text"] or chunk["ended"]:
            client.show(chunk, str)
        is_caught_up, offset = chunk["next"] == offset, chunk["next"]
        if chunk["ended"] or (is_caught_up and not follow):
            return
        if is_caught_up:
            time.sleep(FOLLOW_SECONDS)


def kill(
    ids: Ids, /, *, wait: Annotated[bool, Parameter(help="Wait for them to end.")] = False, client: Client = LOCAL
) -> None:
    """Kill tasks. If any id is unknown, none is killed."""
    for id in ids:
        client.get("/v1/tasks/{}", id)
    client.rpc("KillTasks", taskIds=ids)
    records = [_ended(client, id) if wait else client.get("/v1/tasks/{}", id) for id in ids]
    lines = (
        f"{plain(task['id'])}: {short_state(task['state']) if task['ended_at'] else 'killing'}" for task in records
    )
    client.show({"tasks": records}, lambda: "\n".join(lines))


def forget(ids: Ids, /, *, client: Client = LOCAL) -> None:
    """Drop the records of tasks that have ended, so that their ids and keys can be used again."""
    client.show(client.ask("POST", "/v1/tasks/forget", task_ids=ids), lambda: "forgotten")


@kills.command
def disable(*, client: Client = LOCAL) -> None:
    """Refuse kills and pause those under way, across restarts."""
    client.show(client.rpc("DisableKillTasks"), lambda: "kills are disabled until `offerd kills enable`")


@kills.command
def enable(*, client: Client = LOCAL) -> None:
    """Allow kills again."""
    client.show(client.rpc("DisableKillTasks", disabled=False), lambda: "kills are enabled")


@executor.command
def shutdown(
    host: Host, id: Annotated[str, Parameter(help="The executor's id.")], /, *, client: Client = LOCAL
) -> None:
    """Shut an executor down, with its tasks."""
    agent_id = client.get("/v1/hosts/{}", host)["agent_id"]
    reply = client.rpc("ShutdownExecutors", executors=[{"executorId": id, "agentId": agent_id}])
    client.show(reply, lambda: plain(f"asked {host} to shut executor {id} down"))


def _ended(client: Client, id: str) -> Json:
    while not (record := client.get("/v1/tasks/{}", id, wait_ms=POLL_MS))["ended_at"]:
        pass
    return record
