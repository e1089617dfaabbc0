from itertools import combinations_with_replacement

import pytest

from offerd.mesos.recordio import ProtocolError, RecordReader

RECORDS = [b"{}", b"", b"3\n12\n", "é€ and more".encode()]
STREAM = b"".join(b"%d\n%b" % (len(record), record) for record in RECORDS)


def test_every_pair_of_split_points():
    for first, second in combinations_with_replacement(range(len(STREAM) + 1), 2):
        reader = RecordReader()
        chunks = STREAM[:first], STREAM[first:second], STREAM[second:]
        assert [record for chunk in chunks for record in reader.feed(chunk)] == RECORDS


def test_a_record_is_given_with_its_last_byte():
    reader = RecordReader()
    assert [reader.feed(bytes([byte])) for byte in b"2\nab"] == [[], [], [], [b"ab"]]


@pytest.mark.parametrize("data", [b"\n", b"-1\n", b"+1\nx", b"1 \nx", b"0x1\n", b"1" * 21, b"<html>" * 9])
def test_a_bad_length_is_refused(data):
    with pytest.raises(ProtocolError, match="length"):
        RecordReader().feed(data)


def test_a_record_past_the_limit_is_refused_before_it_arrives():
    reader = RecordReader(max_record_bytes=3)
    assert reader.feed(b"3\nabc") == [b"abc"]
    with pytest.raises(ProtocolError, match="limit is 3"):
        reader.feed(b"4\n")
