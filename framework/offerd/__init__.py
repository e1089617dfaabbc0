"""offerd: a Mesos framework in one asyncio process.

Names are imported on first use, so that client commands start quickly.
"""

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from offerd.public import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        import importlib
        import importlib.util

        if name.startswith("_") or importlib.util.find_spec(f"offerd.{name}"):
            raise AttributeError(f"module 'offerd' has no attribute {name!r}")
        return getattr(importlib.import_module("offerd.public"), name)
