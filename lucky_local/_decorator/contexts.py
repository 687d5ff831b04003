"""The context managers of recorded blocks, which log what goes wrong and never raise it."""

import logging
from collections.abc import Callable
from typing import Any

from lucky_local._recording.block_lifecycle import AsyncRecording, Recording

log = logging.getLogger("lucky_local.record")

NewBlock = Callable[[], Any]


class _Logging:
    """If the block cannot be made or started, the body gets `stand_in()` in its place."""

    _losses: list[str]

    def __init__(self, name: str, new_block: NewBlock, stand_in: NewBlock) -> None:
        self._name, self._new_block, self._stand_in = name, new_block, stand_in

    def _log_failed_start(self, error: Exception) -> None:
        log.error("Could not record a call of %s: %s", self._name, error)

    def _warn_of_losses(self) -> None:
        while self._losses:
            log.warning("In a call of %s: %s", self._name, self._losses.pop(0))

    def _finish(self, exception: BaseException | None, trouble: Exception | None) -> None:
        self._warn_of_losses()
        if trouble:
            log.error("Could not record the end of a call of %s: %s", self._name, trouble)


class Logged(_Logging, Recording[Any]):
    def __enter__(self) -> Any:
        try:
            Recording.__init__(self, self._new_block())
            return super().__enter__()
        except Exception as error:
            self._log_failed_start(error)
        Recording.__init__(self, self._stand_in())
        return super().__enter__()


class AsyncLogged(_Logging, AsyncRecording[Any]):
    async def __aenter__(self) -> Any:
        try:
            AsyncRecording.__init__(self, self._new_block())
            return await super().__aenter__()
        except Exception as error:
            self._log_failed_start(error)
        AsyncRecording.__init__(self, self._stand_in())
        return await super().__aenter__()
