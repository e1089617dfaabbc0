"""`offerd completion`."""

from typing import Annotated, Literal

from cyclopts import Parameter

from offerd.cli import make_app


def completion(shell: Annotated[Literal["bash", "zsh", "fish"], Parameter(help="Your shell.")], /) -> None:
    """Print a shell's completion script. For bash: `source <(offerd completion bash)`."""
    print(make_app().generate_completion(shell=shell))
