import os
import re
from pathlib import Path

import pytest

from offerd.config import Config, load_config
from offerd.model.errors import ConfigError

EXAMPLE = Path(__file__).parents[1] / "config/offerd.toml"
CLEAN = '[mesos]\nmaster = "127.0.0.1:5051"\nname = "café"\n[offers]\nidle_after = "2m"\n'


@pytest.fixture(autouse=True)
def _own_environment(monkeypatch):
    for name in [name for name in os.environ if name.startswith(("OFFERD_", "XDG_STATE_HOME"))]:
        monkeypatch.delenv(name)


@pytest.fixture
def load(tmp_path):
    def load(text, *args):
        path = tmp_path / "offerd.toml"
        path.write_bytes(text if isinstance(text, bytes) else text.encode())
        return load_config(path, *args)

    return load


def test_the_example_shows_each_default_as_it_must_be_written(load):
    text, settings = re.subn(r"(?m)^#(?=\w+ = )", "", EXAMPLE.read_text())
    assert settings == sum(len(section) for section in Config().model_dump().values())
    assert load(text.replace('"~/', f'"{Path.home()}/')).model_dump() == load_config().model_dump()


def test_the_example_as_it_stands_changes_nothing():
    assert load_config(EXAMPLE) == load_config()


def test_flags_override_the_environment_which_overrides_the_file(load, monkeypatch):
    monkeypatch.setenv("OFFERD_MESOS__NAME", "environment")
    monkeypatch.setenv("OFFERD_MESOS__USER", "environment")
    monkeypatch.setenv("OFFERD_MESOS__PRINCIPAL", " ")
    mesos = load('[mesos]\nname="file"\nuser="file"\nprincipal="file"', {"mesos": {"name": "flag", "user": None}}).mesos
    assert (mesos.name, mesos.user, mesos.principal) == ("flag", "environment", "file")


@pytest.mark.parametrize(
    "text",
    [
        "\ufeff" + CLEAN,
        CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace("[mesos]", "[Mesos]").replace("idle_after", "Idle-After"),
        CLEAN.replace('"café"', '" café "'),
        CLEAN.replace('"2m"', "120"),
        CLEAN.replace('"2m"', '"2 Minutes"'),
        CLEAN + 'hold = ""\nranker = " "',
    ],
)
def test_a_file_as_people_save_it_reads_like_a_clean_one(load, text):
    config = load(text)
    assert (config.mesos.name, config.offers.idle_after) == ("café", 120)
    assert config == load(CLEAN)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("[offers]\nhodl = 1", "offers.hodl: unknown field; did you mean 'hold'"),
        ("[ofers]\nhold = 1", "ofers: unknown field; did you mean 'offers'"),
        ('master = "a:1"', r"master: this setting belongs under \[mesos\]"),
        ("[mesos]\nhold = 1", r"mesos.hold: this setting belongs under \[offers\]"),
        ("colour = 1", "colour: expected a section"),
        ('[offers]\nhold = "soon"', "offers.hold: 'soon' is not a duration"),
        ("[offers]\nhold = 1\nHold = 2", "offers.hold: it is given twice"),
        ("[offers]\nhold = 1\n[Offers]\nhold = 2", "offers.hold: it is given twice"),
        ("[offers]\nhold = 15s", "is not TOML.*line 2"),
        (CLEAN.encode("utf-16"), "is not TOML in UTF-8"),
        pytest.param("a = " + "[" * 5000, "is not TOML", id="deep"),
        pytest.param("#" * 200_000, "too long", id="long"),
    ],
)
def test_a_wrong_file_is_refused_with_its_cause(load, text, message):
    with pytest.raises(ConfigError, match=message):
        load(text)


def test_a_refused_secret_is_not_repeated(load):
    with pytest.raises(ConfigError) as refusal:
        load('[api]\ntoken = "hünter2"\n[mesos]\nmaster = "me:hünter2@127.0.0.1:5050"')
    assert "api.token" in str(refusal.value)
    assert "hünter2" not in str(refusal.value)
