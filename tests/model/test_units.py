import math

import pytest
from hypothesis import given
from hypothesis import strategies as st
from pydantic import TypeAdapter, ValidationError

from offerd.model.units import Duration, Gpus, Quantities, Quantity, Size, Timeout, to_milli


@pytest.mark.parametrize(
    ("kind", "text", "value"),
    [
        (Size, "512", 512),
        (Size, " 4 GiB\r\n", 4096),
        (Size, "1.5g", 1536),
        (Size, "2TB", 2**21),
        (Size, "512k", 0.5),
        (Duration, "90", 90),
        (Duration, "1H 30m", 5400),
        (Duration, "500ms", 0.5),
        (Duration, "2 weeks", 1209600),
        (Timeout, "Never", math.inf),
        (Quantities, {"mem": "1g", "fpgas": "2"}, {"mem": 1024, "fpgas": 2}),
    ],
)
def test_as_people_write_them(kind, text, value):
    assert TypeAdapter(kind).validate_python(text) == value


@pytest.mark.parametrize(
    ("kind", "wrong"),
    [
        *((Size, text) for text in ("", "4 gigs", "-1", "1,5g", "1g 512m")),
        *((Duration, text) for text in ("", "1h30", "5 parsecs", "never", "1" * 5000 + "!")),
        *((Quantity, value) for value in (True, -1, 0.0001, math.nan, math.inf)),
        (Timeout, math.nan),
        (Gpus, 0.5),
        (Quantities, {"ports": 2}),
    ],
    ids=lambda value: value[-12:] if isinstance(value, str) else None,
)
def test_what_is_wrong_or_ambiguous_is_refused(kind, wrong):
    with pytest.raises(ValidationError):
        TypeAdapter(kind).validate_python(wrong)


@given(st.integers(0, 10**15))
def test_thousandths_survive_the_wire(amount):
    assert to_milli(amount / 1000) == amount


def test_halves_round_up_as_in_mesos():
    assert [to_milli(value) for value in (0.0005, 0.0025, 0.1 + 0.2)] == [1, 3, 300]
