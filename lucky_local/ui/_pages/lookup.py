"""Going to any ID, and any row in full."""

from starlette.responses import JSONResponse, RedirectResponse, Response

from lucky_local._recording.lookup import Found
from lucky_local.ui._visit import Visit, url
from lucky_schema.errors import InvalidInput, NotFound

# For each table: the page that shows its rows, the parameter, and the column that fills it.
_SHOWN_AT = {
    "Workflow": ("/workflow", "id", "wf_id"),
    "WorkflowVersion": ("/version", "id", "wf_version_id"),
    "NodeVersion": ("/version", "id", "wf_version_id"),
    "WorkflowInvocation": ("/invocation", "id", "wf_invocation_id"),
    "NodeInvocation": ("/invocation", "id", "wf_invocation_id"),
    "Message": ("/invocation", "id", "wf_invocation_id"),
    "WorkflowInvocationEval": ("/invocation", "id", "wf_inv_id"),
    "EvolutionRun": ("/run", "id", "run_id"),
    "Generation": ("/run", "id", "run_id"),
    "DataSet": ("/dataset", "id", "dataset_id"),
    "DatasetVersion": ("/dataset", "id", "dataset_id"),
    "DatasetRecord": ("/case", "id", "dataset_record_id"),
    "task_audits": ("/audits", "task", "task_id"),
}


def find(visit: Visit) -> Response:
    """Text that names no one row is looked for in messages."""
    text = (visit.get("q") or "").strip()
    try:
        address = _address(visit.store.find(text, table=visit.get("table")))
    except (NotFound, InvalidInput):
        address = url("/invocations", q=text)
    return RedirectResponse(address, 303)


def _address(found: Found) -> str:
    if found.table in _SHOWN_AT:
        path, parameter, column = _SHOWN_AT[found.table]
        if value := getattr(found.row, column):
            return url(path, **{parameter: value})
    return url("/row", table=found.table, id=found.id)


def row(visit: Visit) -> Response:
    found = visit.store.find(visit.id, table=visit.get("table"))
    return JSONResponse(found.row.model_dump(mode="json"))
