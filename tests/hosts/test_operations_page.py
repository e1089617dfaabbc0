import pkgutil
import re
from pathlib import Path

from cyclopts import App

from offerd import Hosts
from offerd.cli import COMMANDS

PAGE = (Path(__file__).parents[2] / "docs/operations.md").read_text()


def test_the_page_has_each_operation_with_its_route_and_no_other():
    rows = set(re.findall(r"\| `(\w+)` \| `(\w+) (/\S+)` \| `offerd ", PAGE))
    assert rows == {(operation.name, operation.method, operation.path) for operation in Hosts.operations()}


def test_the_pages_commands_exist():
    targets = {name: target for group in COMMANDS.values() for names, target in group.items() for name in names.split()}
    for name, subcommand in re.findall(r"`offerd (\w+)(?: ([a-z]+))?", PAGE):
        command = pkgutil.resolve_name(f"offerd.cli.{targets[name]}")
        assert not subcommand or (isinstance(command, App) and subcommand in command)
