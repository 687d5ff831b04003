"""LuckySaver, the LangGraph checkpointer. Each blocking and async pair shares one job."""

import builtins
from collections.abc import AsyncIterator, Iterator, Mapping, Sequence
from functools import partial
from sqlite3 import Connection
from typing import Any

from langchain_core.runnables import RunnableConfig
from langgraph.checkpoint.base import (
    BaseCheckpointSaver,
    ChannelVersions,
    Checkpoint,
    CheckpointMetadata,
    CheckpointTuple,
    DeltaChannelHistory,
)
from langgraph.checkpoint.serde.base import SerializerProtocol

from lucky_local import AsyncStore, Store
from lucky_local._checkpoints import loading, pruning, saving, threads
from lucky_local._checkpoints.loading import Address, Loaded
from lucky_local._core.operation import job_for
from lucky_local._internal import async_database, blocking_database
from lucky_local.langgraph import _translate
from lucky_schema.checkpoints.blobs import Cache
from lucky_schema.engine.jobs import Job
from lucky_schema.errors import InvalidInput
from lucky_schema.kinds import Choice, refuse

_STRATEGIES = {"keep_latest": pruning.keep_latest, "delete": pruning.keep_none}


class LuckySaver(BaseCheckpointSaver[str]):
    """Keeps a graph's checkpoints in `store`. Either kind serves both `invoke` and `ainvoke`."""

    def __init__(
        self, store: Store | AsyncStore, *, serde: SerializerProtocol | None = None
    ) -> None:
        if not isinstance(store, Store | AsyncStore):
            refuse("store", "what lucky_local.open() or `await open_async()` returns", store)
        super().__init__(serde=serde)
        self._blocking, self._async = blocking_database(store), async_database(store)
        self._cache = Cache()

    def get_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._tuple(self._blocking.read(self._get(_translate.address_of(config))))

    async def aget_tuple(self, config: RunnableConfig) -> CheckpointTuple | None:
        return self._tuple(await self._async.read(self._get(_translate.address_of(config))))

    def _get(self, address: Address) -> Job[Loaded | None]:
        return partial(loading.load, cache=self._cache, address=address)

    def _tuple(self, found: Loaded | None) -> CheckpointTuple | None:
        return _translate.checkpoint_tuple(self.serde, found) if found else None

    def list(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> Iterator[CheckpointTuple]:
        for address in self._blocking.read(self._matching(config, filter, before, limit)):
            if found := self._tuple(self._blocking.read(self._get(address))):
                yield found

    async def alist(
        self,
        config: RunnableConfig | None,
        *,
        filter: dict[str, Any] | None = None,
        before: RunnableConfig | None = None,
        limit: int | None = None,
    ) -> AsyncIterator[CheckpointTuple]:
        for address in await self._async.read(self._matching(config, filter, before, limit)):
            if found := self._tuple(await self._async.read(self._get(address))):
                yield found

    def _matching(
        self,
        config: RunnableConfig | None,
        wanted: dict[str, Any] | None,
        before: RunnableConfig | None,
        limit: int | None,
    ) -> Job[Sequence[Address]]:
        """Each is loaded in a read of its own, so that none stays open while the caller works."""
        scope = (*_translate.selection(config), _translate.selection(before)[2])
        most = None if limit is None else min(max(limit, 0), 2**31)

        def job(db: Connection) -> Sequence[Address]:
            if not wanted:
                return loading.addresses(db, *scope, most)
            found: builtins.list[Address] = []
            for address, value in loading.metadata_at(
                db, self._cache, loading.addresses(db, *scope)
            ):
                if len(found) == most:
                    break
                metadata = _translate.load(self.serde, value, address.thread_id)
                if all(metadata.get(key) == expected for key, expected in wanted.items()):
                    found.append(address)
            return found

        return job

    def put(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        new = _translate.new_checkpoint(self.serde, config, checkpoint, metadata, new_versions)
        saved = self._blocking.write(self._put(new))
        return _translate.config_of(saved)

    async def aput(
        self,
        config: RunnableConfig,
        checkpoint: Checkpoint,
        metadata: CheckpointMetadata,
        new_versions: ChannelVersions,
    ) -> RunnableConfig:
        new = _translate.new_checkpoint(self.serde, config, checkpoint, metadata, new_versions)
        saved = await self._async.write(self._put(new))
        return _translate.config_of(saved)

    def _put(self, new: saving.NewCheckpoint) -> Job[Address]:
        save = partial(saving.save_checkpoint, cache=self._cache, new=new)
        return threads.recording_workflows(save, new.parent.thread_id)

    def put_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        self._blocking.write(self._put_writes(config, writes, task_id, task_path))

    async def aput_writes(
        self,
        config: RunnableConfig,
        writes: Sequence[tuple[str, Any]],
        task_id: str,
        task_path: str = "",
    ) -> None:
        await self._async.write(self._put_writes(config, writes, task_id, task_path))

    def _put_writes(
        self, config: RunnableConfig, writes: Sequence[tuple[str, Any]], task_id: str, path: str
    ) -> Job[None]:
        if (address := _translate.address_of(config)).checkpoint_id is None:
            message = "Writes belong to a checkpoint. Pass the config that put() returned."
            raise InvalidInput(message, "checkpoint_id")
        save = partial(
            saving.save_writes,
            cache=self._cache,
            address=address,
            task_id=_translate.exact_text(task_id, "task_id"),
            task_path=_translate.exact_text(path, "task_path"),
            writes=_translate.new_writes(self.serde, writes),
        )
        return threads.recording_workflows(save, address.thread_id)

    def get_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        address = _translate.address_of(config)
        found = self._blocking.read(lambda db: loading.history(db, self._cache, address, channels))
        return _translate.delta_histories(self.serde, found, channels, address.thread_id)

    async def aget_delta_channel_history(
        self, *, config: RunnableConfig, channels: Sequence[str]
    ) -> Mapping[str, DeltaChannelHistory]:
        address = _translate.address_of(config)
        found = await self._async.read(
            lambda db: loading.history(db, self._cache, address, channels)
        )
        return _translate.delta_histories(self.serde, found, channels, address.thread_id)

    def delete_thread(self, thread_id: str) -> None:
        """Delete it here, and on the server at the next sync with a secret key."""
        self._blocking.write(job_for(threads.delete_thread(thread_id)))

    async def adelete_thread(self, thread_id: str) -> None:
        await self._async.write(job_for(threads.delete_thread(thread_id)))

    def copy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        self._blocking.write(job_for(threads.copy_thread(source_thread_id, target_thread_id)))

    async def acopy_thread(self, source_thread_id: str, target_thread_id: str) -> None:
        await self._async.write(job_for(threads.copy_thread(source_thread_id, target_thread_id)))

    def prune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        """Remove checkpoints from this file only. The server keeps what it was sent."""
        self._blocking.write(_prune(thread_ids, strategy))

    async def aprune(self, thread_ids: Sequence[str], *, strategy: str = "keep_latest") -> None:
        await self._async.write(_prune(thread_ids, strategy))

    def delete_for_runs(self, run_ids: Sequence[str]) -> None:
        """Remove checkpoints from this file only. The server keeps what it was sent."""
        self._blocking.write(_drop_runs(run_ids))

    async def adelete_for_runs(self, run_ids: Sequence[str]) -> None:
        await self._async.write(_drop_runs(run_ids))

    def get_next_version(self, current: str | int | float | None, channel: None) -> str:
        """The other savers' format without its random part, as no value is looked up by version."""
        return f"{int(str(current or 0).partition('.')[0]) + 1:032}"


def _id_list(ids: Sequence[str], field: str) -> Sequence[str]:
    if isinstance(ids, str):  # or each character would be taken for an ID
        refuse(field, "a list of IDs", ids)
    return ids


def _prune(thread_ids: Sequence[str], strategy: str) -> Job[None]:
    Choice(*_STRATEGIES).encode(strategy, "strategy")
    names = [threads.thread_name(name) for name in _id_list(thread_ids, "thread_ids")]
    return partial(_STRATEGIES[strategy], thread_ids=names)


def _drop_runs(run_ids: Sequence[str]) -> Job[None]:
    names = map(_translate.label, _id_list(run_ids, "run_ids"))
    return partial(pruning.drop_runs, run_ids={name for name in names if name is not None})
