"""Converts between LangGraph's objects and the serialized values in the file."""

from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    WRITES_IDX_MAP,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
    get_checkpoint_metadata,
)
from langgraph.checkpoint.serde.base import SerializerProtocol
from langgraph.checkpoint.serde.encrypted import EncryptedSerializer

from lucky_local._checkpoints.loading import Address, History, Loaded
from lucky_local._checkpoints.saving import NewCheckpoint, NewWrite
from lucky_local._checkpoints.threads import thread_name
from lucky_local.langgraph import _foreign
from lucky_schema.checkpoints.blobs import MAX_VALUE_BYTES
from lucky_schema.checkpoints.content import Typed, Value
from lucky_schema.errors import InvalidInput, warn
from lucky_schema.kinds import ID, refuse
from lucky_schema.users import current_user

_MAX_CHECKPOINT_ID_BYTES = 200
"""Its row's ID is longer, and has to stay within 255 bytes."""


def exact_text(value: object, field: str) -> str:
    """Text that is part of a key, and so has to reach the server unchanged."""
    if not isinstance(value, str) or "\0" in value or not _is_unicode(value):
        refuse(field, "text without NUL or lone surrogates", value)
    return value


def _is_unicode(text: str) -> bool:
    return text.encode(errors="replace").decode() == text


def checkpoint_name(checkpoint_id: object) -> str:
    name = str(ID.encode(checkpoint_id, "checkpoint_id")[0])
    if len(name.encode()) > _MAX_CHECKPOINT_ID_BYTES:
        refuse("checkpoint_id", f"at most {_MAX_CHECKPOINT_ID_BYTES} bytes long", name)
    return name


def selection(config: RunnableConfig | None) -> tuple[str | None, str | None, str | None]:
    """The thread, namespace and checkpoint that a config names, each if it does."""
    given = (config or {}).get("configurable") or {}
    thread_id, namespace = given.get("thread_id"), given.get("checkpoint_ns")
    return (
        None if thread_id is None else thread_name(thread_id),
        None if namespace is None else exact_text(namespace, "checkpoint_ns"),
        checkpoint_name(given["checkpoint_id"]) if given.get("checkpoint_id") else None,
    )


def address_of(config: RunnableConfig) -> Address:
    thread_id, namespace, checkpoint_id = selection(config)
    if thread_id is None:
        advice = 'Pass a config such as {"configurable": {"thread_id": "chat-1"}}.'
        raise InvalidInput(f"A checkpoint needs a thread_id. {advice}", "thread_id")
    return Address(thread_id, namespace or "", checkpoint_id)


def config_of(address: Address) -> RunnableConfig:
    names = ("thread_id", "checkpoint_ns", "checkpoint_id")
    return {"configurable": dict(zip(names, address, strict=True))}


def label(value: object) -> str | None:
    """Metadata as a column that lists and queries can use."""
    if value is None:
        return None
    return str(value)[:500].encode(errors="replace").decode().replace("\0", "")


def _dump(serde: SerializerProtocol, value: Any, channel: str) -> Typed:
    kind, data = serde.dumps_typed(value)
    if len(data) > MAX_VALUE_BYTES:
        raise InvalidInput(
            f"{channel!r} takes {len(data):,} bytes, past the limit of 512 MiB for one value. "
            "Store it in a file, and keep the path in the state.",
            channel,
        )
    return kind, bytes(data)


def _storable(serde: SerializerProtocol, value: Any, path: str) -> Any:
    """Replace what cannot be serialized with its repr(), so that metadata never fails a run."""
    try:
        serde.dumps_typed(value)
    except TypeError:
        if isinstance(value, dict):
            return {key: _storable(serde, item, f"{path}.{key}") for key, item in value.items()}
        if isinstance(value, list | tuple):
            return [_storable(serde, item, path) for item in value]
        warn(f"{path} holds a {type(value).__name__}, which cannot be saved. Its repr() was.")
        return repr(value)
    return value


def _dump_metadata(serde: SerializerProtocol, metadata: Mapping[str, Any]) -> Typed:
    try:
        return _dump(serde, metadata, "metadata")
    except TypeError:
        return _dump(serde, _storable(serde, metadata, "metadata"), "metadata")


def new_checkpoint(
    serde: SerializerProtocol,
    config: RunnableConfig,
    checkpoint: Checkpoint,
    metadata: CheckpointMetadata,
    new_versions: ChannelVersions,
) -> NewCheckpoint:
    """Every channel is serialized, since a node may change a value in place, unreported."""
    metadata = get_checkpoint_metadata(config, metadata)
    values, step = checkpoint["channel_values"], metadata.get("step")
    snapshots = [name for name, value in values.items() if type(value).__name__ == "_DeltaSnapshot"]
    is_encrypted = isinstance(serde, EncryptedSerializer)  # and so never the same bytes twice
    return NewCheckpoint(
        parent=address_of(config),
        checkpoint_id=checkpoint_name(checkpoint["id"]),
        columns={
            "user_id": current_user(),
            "run_id": label(metadata.get("run_id")),
            "source": label(metadata.get("source")),
            "step": step if type(step) is int and abs(step) < 2**31 else None,
        },
        fields=_dump(serde, {**checkpoint, "channel_values": None}, "checkpoint"),
        metadata=_dump_metadata(serde, metadata),
        channels={name: _dump(serde, value, name) for name, value in values.items()},
        delta_channels=sorted({*(metadata.get("counters_since_delta_snapshot") or ()), *snapshots}),
        unchanged=values.keys() - new_versions.keys() if is_encrypted else (),
    )


def new_writes(serde: SerializerProtocol, writes: Sequence[tuple[str, Any]]) -> list[NewWrite]:
    return [
        NewWrite(WRITES_IDX_MAP.get(channel, idx), channel, _dump(serde, value, channel))
        for idx, (channel, value) in enumerate(writes)
    ]


def load(serde: SerializerProtocol, value: Value, thread_id: str) -> Any:
    if value.saved_here:
        return serde.loads_typed(value.typed)
    return _foreign.load(serde, value.typed, thread_id)


def checkpoint_tuple(serde: SerializerProtocol, found: Loaded) -> CheckpointTuple:
    address, thread_id = found.address, found.address.thread_id
    values = {name: load(serde, value, thread_id) for name, value in found.channels.items()}
    parent = address._replace(checkpoint_id=found.parent_id)
    return CheckpointTuple(
        config=config_of(address),
        checkpoint=load(serde, found.fields, thread_id) | {"channel_values": values},
        metadata=load(serde, found.metadata, thread_id),
        parent_config=config_of(parent) if found.parent_id else None,
        pending_writes=[(t, c, load(serde, value, thread_id)) for t, c, value in found.writes],
    )


def delta_histories(
    serde: SerializerProtocol, found: History, channels: Sequence[str], thread_id: str
) -> dict[str, DeltaChannelHistory]:
    histories: dict[str, DeltaChannelHistory] = {channel: {"writes": []} for channel in channels}
    for task_id, channel, value in found.writes:
        histories[channel]["writes"].append((task_id, channel, load(serde, value, thread_id)))
    for channel, value in found.seeds.items():
        histories[channel]["seed"] = load(serde, value, thread_id)
    return histories
