"""The `[console]` settings."""

from pydantic import Field

from offerd.model.validation import Address, Model


class ConsoleSettings(Model):
    listen: Address | None = Field(None, description="Opens aiomonitor's own ports, which have no authentication")
