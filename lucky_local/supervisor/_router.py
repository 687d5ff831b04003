"""Supervisor, which routes events to policies so that each is decided once."""

import inspect
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from typing import Any, Generic, overload

from lucky_local import AsyncStore, Store
from lucky_local._audits import events
from lucky_local._audits.values import Decision, SupervisorEvent
from lucky_local.supervisor._either_store import (
    NEEDS_ASYNC_STORE,
    S,
    check_store,
    read,
    result_of,
    run,
    write,
)
from lucky_local.supervisor._policy import BasePolicy, check_event, evaluate_and_record
from lucky_schema.errors import InvalidInput
from lucky_schema.kinds import ID, Integer, refuse

Decided = list[tuple[SupervisorEvent, Decision]]
OnError = Callable[[SupervisorEvent, Exception], object]
_Key = tuple[str, str, str]

_DEQUEUE_BATCH_SIZE = 500


class Supervisor(Generic[S]):
    """Gives each event to the policy for its type, else to `default`.

    Threads or tasks may share it. On an async store, await `publish` and `poll`.
    """

    def __init__(
        self,
        store: S,
        policies: Mapping[str, BasePolicy[Any]] | None = None,
        *,
        default: BasePolicy[Any] | None = None,
    ) -> None:
        check_store(store)
        if not isinstance(policies, Mapping | None):
            refuse("policies", "a mapping from event types to policies", policies)
        self._store = store
        self._policies = {
            str(ID.encode(event_type, "An event type in policies")[0]): self._checked(policy)
            for event_type, policy in (policies or {}).items()
        }
        self._default = None if default is None else self._checked(default)
        self._evaluating: dict[_Key, object] = {}

    def _checked(self, policy: BasePolicy[Any]) -> BasePolicy[Any]:
        if not isinstance(policy, BasePolicy):
            refuse("A policy", "an instance of a subclass of BasePolicy", policy)
        if isinstance(self._store, Store) and inspect.iscoroutinefunction(policy.evaluate):
            raise InvalidInput(f"{type(policy).__name__}.evaluate() {NEEDS_ASYNC_STORE}")
        return policy

    def _policy_for(self, event_type: str) -> BasePolicy[Any] | None:
        return self._policies.get(event_type, self._default)

    @overload
    def publish(self: "Supervisor[Store]", event: SupervisorEvent) -> Decision | None: ...
    @overload
    def publish(
        self: "Supervisor[AsyncStore]", event: SupervisorEvent
    ) -> Coroutine[Any, Any, Decision | None]: ...
    def publish(self, event: SupervisorEvent) -> Any:
        """Decide an event now. None if it has no policy, or is decided or being decided."""
        check_event(event)
        return run(self._store, self._decide(event))

    @overload
    def poll(
        self: "Supervisor[Store]", *, limit: int | None = None, on_error: OnError | None = None
    ) -> Decided: ...
    @overload
    def poll(
        self: "Supervisor[AsyncStore]", *, limit: int | None = None, on_error: OnError | None = None
    ) -> Coroutine[Any, Any, Decided]: ...
    def poll(self, *, limit: int | None = None, on_error: OnError | None = None) -> Any:
        """Decide up to `limit` waiting events of invocations, and give each with its decision.

        An event whose policy raises waits for the next poll, and blocks no other. The first
        such exception is raised at the end, unless `on_error(event, exception)` takes them.
        """
        if limit is not None:
            Integer(least=0).encode(limit, "limit")
        return run(self._store, self._poll(limit, on_error))

    async def _decide(self, event: SupervisorEvent, *, fail_once: bool = False) -> Decision | None:
        policy, key, claim = self._policy_for(event.event_type), _key(event), object()
        # The claim only avoids evaluating twice. The write is what prevents a second decision.
        if policy is None or self._evaluating.setdefault(key, claim) is not claim:
            return None
        try:
            if await read(self._store, lambda db: events.is_decided(db, *key)):
                return None
            return await evaluate_and_record(
                self._store, policy, event, decide_once=True, fail_once=fail_once
            )
        finally:
            del self._evaluating[key]

    async def _poll(self, limit: int | None, on_error: OnError | None) -> Decided:
        store = self._store
        types = [name for name in events.POLLED_TYPES if self._policy_for(name) is not None]
        if not await read(store, partial(events.is_watched, event_types=types)):
            await write(store, partial(events.watch, event_types=types))
        # Without an end fixed now, a policy that starts invocations would keep a poll going.
        last = await read(store, events.last_position)
        next_waiting = partial(events.next_waiting, event_types=types, last=last)

        decided: Decided = []
        seen: list[_Key] = []
        position, first_error = 0, None
        while len(decided) != limit and (
            waiting := await read(store, partial(next_waiting, after=position))
        ):
            position, event = waiting
            try:
                if decision := await self._decide(event, fail_once=True):
                    decided.append((event, decision))
                seen.append(_key(event))
            except Exception as error:
                if on_error:
                    await result_of(store, on_error(event, error))
                elif first_error is None:
                    first_error = error
            if len(seen) == _DEQUEUE_BATCH_SIZE:
                await write(store, partial(events.dequeue_decided, events=seen))
                seen = []
        if seen:
            await write(store, partial(events.dequeue_decided, events=seen))
        if first_error is not None:
            raise first_error
        return decided


def _key(event: SupervisorEvent) -> _Key:
    return event.task_id, event.event_type, event.event_id
