from tests.contract.scheduler import PRINCIPAL, amount, launch, operation, reserved, scalar, task, volume

ALLOCATED = {"allocation_info": {"role": "a"}}


async def whole_offer(scheduler):
    """Skip what was offered while a task ran."""
    while amount((offer := await scheduler.offer())["resources"], "cpus") < 4:
        await scheduler.decline(offer, refuse=0)
    return offer


async def test_a_volume_keeps_its_data_until_it_is_destroyed(cluster, scheduler):
    before = (await cluster.agent())["total_resources"]
    disk, data = reserved("disk", 64), volume("v")

    async def use(task_id, command, *first):
        offer = await whole_offer(scheduler)
        await scheduler.accept(
            offer, *first, launch(task(offer, task_id, command, resources=[scalar("cpus", 1), data]))
        )
        await scheduler.follow(task_id, "TASK_FINISHED")
        return await cluster.output(scheduler, task_id)

    await use("write", "echo kept >data/file", operation("RESERVE", disk), operation("CREATE", data))
    old_format = {"role": "a", "reservation": {"principal": PRINCIPAL}}
    assert data | old_format in (await cluster.agent())["total_resources"]
    assert await use("read", "cat data/file") == "kept\n"
    assert await use("list", "ls data/", operation("DESTROY", data), operation("CREATE", data)) == ""
    last = operation("UNRESERVE", disk, name="last")
    await scheduler.accept(await whole_offer(scheduler), operation("DESTROY", data), last)
    assert (await scheduler.feedback("last"))["state"] == "OPERATION_FINISHED"
    assert sorted((await cluster.agent())["total_resources"], key=str) == sorted(before, key=str)


async def test_feedback_is_known_until_it_is_acknowledged(scheduler):
    cpu = reserved("cpus", 1)
    offer = await scheduler.offer()
    await scheduler.accept(offer, operation("RESERVE", cpu, name="op"), operation("RESERVE", cpu))
    status = await scheduler.feedback("op")
    assert (status["state"], status["agent_id"]) == ("OPERATION_FINISHED", offer["agent_id"])
    assert "converted_resources" not in status

    asked = {"operation_id": {"value": "op"}, "agent_id": offer["agent_id"]}
    for operations in ([asked], []):
        await scheduler.call("RECONCILE_OPERATIONS", operations=operations)
        answer = await scheduler.feedback("op")
        assert (answer["state"], answer.get("uuid")) == ("OPERATION_FINISHED", None)
    await scheduler.call("ACKNOWLEDGE_OPERATION_STATUS", uuid=status["uuid"]["value"], **asked)
    await scheduler.call("RECONCILE_OPERATIONS", operations=[asked])
    assert (await scheduler.feedback("op"))["state"] == "OPERATION_UNKNOWN"

    offer = await scheduler.offer()  # new reservations skip the filter, and equal ones merge
    assert reserved("cpus", 2) | ALLOCATED in offer["resources"]
    await scheduler.accept(offer, operation("UNRESERVE", reserved("cpus", 2), name="undo"))
    assert (await scheduler.feedback("undo"))["state"] == "OPERATION_FINISHED"


async def test_invalid_operations_are_errors_and_change_nothing(cluster, scheduler):
    invalid = [
        operation("RESERVE", reserved("cpus", 1, role="b"), name="another role"),
        operation("RESERVE", reserved("cpus", 1, principal="other"), name="another principal"),
        operation("RESERVE", reserved("cpus", 5), name="too much"),
        operation("UNRESERVE", reserved("cpus", 1), name="not reserved"),
        operation("CREATE", volume("v"), name="no reserved disk"),
        operation("DESTROY", volume("v"), name="no such volume"),
    ]
    offer = await scheduler.offer()
    await scheduler.accept(offer, *invalid, launch(task(offer, "t")) | {"id": {"value": "launch"}})
    await scheduler.accept(offer, operation("RESERVE", reserved("cpus", 1), name="spent offer"))
    for name in [one["id"]["value"] for one in invalid] + ["spent offer"]:
        status = await scheduler.feedback(name)
        assert (status["state"], status.get("uuid")) == ("OPERATION_ERROR", None), name
    assert (await scheduler.update("t"))["state"] == "TASK_ERROR"
    assert amount([r for r in (await cluster.agent())["total_resources"] if r["role"] == "*"], "cpus") == 4
