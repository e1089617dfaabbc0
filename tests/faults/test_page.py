"""docs/testing.md names the tests of each field fault."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/testing.md").read_text()


def test_each_of_the_sixteen_faults_names_tests_that_exist():
    rows = re.findall(r"^\| (\d+) \|(.*)", PAGE, re.MULTILINE)
    assert [int(number) for number, _ in rows] == list(range(1, 17))
    for number, row in rows:
        named = re.findall(r"`([^`]+)::(\w+)`", row)
        assert named, f"fault {number} has no test"
        for path, name in named:
            assert f"def {name}(" in (ROOT / "tests" / path).read_text(), f"{path} has no {name}"


def test_the_pages_make_targets_and_folders_exist():
    targets = re.findall(r"^([\w-]+):", (ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"`make ([\w-]+)", PAGE)) <= set(targets)
    assert [path for path in re.findall(r"`(tests/[\w/.-]+)`", PAGE) if not (ROOT / path).exists()] == []
