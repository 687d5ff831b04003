"""Datasets, evaluators and what they said of an invocation."""

from datetime import datetime
from typing import Any, ClassVar

from lucky_schema.ids import new_id
from lucky_schema.kinds import FLOAT, JSON, TEXT, Integer
from lucky_schema.tables.base import (
    Row,
    Trait,
    column,
    defaults_to_now,
    defaults_to_user,
    key,
    optional,
    reference,
)

_DATASET = "DataSet.dataset_id"
_DATASET_VERSION = "DatasetVersion.dataset_version_id"


class DataSet(Row, table=True):
    """A named collection of cases."""

    __tablename__ = "DataSet"
    traits: ClassVar[Trait] = Trait.DEFINITION

    dataset_id: str = key(new_id)
    name: str = column(TEXT)
    description: str | None = optional(TEXT)
    data_format: str | None = optional(TEXT)
    status: str | None = optional(TEXT)
    clerk_id: str | None = defaults_to_user()
    created_at: datetime = defaults_to_now()
    updated_at: datetime = defaults_to_now()


class DatasetVersion(Row, table=True):
    """A dataset's cases as they stood at one time."""

    __tablename__ = "DatasetVersion"
    traits: ClassVar[Trait] = Trait.DEFINITION

    dataset_version_id: str = key(new_id)
    dataset_id: str = reference(_DATASET)
    name: str | None = optional(TEXT)
    version_label: str | None = optional(TEXT)
    snapshot_metadata: Any = optional(JSON)
    created_at: datetime = defaults_to_now()


class DatasetRecord(Row, table=True):
    """One case: an input, and what is expected of it."""

    __tablename__ = "DatasetRecord"
    traits: ClassVar[Trait] = Trait.DEFINITION

    dataset_record_id: str = key(new_id)
    dataset_id: str = reference(_DATASET)
    dataset_version_id: str | None = reference(_DATASET_VERSION, optional=True)
    workflow_input: Any = optional(JSON)
    ground_truth: Any = optional(JSON)
    output_schema_json: Any = optional(JSON)
    rubric: Any = optional(JSON)
    created_at: datetime = defaults_to_now()


class DatasetVersionRecord(Row, table=True):
    """A record's place in a dataset version. One record can be in several."""

    __tablename__ = "DatasetVersionRecord"
    traits: ClassVar[Trait] = Trait.DEFINITION

    membership_id: str = key(new_id)
    dataset_version_id: str = reference(_DATASET_VERSION)
    dataset_record_id: str = reference("DatasetRecord.dataset_record_id")
    position: int = column(Integer(least=0))


class Evaluator(Row, table=True):
    """A way of scoring outputs."""

    __tablename__ = "Evaluator"
    traits: ClassVar[Trait] = Trait.DEFINITION

    evaluator_id: str = key(new_id)
    name: str = column(TEXT)
    config: Any = optional(JSON)
    rubric: Any = optional(JSON)
    clerk_id: str | None = defaults_to_user()
    created_at: datetime = defaults_to_now()


class WorkflowInvocationEval(Row, table=True):
    """One judgement of an invocation, which may be anyone's."""

    __tablename__ = "WorkflowInvocationEval"

    wf_inv_eval_id: str = key(new_id)
    wf_inv_id: str | None = reference("WorkflowInvocation.wf_invocation_id", optional=True)
    accuracy: float | None = optional(FLOAT)
    feedback: str | None = optional(TEXT)
    created_at: datetime = defaults_to_now()


class Feedback(Row, table=True):
    """A person's note."""

    __tablename__ = "feedback"

    feedback_id: str = key(new_id)
    content: str = column(TEXT)
    context: str | None = optional(TEXT)
    status: str | None = optional(TEXT)
    clerk_id: str | None = defaults_to_user()
    created_at: datetime = defaults_to_now()
