"""RecordIO: a decimal byte count, a newline, and that many bytes."""

MAX_RECORD_BYTES = 256 * 2**20
MAX_HEADER_BYTES = 21


class ProtocolError(Exception):
    """The master sent something that the protocol does not allow."""


class RecordReader:
    """Takes the stream in chunks of any size, and gives whole records."""

    def __init__(self, max_record_bytes: int = MAX_RECORD_BYTES) -> None:
        self._limit = max_record_bytes
        self._chunks: list[bytes] = []
        self._missing = 0  # bytes to wait for before it is worth joining the chunks

    def feed(self, chunk: bytes) -> list[bytes]:
        self._chunks.append(chunk)
        self._missing -= len(chunk)
        if self._missing > 0:
            return []
        data = b"".join(self._chunks)
        records = []
        start = self._missing = 0
        while (newline := data.find(b"\n", start, start + MAX_HEADER_BYTES)) >= 0:
            header = data[start:newline]
            if not header.isdigit():
                raise ProtocolError(f"a record's length is {header!r}")
            if (length := int(header)) > self._limit:
                raise ProtocolError(f"a record has {length} bytes, and the limit is {self._limit}")
            end = newline + 1 + length
            if end > len(data):
                self._missing = end - len(data)
                break
            records.append(data[newline + 1 : end])
            start = end
        else:
            if len(data) - start >= MAX_HEADER_BYTES:
                raise ProtocolError(f"a record's length is {data[start : start + MAX_HEADER_BYTES]!r}")
        self._chunks = [data[start:]] if start < len(data) else []
        return records
