"""Calls the server's SQL functions, with retries, as a member or with the secret key."""

import json
from collections.abc import Sequence
from typing import Any, TypeVar

from pydantic import BaseModel, ValidationError
from tenacity import AsyncRetrying, RetryCallState, retry_if_exception, stop_after_attempt

from lucky_schema.catalog import Table
from lucky_schema.errors import Offline, SyncError
from lucky_schema.migrate import SUPABASE_MIGRATIONS
from lucky_sync.encoding import wire
from lucky_sync.privacy.fingerprints import NO_SECRETS
from lucky_sync.remote.auth import Account
from lucky_sync.remote.transport import RequestTooLarge, TokenRejected, Transport

SCHEMA = len(SUPABASE_MIGRATIONS)
ATTEMPTS = 3
RETRY_WAIT_SECONDS = 0.2
MAX_RETRY_WAIT_SECONDS = 5.0
"""A server that asks for a longer wait is left to the daemon, or to the next sync."""

M = TypeVar("M", bound=BaseModel)


class _Rows(BaseModel):
    rows: list[Any]


class _Mismatches(BaseModel):
    unlike: list[str]


def _is_retryable(error: BaseException) -> bool:
    return isinstance(error, Offline) and (error.retry_after or 0) <= MAX_RETRY_WAIT_SECONDS


def _retry_wait(attempt: RetryCallState) -> float:
    error = attempt.outcome.exception() if attempt.outcome else None
    return getattr(error, "retry_after", None) or RETRY_WAIT_SECONDS * (attempt.attempt_number - 1)


class Server:
    """With an `account` it calls as that user, and otherwise as the key."""

    def __init__(self, transport: Transport, key: str, account: Account | None = None) -> None:
        self.url = transport.url
        self.account = account
        self.instance: str | None = None
        """Named in every request, so that none lands on a server that was reset meanwhile."""
        self.epoch: int | None = None
        """Likewise, for a server that was restarted or restored."""
        self.scrubber = NO_SECRETS
        """Applied to every row that arrives, so that none brings a scrubbed secret back."""
        self._rest = transport.supabase(key).postgrest

    async def call(self, function: str, reply: type[M], spliced: str = "", **request: Any) -> M:
        """Call a SQL function; all are idempotent. `spliced` is more fields, as JSON text."""
        expected = {"schema": SCHEMA, "instance": self.instance, "epoch": self.epoch}
        head = json.dumps(expected | request)
        text = f"{head[:-1]}, {spliced}}}" if spliced else head
        retrying = AsyncRetrying(
            retry=retry_if_exception(_is_retryable),
            stop=stop_after_attempt(ATTEMPTS),
            wait=_retry_wait,
            reraise=True,
        )
        answer: Any = await retrying(self._call_signed_in, function, text)
        try:
            return reply.model_validate(json.loads(answer))
        except (ValidationError, ValueError, TypeError):
            raise Offline(f"{self.url} answered, but not as lucky-local's schema does.") from None

    async def _call_signed_in(self, function: str, text: str) -> Any:
        if self.account is None:
            return await self._post(function, text, None)
        login = await self.account.login()
        try:
            return await self._post(function, text, login.access_token)
        except TokenRejected:
            login = await self.account.login(rejected=login)
            return await self._post(function, text, login.access_token)

    async def _post(self, function: str, text: str, token: str | None) -> Any:
        if token:
            self._rest.auth(token)
        return (await self._rest.rpc(function, {"request": text}).execute()).data

    def decode(self, table: Table[Any], item: list[Any]) -> wire.ServerRow:
        row = wire.decode(table, item)
        if not row.decode_error:
            row.record = self.scrubber.record(table, row.record)
        return row

    async def fetch(self, table: Table[Any], ids: Sequence[str]) -> dict[str, wire.ServerRow]:
        """The server's copies of these rows, where it has them."""
        found, done, size = {}, 0, 1000
        while done < len(ids):
            asked = ids[done : done + size]
            try:
                page = await self.call(
                    "lucky_fetch", _Rows, table=table.name, columns=list(table.columns), ids=asked
                )
            except RequestTooLarge:
                if len(asked) == 1:
                    raise
                size = len(asked) // 2
                continue
            if not page.rows:
                raise SyncError("The server answered for none of the rows that it was asked for.")
            for row_id, item in zip(asked, page.rows, strict=False):
                if item is not None:
                    found[row_id] = self.decode(table, item)
            done += len(page.rows)
        return found

    async def mismatches(
        self, table: Table[Any], names: list[str], digests: dict[str, str]
    ) -> list[str]:
        """The IDs whose rows the server lacks, or holds with another digest."""
        try:
            reply = await self.call(
                "lucky_compare", _Mismatches, table=table.name, columns=names, digests=digests
            )
        except RequestTooLarge:
            if len(digests) < 2:
                raise
            items, middle = list(digests.items()), len(digests) // 2
            first = await self.mismatches(table, names, dict(items[:middle]))
            return first + await self.mismatches(table, names, dict(items[middle:]))
        return reply.unlike
