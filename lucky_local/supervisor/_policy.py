"""BasePolicy, which records each decision or failure as an audit."""

from abc import ABC, abstractmethod
from collections.abc import Awaitable, Coroutine
from typing import Any, Generic, overload

from lucky_local import AsyncStore, Store
from lucky_local._audits.events import write_failure, write_policy_decision
from lucky_local._audits.values import Decision, SupervisorEvent
from lucky_local._core.operation import job_for
from lucky_local._internal import blocking_database
from lucky_local.supervisor._either_store import S, check_store, result_of, run, write
from lucky_schema.errors import InvalidInput
from lucky_schema.kinds import refuse


class BasePolicy(ABC, Generic[S]):
    """Write `evaluate(event)`. Calling the policy runs it, and records the decision in `store`."""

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
        return run(self.store, evaluate_and_record(self.store, self, event))


def check_event(event: object) -> None:
    if not isinstance(event, SupervisorEvent):
        refuse("event", "a SupervisorEvent", event)


async def evaluate_and_record(
    store: Store | AsyncStore,
    policy: BasePolicy[Any],
    event: SupervisorEvent,
    *,
    decide_once: bool = False,
    fail_once: bool = False,
) -> Decision | None:
    """Evaluate with no lock held, and then record the decision or the failure."""
    name = type(policy).__name__
    try:
        decision = await result_of(store, policy.evaluate(event))
        if not isinstance(decision, Decision):
            refuse(f"The result of {name}.evaluate()", "a Decision", decision)
        # This checks the decision, and one that cannot be stored is the policy's failure too.
        job = job_for(write_policy_decision(event, name, decision, once=decide_once))
    except Exception as error:
        try:
            failure = write_failure(blocking_database(store), event, name, error, once=fail_once)
            await write(store, job_for(failure))
        except Exception as second:
            error.add_note(f"SUPERVISOR_ERROR could not be recorded: {second}")
        raise
    return await write(store, job)
