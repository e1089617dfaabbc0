import pytest
from pydantic import ValidationError

from offerd.model.filters import MAX_CONSTRAINT_DEPTH, MAX_CONSTRAINT_LEAVES, Constraint
from offerd.model.launches import LaunchableTask
from offerd.model.validation import describe
from tests.support.pool import task

LEAF = Constraint.label("HOST", "rack", "r1", "CONDITION_EQUAL", 1)


@pytest.mark.parametrize(
    ("wrong", "words"),
    [
        *((task(task_id), "taskId") for task_id in ("", "..", "a/b", "a\nb", "é" * 128)),
        (task(cpus=0), "resource"),
        (task(command={"value": " "}), "needs a command"),
        (task(command={"value": "a\0b"}), "NUL"),
        (task(command={"value": "x", "environment": {"A=B": "hidden"}}), "environment"),
        (task(ports=[{"name": "p"}] * 2), "same name"),
        (task(healthCheck={"httpCheck": {"port": "p"}}), "no port named 'p'"),
        (task(container={"type": "DOCKER"}), "docker"),
        (task(revocable=True, executor={"resources": {"cpus": 1}}), "both be revocable"),
        (task() | {"environment": {"A=hidden": ""}}, "environment.A="),
        (task(comand={}), "did you mean 'command'"),
    ],
)
def test_a_bad_task_is_described(wrong, words):
    with pytest.raises(ValidationError) as raised:
        LaunchableTask.model_validate(wrong)
    message = describe(raised.value, LaunchableTask)
    assert words in message and "hidden" not in message


def test_constraints_have_limits():
    deepest = LEAF
    for _ in range(MAX_CONSTRAINT_DEPTH - 1):
        deepest = Constraint.all_of([deepest])
    assert deepest.rule == LEAF.rule
    for members in ([deepest], [LEAF] * (MAX_CONSTRAINT_LEAVES + 1)):
        with pytest.raises(ValidationError, match="the limits are"):
            Constraint.any_of(members)
