"""The methods on the store itself."""

from functools import cached_property
from typing import TYPE_CHECKING

from lucky_local._domains.evolution import Evolution
from lucky_local._domains.judgements import Evals, Evaluators, Feedback
from lucky_local._domains.traces import Messages, Nodes
from lucky_local._evaluation import comparison
from lucky_local._evolution import version_diff
from lucky_local._face import D, Face, read, write
from lucky_local._maintenance import cleanup
from lucky_local._recording import costs, invocations, lookup, trace_tree, workflows
from lucky_sync import status

if TYPE_CHECKING:
    from lucky_local._domains.audits import Audits
    from lucky_local._domains.datasets import Datasets
    from lucky_local._domains.files import Files
    from lucky_local._domains.threads import Threads


class Records(Face[D]):
    """Everything that is the same on `Store` and `AsyncStore` but for the `await`."""

    def __init__(self, database: D) -> None:
        super().__init__(database)
        self.nodes: Nodes[D] = Nodes(database)
        self.messages: Messages[D] = Messages(database)
        self.evolution: Evolution[D] = Evolution(database)
        self.evaluators: Evaluators[D] = Evaluators(database)
        self.evals: Evals[D] = Evals(database)
        self.feedback: Feedback[D] = Feedback(database)

    # These four bring much code that most programs never use, so it is loaded on demand.

    @cached_property
    def audits(self) -> "Audits[D]":
        from lucky_local._domains.audits import Audits

        return Audits(self._database)

    @cached_property
    def datasets(self) -> "Datasets[D]":
        from lucky_local._domains.datasets import Datasets

        return Datasets(self._database)

    @cached_property
    def files(self) -> "Files[D]":
        from lucky_local._domains.files import Files

        return Files(self._database)

    @cached_property
    def threads(self) -> "Threads[D]":
        from lucky_local._domains.threads import Threads

        return Threads(self._database)

    ensure_workflow_exists = write(workflows.ensure_workflow_exists)
    create_workflow_version = write(workflows.create_workflow_version)
    update_workflow_memory = write(workflows.update_workflow_memory)
    workflow_version_exists = read(workflows.workflow_version_exists)
    load_workflow_version = read(workflows.load_workflow_version)
    load_workflow_config = read(workflows.load_workflow_config)
    load_latest_workflow_config = read(workflows.load_latest_workflow_config)
    list_workflows = read(workflows.list_workflows)
    list_versions = read(workflows.list_versions)
    create_workflow_invocation = write(invocations.create_workflow_invocation)
    update_workflow_invocation = write(invocations.update_workflow_invocation)
    load_workflow_invocation = read(invocations.load_workflow_invocation)
    list_invocations = read(invocations.list_invocations)
    find = read(lookup.find)
    trace = read(trace_tree.trace)
    cost = read(costs.cost)
    diff = read(version_diff.diff)
    compare = read(comparison.compare)
    cleanup_stale_records = write(cleanup.cleanup_stale_records)
    sync_status = read(status.sync_status)
