"""A simulated Mesos 1.11 master, for `offerd dev`, fault tests and scale.

It works on Mesos's JSON and imports nothing else from offerd, so it cannot share a mistake with the client.
`Master` does no I/O; `simulated_master` serves one over HTTP. tests/contract holds it to real Mesos.
"""

from .clock import Clock, LoopClock, VirtualClock
from .master import Master
from .scripted import ScriptedRunner
from .server import Simulation, simulated_master
from .state import AgentSpec, Refused, Stream
from .tasks import Runner

__all__ = [
    "AgentSpec",
    "Clock",
    "LoopClock",
    "Master",
    "Refused",
    "Runner",
    "ScriptedRunner",
    "Simulation",
    "Stream",
    "VirtualClock",
    "simulated_master",
]
