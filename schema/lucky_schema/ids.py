"""IDs that laptops mint without asking each other."""

import hashlib

from uuid_utils import UUID, uuid7

from lucky_schema import jsonvalue
from lucky_schema.kinds import ID


def new_id(prefix: str = "") -> str:
    """A new time-ordered ID: `new_id("wfi")` is `wfi_` and a UUID, `new_id()` a plain UUID."""
    if prefix == "":
        return str(uuid7())
    start = ID.encode(prefix, "prefix")[1].removesuffix("_")
    return str(ID.encode(f"{start}_{uuid7()}", "prefix")[1])


def derived_id(*content: object) -> str:
    """A UUID that anyone arrives at from equal JSON content.

    Stored files and servers hold these IDs, so the derivation must never change.
    """
    return id_of_canonical_json(jsonvalue.canonical(jsonvalue.dumps(content)))


def id_of_canonical_json(text: str) -> str:
    """`derived_id(*content)`, for a caller that can write the content's canonical JSON quickly."""
    digest = bytearray(hashlib.sha256(text.encode()).digest()[:16])
    digest[6] = digest[6] & 0x0F | 0x80  # version 8, which RFC 9562 leaves to applications
    digest[8] = digest[8] & 0x3F | 0x80
    return str(UUID(bytes=bytes(digest)))
