"""Decoding of the lists that offers and the agent list share.

A host sends the same bytes again and again, and so do hosts of one make, so each distinct list is summed once.
"""

from functools import lru_cache

import msgspec

from offerd.model.messages import Attribute
from offerd.model.resources import Bundle

NONE = msgspec.Raw(b"[]")
REMEMBERED = 2**15  # hosts come round in turn, so a cache smaller than the cluster would never hit
_split = msgspec.json.Decoder(list[msgspec.Raw]).decode
_attribute = lru_cache(maxsize=2048)(msgspec.json.Decoder(Attribute).decode)

decode_bundle = lru_cache(maxsize=REMEMBERED)(Bundle.from_json)


@lru_cache(maxsize=2048)
def decode_attributes(raw: bytes) -> tuple[Attribute, ...]:
    """Hosts that differ still share each rack and zone."""
    return tuple(map(_attribute, map(bytes, _split(raw))))
