"""Decoding of the lists that offers and the agent list share.

Hosts of one make send the same bytes, so each distinct list is decoded and summed once.
"""

from functools import lru_cache

import msgspec

from offerd.model.messages import Attribute, Resource
from offerd.model.resources import Bundle

NONE = msgspec.Raw(b"[]")
_resources = msgspec.json.Decoder(tuple[Resource, ...])


@lru_cache(maxsize=2048)
def decode_bundle(raw: bytes) -> Bundle:
    return Bundle.of(_resources.decode(raw))


decode_attributes = lru_cache(maxsize=2048)(msgspec.json.Decoder(tuple[Attribute, ...]).decode)
