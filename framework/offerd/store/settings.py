"""The `[store]` settings."""

from pathlib import Path

from pydantic import Field

from offerd.model.validation import Model
from offerd.store.folder import default_folder


class StoreSettings(Model):
    state: Path = Field(default_factory=default_folder, description="The folder for the database and the token")
