from tests.support.polling import eventually


def master_tasks(mesos):
    """The states of the tasks of the frameworks that are registered, by id."""
    frameworks = [entry["framework_info"]["id"] for entry in mesos.operator("GET_FRAMEWORKS").get("frameworks", [])]
    known = mesos.operator("GET_TASKS")
    tasks = known.get("tasks", []) + known.get("completed_tasks", [])
    return {task["task_id"]["value"]: task["state"] for task in tasks if task["framework_id"] in frameworks}


def until_exists(path):
    return f"while [ ! -e {path} ]; do sleep 0.1; done"


async def status_when(hosts, condition):
    async def look():
        status = await hosts.status()
        return condition(status) and status

    return await eventually(look)
