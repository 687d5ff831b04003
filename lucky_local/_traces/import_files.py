"""`store.files.import_traces`: recording the traces in OTLP files."""

import os
from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial

from lucky_local._core.long_running import Steps
from lucky_local._core.operation import store_method
from lucky_local._readers.text import FilePath
from lucky_local._traces import importing
from lucky_local._traces.importing import ImportedTrace
from lucky_local._traces.naming import Naming
from lucky_local._traces.recorder import Recorder
from lucky_schema.errors import warn


@dataclass(frozen=True)
class TraceImport:
    spans: int
    new_nodes: int
    new_messages: int
    traces: list[ImportedTrace]


@store_method("files.import_traces")
def import_traces(
    steps: Steps,
    paths: FilePath | Iterable[FilePath],
    *,
    workflow_id: str | None = None,
    wf_version_id: str | None = None,
) -> TraceImport:
    """Record each trace in one or more OTLP files as an invocation: all of them, or none.

    A file is JSON or protobuf, and may be compressed with gzip. The workflow and version default
    to the service's name and version. Importing the same files again adds nothing.
    """
    recorder = Recorder(Naming(workflow_id, wf_version_id), warn)
    files = [paths] if isinstance(paths, str | os.PathLike) else paths
    with importing.read_files(files) as found:
        traces, late_messages = steps.write(partial(importing.record, recorder, found))
    return TraceImport(
        spans=sum(trace.spans for trace in traces),
        new_nodes=sum(trace.new_nodes for trace in traces),
        new_messages=sum(trace.new_messages for trace in traces) + late_messages,
        traces=traces,
    )
