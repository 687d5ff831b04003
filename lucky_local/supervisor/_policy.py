"""A policy, and the audit of each answer that it gives."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Coroutine
from typing import Any, Generic, overload

from lucky_local._audits.events import write_answer, write_failure
from lucky_local._audits.values import Decision, SupervisorEvent
from lucky_local._core.operation import job_for
from lucky_local._store.asynchronous import AsyncStore
from lucky_local._store.blocking import Store
from lucky_local.supervisor._steps import S, Steps, check_store, run
from lucky_schema.engine.async_database import AsyncDatabase
from lucky_schema.engine.database import Database
from lucky_schema.errors import InvalidInput
from lucky_schema.kinds import refuse


class BasePolicy(ABC, Generic[S]):
    """Write `evaluate(event)`. Calling the policy evaluates, and records the answer in `store`."""

    def __init__(self, store: S) -> None:
        check_store(store)
        self.store: S = store

    @abstractmethod
    def evaluate(self, event: SupervisorEvent) -> Decision | Awaitable[Decision]:
        """Decide on an event. On an async store this may be `async def`."""

    @overload
    def __call__(self: "BasePolicy[Store]", event: SupervisorEvent) -> Decision: ...
    @overload
    def __call__(
        self: "BasePolicy[AsyncStore]", event: SupervisorEvent
    ) -> Coroutine[Any, Any, Decision]: ...
    def __call__(self, event: SupervisorEvent) -> Any:
        """Evaluate and audit, every time. If that raises, SUPERVISOR_ERROR is recorded first."""
        check_event(event)
        if not hasattr(self, "store"):
            raise InvalidInput(
                f"{type(self).__name__} has no store to record in. Call super().__init__(store) "
                "in its __init__.",
                "store",
            )
        return run(self.store, answer(self.store._database, self, event))


def check_event(event: object) -> None:
    if not isinstance(event, SupervisorEvent):
        refuse("event", "a SupervisorEvent", event)


def answer(
    database: Database | AsyncDatabase,
    policy: BasePolicy[Any],
    event: SupervisorEvent,
    *,
    decide_once: bool = False,
    fail_once: bool = False,
) -> Steps[Decision | None]:
    """Evaluate with no lock held, and then record the decision or the failure."""
    name = type(policy).__name__
    try:
        decision = yield policy.evaluate(event)
        if not isinstance(decision, Decision):
            refuse(f"The result of {name}.evaluate()", "a Decision", decision)
        # This checks the decision, and one that cannot be stored is the policy's failure too.
        write = job_for(write_answer(event, name, decision, once=decide_once))
    except Exception as error:
        try:
            blocking = database.blocking if isinstance(database, AsyncDatabase) else database
            failure = write_failure(blocking, event, name, error, once=fail_once)
            yield database.write(job_for(failure))
        except Exception as second:
            error.add_note(f"SUPERVISOR_ERROR could not be recorded: {second}")
        raise
    recorded: Decision | None = yield database.write(write)
    return recorded
