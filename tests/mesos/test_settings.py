import pytest
from pydantic import ValidationError

from offerd.mesos.settings import MesosSettings


@pytest.mark.parametrize(
    ("given", "urls"),
    [
        ("m", ["http://m:5050"]),
        ("HTTPS://M:5443/", ["https://m:5443"]),
        ("[::1]:5051", ["http://[::1]:5051"]),
        (" a:1, b:2,\n", ["http://a:1", "http://b:2"]),
        (["a", "b"], ["http://a:5050", "http://b:5050"]),
    ],
)
def test_master_addresses(given, urls):
    assert list(map(str, MesosSettings(master=given).masters)) == urls


@pytest.mark.parametrize("given", ["m:port", "m:0", "m:99999", "ftp://m", "m/path", "two words", ":5050", ","])
def test_a_wrong_address_is_named(given):
    with pytest.raises(ValidationError, match="is not a master address"):
        MesosSettings(master=given)


@pytest.mark.parametrize("wrong", [{"roles": "a b"}, {"roles": "a/../b"}, {"roles": ""}, {"secret": "s"}])
def test_settings_that_mesos_would_refuse(wrong):
    with pytest.raises(ValidationError):
        MesosSettings(**wrong)
