"""Says why a job waits, from the scheduler's own tally; and would wait, for one that is not submitted."""

import math

from msgspec.structs import replace

from offerd.jobs.attempts import ending, has_failed
from offerd.jobs.feasibility import in_words, obstacle, tally_if_empty
from offerd.jobs.job import Job, Phase
from offerd.jobs.queue import Lane
from offerd.jobs.quotas import ENTITLEMENT, Admission
from offerd.jobs.scheduler import Scheduler
from offerd.jobs.table import JobTable
from offerd.jobs.views import Cause, NearestMiss, QuotaInTheWay, Why
from offerd.model.filters import Result
from offerd.model.tasks import OUT_OF_TOUCH
from offerd.model.units import MILLI, SIZED, to_amounts

_OUTCOMES = {"succeeded": "succeeded", "failed": "failed", "killed": "was killed"}


async def why(scheduler: Scheduler, job: Job) -> Why:
    table = scheduler.table
    if job.record.outcome:
        reasons = [f"It is over: it {_OUTCOMES[job.record.outcome]}.", *_last_failure(job)]
        return Why(job.name, job.state, "none", reasons)
    answer = Why(job.name, job.state, "none", [], (job.phases[Phase.READY] + job.phases[Phase.BACKOFF]) * job.unit_size)
    if lane := table.queue.lane_of.get(job):
        answer = await _why_queued(scheduler, job, lane, answer)
    if job.defect:
        answer = _add(answer, "problem", f"It launches nothing more: {job.defect}.", "Submit it again.")
    elif job.phases[Phase.BACKOFF]:
        soonest = min(unit.ready_at for unit in job.units if unit.phase is Phase.BACKOFF) - table.clock()
        retry = f"The next attempt is due in {max(soonest, 0):.0f} s."
        if job.problem:
            answer = _add(answer, "problem", f"It cannot be launched: {job.problem}.", retry)
        else:
            answer = _add(answer, "backoff", retry, *_last_failure(job))
    answer = _unreachable(answer, table, job)
    if job.record.update_failure:
        answer = _add(answer, "none", f"Its last update was rolled back: {job.record.update_failure}.")
    if answer.reasons:
        return answer
    if job.record.killed:
        return _add(answer, "none", "It has been killed, and its tasks are ending.")
    return _add(answer, "none", "Nothing waits: all that is left of it has been launched.")


async def what_if(scheduler: Scheduler, job: Job) -> Why:
    """The job is not in the table. It is charged to its quota just long enough to see what that would allow."""
    table, hosts, quotas = scheduler.table, scheduler.hosts, scheduler.table.quotas
    lane = Lane(None, table.clock(), impossible=await obstacle(hosts, job))
    if quotas.specs:
        await scheduler.refresh_quotas()
        quotas.charge(job, job.unit_count)
        quotas.refresh()
        admission = quotas.admit(job, borrowing=False)
        if not admission.units and not any(other.entitled for other in table.queue.lanes.values()):
            admission = quotas.admit(job, borrowing=True)
        lane.blocked = None if admission.units else admission
        quotas.charge(job, 0)
        quotas.refresh()
    # Offers may be suppressed, so free room is taken from the agent list.
    tasks, filter = job.unit_count * job.unit_size, job.shape.filter()
    rooms = (await hosts.find_room(filter, max(1, min(tasks, 100_000)))).hosts
    room = sum(min(job.shape.fits(to_amounts(found.available)), job.spec.max_per_host or tasks) for found in rooms)
    if job.spec.total_gpus:
        rooms = (await hosts.find_room(filter, 100_000)).hosts
        room = int(sum(found.available.get("gpus", 0) for found in rooms if not found.missing) >= job.spec.total_gpus)
    answer = Why(job.name, "pending", "none", [], tasks)
    part = "it" if room >= tasks else f"{room} of its {tasks} instances"
    if room >= job.unit_size and not (lane.impossible or lane.blocked or table.paused):
        return _add(replace(answer, waiting=max(0, tasks - room)), "none", f"There is room for {part} now.")
    lane.counts = (await hosts.explain(filter)).now
    return await _why_queued(scheduler, job, lane, answer)


async def _why_queued(scheduler: Scheduler, job: Job, lane: Lane, answer: Why) -> Why:
    table, status = scheduler.table, await scheduler.hosts.status()
    ahead = table.queue.ahead_of(job)
    answer = replace(answer, position=ahead + 1)
    if table.paused:
        answer = _add(answer, "paused", "Scheduling is paused; `offerd resume` lets it go on.")
    if not status.ready:
        answer = _add(answer, "disconnected", f"The daemon is not ready: {status.problem}.")
    if lane.impossible:
        counts = await tally_if_empty(scheduler.hosts, job)
        reasons = [_sentence(lane.impossible), f"It needs {_amounts(job)}."]
        if counts.get(Result.SCARCE):
            reasons.append("Ask for a GPU, or set hosts.protect_gpus to false to let other work onto GPU hosts.")
        return _add(replace(answer, hosts=counts), "impossible", *reasons)
    if lane.blocked:
        answer = _quota(answer, job, lane.blocked)
    elif lane.counts is not None:
        answer = await _hosts(scheduler, answer, job, lane, lane.counts)
    if lane.holds:
        names = ", ".join(hold.hostname for hold in list(lane.holds.values())[:5])
        how = "tasks there are being preempted" if next(iter(lane.holds.values())).preempted else "the tasks there end"
        answer = _add(answer, "hosts", f"Room is held for it on {names}, while {how}.")
    elif lane.entitled and (over := scheduler.preemptor.over_since):
        path = min(over, key=over.__getitem__)
        due = over[path] + table.settings.preemption.after - table.clock()
        when = f"can be preempted in {due:.0f} s" if due > 0 else "has no preemptible task that would make room"
        answer = _add(answer, "hosts", f"Quota {path} is above its entitlement, and {when}.")
    place = f"{_count(ahead, 'job')} ahead of it in the queue." if ahead else "It is first in the queue."
    return _add(answer, "hosts", place)


async def _hosts(scheduler: Scheduler, answer: Why, job: Job, lane: Lane, counts: dict[str, int]) -> Why:
    answer = replace(answer, hosts={str(result): count for result, count in counts.items()})
    whole = f"all {job.unit_size} members at once, each with " if job.unit_size > 1 else ""
    main = _sentence(lane.note) if lane.note else f"No room for {whole}{_amounts(job)}."
    answer = _add(answer, "hosts", main, _sentence(in_words(counts) or "no host is known"))
    rooms = (await scheduler.hosts.find_room(job.shape.filter(), counts.get(Result.MATCH, 0) + 1)).hosts
    if nearest := next((room for room in rooms if room.missing), None):
        answer = replace(answer, nearest=NearestMiss(nearest.hostname, nearest.missing))
        miss = f"The nearest miss is {nearest.hostname}, short of {_quantities(nearest.missing)}."
        answer = _add(answer, "hosts", miss)
    return answer


def _quota(answer: Why, job: Job, admission: Admission) -> Why:
    bound, kind = admission.bound, admission.kind
    assert bound
    allowed, used, needed = (amounts.get(kind, 0) / MILLI for amounts in (bound.allowed, bound.used, job.unit_amounts))
    in_the_way = QuotaInTheWay(bound.quota.path, bound.name.split(",")[0], kind, allowed, used, needed)
    allows, uses, needs = (_quantity(kind, amount) for amount in (allowed, used, needed))
    figures = f"its {bound.name} is {allows}, it uses {uses}, and the job needs {needs} more"
    reasons = [f"Quota {bound.quota.path} is in the way: {figures}."]
    if used + needed <= allowed:
        reasons.append("The rest is kept for an earlier job that smaller ones had been overtaking.")
    elif bound.name == ENTITLEMENT:
        reasons.append("It cannot borrow while other quotas wait for what they are entitled to.")
    return _add(replace(answer, quota=in_the_way), "quota", *reasons)


def _unreachable(answer: Why, table: JobTable, job: Job) -> Why:
    away = [task for unit in job.units for task in unit.current if task.state in OUT_OF_TOUCH and not task.killed_by]
    if not away:
        return answer
    due = min(task.changed_at for task in away) + table.settings.jobs.unreachable_after - table.clock()
    if table.lifecycle.braked:
        plan = "Too many hosts are unreachable at once, so the brake holds replacements."
    elif due < math.inf:
        plan = f"A replacement is due in {max(due, 0):.0f} s."
    else:
        plan = "None is replaced, as jobs.unreachable_after is never."
    return _add(answer, "unreachable", f"{_count(len(away), 'task')} unreachable, such as on {away[0].hostname}.", plan)


def _last_failure(job: Job) -> list[str]:
    tasks = [task for unit in job.units if unit.phase in (Phase.BACKOFF, Phase.FAILED) for task in unit.current]
    culprits = [task for task in tasks if has_failed(task)] or tasks
    task = max(culprits, key=lambda task: task.changed_at, default=None)
    return [f"Task {task.id} ended on {task.hostname}: {ending(task)}."] if task else []


def _add(answer: Why, cause: Cause, *reasons: str) -> Why:
    """The first cause is the main one."""
    return replace(answer, cause=cause if answer.cause == "none" else answer.cause, reasons=[*answer.reasons, *reasons])


def _amounts(job: Job) -> str:
    quantities = dict(job.shape.resources) | ({"gpus": job.spec.total_gpus} if job.spec.total_gpus else {})
    return _quantities(quantities | ({"ports": job.shape.ports} if job.shape.ports else {}))


def _quantities(quantities: dict[str, float]) -> str:
    return ", ".join(_quantity(kind, amount) for kind, amount in quantities.items())


def _quantity(kind: str, amount: float) -> str:
    if kind in SIZED:
        return f"{amount / 1024:.10g} GiB {kind}" if amount and amount % 512 == 0 else f"{amount:.10g} MiB {kind}"
    return f"{amount:.10g} {kind.removesuffix('s') if amount == 1 and kind in ('cpus', 'gpus', 'ports') else kind}"


def _count(number: int, noun: str) -> str:
    return f"1 {noun} is" if number == 1 else f"{number} {noun}s are"


def _sentence(text: str) -> str:
    return f"{text[0].upper()}{text[1:]}."
