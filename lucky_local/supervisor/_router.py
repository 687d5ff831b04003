"""Routing events to policies, so that each is decided once."""

import inspect
from collections.abc import Callable, Coroutine, Mapping
from functools import partial
from typing import Any, Generic, overload

from lucky_local._audits import events
from lucky_local._audits.values import Decision, SupervisorEvent
from lucky_local._store.asynchronous import AsyncStore
from lucky_local._store.blocking import Store
from lucky_local.supervisor._policy import BasePolicy, answer, check_event
from lucky_local.supervisor._steps import NEEDS_ASYNC_STORE, S, Steps, check_store, run
from lucky_schema.errors import InvalidInput
from lucky_schema.kinds import ID, Integer, refuse

Decided = list[tuple[SupervisorEvent, Decision]]
OnError = Callable[[SupervisorEvent, Exception], object]
_Key = tuple[str, str, str]

_FORGET_AT_ONCE = 500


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
        self._store, self._database = store, store._database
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

        An event whose policy raises waits for the next poll, and holds up no other. The first
        such exception is raised at the end, unless `on_error(event, exception)` takes them.
        """
        if limit is not None:
            Integer(least=0).encode(limit, "limit")
        return run(self._store, self._poll(limit, on_error))

    def _decide(self, event: SupervisorEvent, *, fail_once: bool = False) -> Steps[Decision | None]:
        policy, key, claim = self._policy_for(event.event_type), _key(event), object()
        # The claim only spares the policy a second run. The write is what guards.
        if policy is None or self._evaluating.setdefault(key, claim) is not claim:
            return None
        try:
            if (yield self._database.read(lambda db: events.is_decided(db, *key))):
                return None
            steps = answer(self._database, policy, event, decide_once=True, fail_once=fail_once)
            return (yield from steps)
        finally:
            del self._evaluating[key]

    def _poll(self, limit: int | None, on_error: OnError | None) -> Steps[Decided]:
        database = self._database
        types = [name for name in events.POLLED_TYPES if self._policy_for(name) is not None]
        if not (yield database.read(partial(events.is_watched, event_types=types))):
            yield database.write(partial(events.watch, event_types=types))
        # Without an end fixed now, a policy that starts invocations would keep a poll going.
        last = yield database.read(events.last_position)
        next_waiting = partial(events.next_waiting, event_types=types, last=last)

        decided: Decided = []
        seen: list[_Key] = []
        position, first_error = 0, None
        while len(decided) != limit and (
            waiting := (yield database.read(partial(next_waiting, after=position)))
        ):
            position, event = waiting
            try:
                if decision := (yield from self._decide(event, fail_once=True)):
                    decided.append((event, decision))
                seen.append(_key(event))
            except Exception as error:
                if on_error:
                    yield on_error(event, error)
                elif first_error is None:
                    first_error = error
            if len(seen) == _FORGET_AT_ONCE:
                yield database.write(partial(events.forget_decided, events=seen))
                seen = []
        if seen:
            yield database.write(partial(events.forget_decided, events=seen))
        if first_error is not None:
            raise first_error
        return decided


def _key(event: SupervisorEvent) -> _Key:
    return event.task_id, event.event_type, event.event_id
