"""Evaluators, their judgements of invocations, and people's feedback."""

from datetime import datetime
from typing import Any

from lucky_schema.ids import new_id
from lucky_schema.kinds import FLOAT, JSON, TEXT
from lucky_schema.tables.base import (
    Declaration,
    Row,
    column,
    defaults_to_now,
    defaults_to_user,
    key,
    optional,
    reference,
)


class Evaluator(Row, table=True):
    """A way of scoring outputs."""

    __tablename__ = "Evaluator"
    __declaration__ = Declaration(belongs_to={}, definition=True, created_by="evaluators.create()")

    evaluator_id: str = key(new_id)
    name: str = column(TEXT)
    config: Any = optional(JSON)
    rubric: Any = optional(JSON)
    clerk_id: str | None = defaults_to_user()
    created_at: datetime = defaults_to_now()


class WorkflowInvocationEval(Row, table=True):
    """One judgement of an invocation, which may be anyone's."""

    __tablename__ = "WorkflowInvocationEval"
    __declaration__ = Declaration(
        belongs_to={"wf_inv_id": "WorkflowInvocation"},
        append_only=True,
        noun="Eval",
        created_by="evals.create()",
    )

    wf_inv_eval_id: str = key(new_id)
    wf_inv_id: str | None = reference("WorkflowInvocation.wf_invocation_id", optional=True)
    accuracy: float | None = optional(FLOAT)
    feedback: str | None = optional(TEXT)
    created_at: datetime = defaults_to_now()


class Feedback(Row, table=True):
    """A person's note."""

    __tablename__ = "feedback"
    __declaration__ = Declaration(
        belongs_to={}, writable=("status",), noun="Feedback", created_by="feedback.create()"
    )

    feedback_id: str = key(new_id)
    content: str = column(TEXT)
    context: str | None = optional(TEXT)
    status: str | None = optional(TEXT)
    clerk_id: str | None = defaults_to_user()
    created_at: datetime = defaults_to_now()
