"""A supervisor that blocks a costly task. Run it twice: the second run decides nothing.

python examples/budget_policy.py
lucky audits list wfi_report
lucky audits lag
"""

import lucky_local
from lucky_local.supervisor import (
    Action,
    BasePolicy,
    Decision,
    Finding,
    Supervisor,
    SupervisorEvent,
)

ESTIMATES = {"wfi_question": 0.02, "wfi_report": 7.50}


class BudgetPolicy(BasePolicy):
    def __init__(self, store: lucky_local.Store, usd_limit: float) -> None:
        super().__init__(store)
        self.usd_limit = usd_limit

    def evaluate(self, event: SupervisorEvent) -> Decision:
        # A polled event's payload is the invocation's row, and any invocation may come by.
        estimate = (event.payload["extras"] or {}).get("estimated_usd", 0)
        if estimate <= self.usd_limit:
            return Decision(decision_type="allow", reason=f"${estimate:.2f} is within the budget")
        evidence = {"estimated_usd": estimate, "usd_limit": self.usd_limit}
        return Decision(
            decision_type="block",
            reason=f"${estimate:.2f} is over the budget of ${self.usd_limit:.2f}",
            findings=[Finding("constraint", "high", "The estimate is over the budget.", evidence)],
            actions=[Action("cancel", event.task_id)],
        )


def main() -> None:
    with lucky_local.open() as store:
        store.ensure_workflow_exists("research", "Answers questions and writes reports")
        version = store.create_workflow_version(
            workflow_id="research",
            dsl={"nodes": [{"nodeId": "researcher"}]},
            commit_message="first",
            operation="init",
        )
        for task_id, usd in ESTIMATES.items():
            store.create_workflow_invocation(
                wf_invocation_id=task_id,
                wf_version_id=version.wf_version_id,
                status="queued",
                extras={"estimated_usd": usd},
            )

        supervisor = Supervisor(store, {"TASK_CREATED": BudgetPolicy(store, usd_limit=1.00)})
        decided = supervisor.poll()
        for event, decision in decided:
            print(f"{event.task_id}: {decision.decision_type}, {decision.reason}")
            if decision.decision_type == "block":
                # A decision is only recorded. Acting on it is the program's part.
                store.update_workflow_invocation(
                    event.task_id, status="failed", feedback=decision.reason
                )

        lag = store.audits.decision_lag()
        print(f"{len(decided)} decided now, {lag.count} in all; the slowest took {lag.max_ms} ms")


if __name__ == "__main__":
    main()
