"""Deserializing values that were pulled or imported, which anyone with the key may have written.

Refusing the type "pickle" is not enough: LangGraph's msgpack names a callable for each object,
and by default imports and calls any, `pickle.loads` included.
"""

import dataclasses
import sys
from collections.abc import Collection
from enum import Enum
from typing import Any, NoReturn

import ormsgpack
from langgraph.checkpoint.serde._msgpack import SAFE_MSGPACK_TYPES
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer
from langgraph.checkpoint.serde.jsonplus import (
    EXT_DELTA_SNAPSHOT,
    EXT_NUMPY_ARRAY,
    JsonPlusSerializer,
)
from pydantic import BaseModel, SecretBytes, SecretStr

from lucky_schema.checkpoints.content import Typed
from lucky_schema.errors import InvalidInput

_PLAIN = ("null", "bytes", "bytearray")


def load(serde: SerializerProtocol, typed: Typed, thread_id: str) -> Any:
    kind, data = typed
    if isinstance(serde, EncryptedSerializer):
        kind, _, cipher = kind.partition("+")
        data = serde.cipher.decrypt(cipher, data) if cipher else data
        return load(serde.serde, (kind, data), thread_id)
    try:
        if not isinstance(serde, JsonPlusSerializer):
            raise _Refused(
                f"would be read by {type(serde).__name__}, which might unpickle it. Use "
                "LangGraph's JsonPlusSerializer, alone or inside its EncryptedSerializer"
            )
        if kind == "msgpack":
            allowed = serde._allowed_msgpack_modules
            _check(data, allowed if isinstance(allowed, set) else ())
        elif kind not in _PLAIN:
            raise _Refused(
                f"is of type {kind!r}, and nothing from elsewhere is unpickled. Resume the thread "
                "where it was saved, and keep to values that need no pickle_fallback"
            )
    except _Refused as refusal:
        message = f"Thread {thread_id!r} has a pulled or imported value that {refusal}."
        raise InvalidInput(message, "serde") from None
    return serde.loads_typed(typed)


class _Refused(Exception):
    """Its text completes "a value that"."""


def _check(data: bytes, allowed: Collection[tuple[str, ...]]) -> None:
    """Check every object's constructor without calling any."""
    unread: list[tuple[int | None, bytes]] = [(None, data)]
    while unread:
        code, packed = unread.pop()
        try:
            parts = ormsgpack.unpackb(
                packed,
                ext_hook=lambda *inner: unread.append(inner),
                option=ormsgpack.OPT_NON_STR_KEYS,
            )
        except ValueError:
            _malformed()
        if code in (None, EXT_DELTA_SNAPSHOT, EXT_NUMPY_ARRAY):
            continue
        match parts:
            case [str(module), str(name), *_]:
                key = (module, name)
                if not (key in SAFE_MSGPACK_TYPES or key in allowed or _is_data_class(*key)):
                    raise _Refused(
                        f"would call {f'{module}.{name}'[:200]!r}. If that is your own model, "
                        "dataclass or enum, import it first. If you trust it otherwise, name it "
                        "in JsonPlusSerializer(allowed_msgpack_modules=...)"
                    )
            case _:
                _malformed()


def _malformed() -> NoReturn:
    raise _Refused("is damaged. Resume from an earlier checkpoint") from None


def _is_data_class(module: str, name: str) -> bool:
    """Whether it is a record class that is already imported. An import would run code."""
    found = getattr(sys.modules.get(module), "__dict__", {}).get(name)
    return isinstance(found, type) and (
        issubclass(found, BaseModel | Enum | SecretStr | SecretBytes)
        or dataclasses.is_dataclass(found)
        or (issubclass(found, tuple) and hasattr(found, "_fields"))
    )
