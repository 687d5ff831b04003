"""A supervisor that reviews each version's most expensive invocation in a generation."""

from lucky_local import Store, WorkflowInvocation
from lucky_local.supervisor import BasePolicy, Decision, Finding, Supervisor, SupervisorEvent

_BUDGET_USD = 0.002


class Budget(BasePolicy[Store]):
    def evaluate(self, event: SupervisorEvent) -> Decision:
        if event.event_type == "TASK_FAILED":
            return Decision(decision_type="require_review", reason="It was paid for, and failed.")
        if event.payload["usd_cost"] <= _BUDGET_USD:
            return Decision(decision_type="allow", reason="It is within the budget.")
        finding = Finding("constraint", "high", f"It cost over ${_BUDGET_USD}.", event.payload)
        return Decision(decision_type="block", reason="It is over the budget.", findings=[finding])


def review(store: Store, invocations: list[WorkflowInvocation]) -> None:
    most_expensive = max(invocations, key=lambda invocation: invocation.usd_cost)
    # Published, since a poll would also judge whatever else the file holds.
    Supervisor(store, default=Budget(store)).publish(
        SupervisorEvent(
            task_id=most_expensive.wf_invocation_id,
            event_type="TASK_FAILED" if most_expensive.status == "failed" else "TASK_COMPLETED",
            ts=most_expensive.end_time or most_expensive.start_time,
            payload={"usd_cost": most_expensive.usd_cost},
        )
    )
