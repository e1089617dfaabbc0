import pytest

from offerd.config import load_config
from offerd.model.credentials import LONGEST_SECRET
from offerd.model.errors import ConfigError


@pytest.mark.parametrize(
    ("section", "others", "setting"),
    [
        ("api", {}, "token_file"),
        ("mesos", {"principal": "p"}, "secret_file"),
        ("mesos", {"master": "zk://127.0.0.1/mesos"}, "zk_credential_file"),
        ("store", {"url": "zk://127.0.0.1/offerd"}, "credential_file"),
    ],
)
@pytest.mark.parametrize(
    ("content", "cause"),
    [("user:password".encode("utf-16"), "is not text in UTF-8"), (b"u:" + b"x" * LONGEST_SECRET, "is over 65,536")],
    ids=["utf-16", "huge"],
)
def test_a_file_that_cannot_be_a_secret_is_named(tmp_path, section, others, setting, content, cause):
    (file := tmp_path / "secret").write_bytes(content)
    with pytest.raises(ConfigError) as refusal:
        load_config(overrides={section: others | {setting: file}})
    assert f"{file} {cause}" in str(refusal.value)
