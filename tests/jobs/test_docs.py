import re
import textwrap
from pathlib import Path

import pytest

import offerd
from offerd.jobs.spec import JobSpec
from tests.jobs.support import JobWorld
from tests.support.world import virtual

DOCS = Path(__file__).parents[2] / "docs"
PAGES = {name: (DOCS / f"{name}.md").read_text() for name in ("jobs", "quotas")}
EXAMPLES = re.findall(r"```python\n(.*?)```", "".join(PAGES.values()), re.S)


@pytest.mark.parametrize("example", EXAMPLES, ids=range(len(EXAMPLES)))
@virtual
async def test_an_example_runs(example):
    names = {"offerd": offerd}
    exec("async def main(hosts):\n" + textwrap.indent(example, "    "), names)
    async with JobWorld() as world:
        await names["main"](world.hosts)


def test_every_field_is_listed():
    assert [name for name in JobSpec.model_fields if f"`{name}`" not in PAGES["jobs"]] == []
