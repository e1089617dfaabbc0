import ast
from pathlib import Path

from offerd import Hosts
from offerd.hosts.operation import RPC_PREFIX


def test_the_suite_calls_every_operation():
    called = {
        node.func.attr
        for path in Path(__file__).parent.glob("test_*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.Call)
        and isinstance(node.func, ast.Attribute)
        and ast.unparse(node.func.value).endswith("hosts")
    }
    assert {operation.name for operation in Hosts.operations()} - called == set()
    assert sum(operation.path.startswith(RPC_PREFIX) for operation in Hosts.operations()) == 28
