"""Record agent workflows in one SQLite file, offline, and sync them to Supabase."""

from lucky_local._recording import blocks
from lucky_local._store.asynchronous import AsyncStore, open_async
from lucky_local._store.blocking import Store, open
from lucky_schema.engine.async_database import AsyncDatabase as _AsyncDatabase
from lucky_schema.engine.database import Database as _Database
from lucky_schema.errors import (
    AlreadyFinished,
    Conflict,
    IncompatibleFile,
    InvalidInput,
    LuckyWarning,
    NotFound,
    Offline,
    PersistenceError,
    StorageError,
    SyncError,
    SyncPaused,
)
from lucky_schema.ids import new_id
from lucky_schema.tables import (
    AgentThread,
    DataSet,
    DatasetRecord,
    DatasetVersion,
    DatasetVersionRecord,
    Evaluator,
    EvolutionRun,
    Feedback,
    Generation,
    Message,
    NodeInvocation,
    NodeVersion,
    TaskAudit,
    Workflow,
    WorkflowInvocation,
    WorkflowInvocationEval,
    WorkflowVersion,
)
from lucky_schema.users import as_user

# What the `invocation` and `node` blocks give, for annotating functions that take one.
Invocation = blocks.Invocation[_Database]
Node = blocks.Node[_Database]
AsyncInvocation = blocks.Invocation[_AsyncDatabase]
AsyncNode = blocks.Node[_AsyncDatabase]

__all__ = [
    "AgentThread",
    "AlreadyFinished",
    "AsyncInvocation",
    "AsyncNode",
    "AsyncStore",
    "Conflict",
    "DataSet",
    "DatasetRecord",
    "DatasetVersion",
    "DatasetVersionRecord",
    "Evaluator",
    "EvolutionRun",
    "Feedback",
    "Generation",
    "IncompatibleFile",
    "InvalidInput",
    "Invocation",
    "LuckyWarning",
    "Message",
    "Node",
    "NodeInvocation",
    "NodeVersion",
    "NotFound",
    "Offline",
    "PersistenceError",
    "StorageError",
    "Store",
    "SyncError",
    "SyncPaused",
    "TaskAudit",
    "Workflow",
    "WorkflowInvocation",
    "WorkflowInvocationEval",
    "WorkflowVersion",
    "as_user",
    "new_id",
    "open",
    "open_async",
]
