"""Assembles the packages' settings. Flags override the environment, which overrides the file."""

import os
import tomllib
from collections.abc import Mapping
from pathlib import Path
from types import MappingProxyType
from typing import Any

from pydantic import Field, ValidationError

from offerd.api.settings import ApiSettings
from offerd.console.settings import ConsoleSettings
from offerd.mesos.settings import MesosSettings
from offerd.model.errors import ConfigError
from offerd.model.validation import Model, TextList, describe
from offerd.pool.settings import PoolSettings
from offerd.store.settings import StoreSettings

Sections = Mapping[str, Mapping[str, Any]]
EMPTY: Sections = MappingProxyType({})
PREFIX = "OFFERD_"


class PluginSettings(Model):
    run: TextList = Field((), description="Coroutines to run in the daemon, each as `module:function`")


class Config(PoolSettings):
    mesos: MesosSettings = Field(default_factory=MesosSettings)
    api: ApiSettings = Field(default_factory=ApiSettings)
    store: StoreSettings = Field(default_factory=StoreSettings)
    console: ConsoleSettings = Field(default_factory=ConsoleSettings)
    plugins: PluginSettings = Field(default_factory=PluginSettings)


def load_config(path: Path | str | None = None, overrides: Sections = EMPTY, defaults: Sections = EMPTY) -> Config:
    """Names are not case-sensitive, and an empty value is the same as none."""
    merged: dict[str, dict[str, Any]] = {}
    for source in (defaults, _read_file(Path(path)) if path else {}, _read_environment(), overrides):
        for section, values in source.items():
            if not isinstance(values, Mapping):
                raise ConfigError(f"{section}: {_misplaced(section)}")
            given = {key.lower().replace("-", "_"): value for key, value in values.items() if value not in (None, "")}
            merged.setdefault(section.lower(), {}).update(given)
    try:
        return Config.model_validate(merged)
    except ValidationError as error:
        raise ConfigError(describe(error, Config)) from None


def _read_file(path: Path) -> Sections:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise ConfigError(f"cannot read {path}: {error.strerror}") from None
    except (ValueError, RecursionError) as error:
        raise ConfigError(f"{path} is not TOML in UTF-8: {error}") from None


def _read_environment() -> Sections:
    sections: dict[str, dict[str, Any]] = {"api": {"token": os.environ.get(f"{PREFIX}TOKEN")}}
    for name, value in os.environ.items():
        section, separator, key = name.removeprefix(PREFIX).lower().partition("__")
        if name.startswith(PREFIX) and separator and value.strip():
            sections.setdefault(section, {})[key] = value.strip()
    return sections


def _misplaced(key: str) -> str:
    for section, field in Config.model_fields.items():
        if key.lower() in getattr(field.annotation, "model_fields", ()):
            return f"this setting belongs under [{section}]"
    return f"expected a section; they are {', '.join(sorted(Config.model_fields))}"
