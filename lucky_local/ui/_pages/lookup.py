"""The search box, which redirects to the page of any ID, and any row as JSON."""

from starlette.responses import JSONResponse, RedirectResponse, Response

from lucky_local import Found, InvalidInput, NotFound
from lucky_local.ui._context import PageContext, url

# For each table: the page that shows its rows, the parameter, and the column that fills it.
_SHOWN_AT = {
    "Workflow": ("/workflow", "id", "wf_id"),
    "WorkflowVersion": ("/version", "id", "wf_version_id"),
    "NodeVersion": ("/version", "id", "wf_version_id"),
    "WorkflowInvocation": ("/invocation", "id", "wf_invocation_id"),
    "NodeInvocation": ("/invocation", "id", "wf_invocation_id"),
    "Message": ("/invocation", "id", "wf_invocation_id"),
    "WorkflowInvocationEval": ("/invocation", "id", "wf_inv_id"),
    "InvocationScore": ("/invocation", "id", "wf_invocation_id"),
    "VersionName": ("/version", "id", "wf_version_id"),
    "EvolutionRun": ("/run", "id", "run_id"),
    "Generation": ("/run", "id", "run_id"),
    "DataSet": ("/dataset", "id", "dataset_id"),
    "DatasetRecord": ("/case", "id", "dataset_record_id"),
    "task_audits": ("/audits", "task", "task_id"),
}


def find(context: PageContext) -> Response:
    """Text that is no ID or unique prefix is searched for in messages."""
    text = (context.get("q") or "").strip()
    try:
        address = _address(context.store.find(text, table=context.get("table")))
    except (NotFound, InvalidInput):
        address = url("/invocations", q=text)
    return RedirectResponse(address, 303)


def _address(found: Found) -> str:
    if found.table == "DatasetVersion":
        return url("/dataset", id=found.row.dataset_id, version=found.id)
    if found.table in _SHOWN_AT:
        path, parameter, column = _SHOWN_AT[found.table]
        if value := getattr(found.row, column):
            return url(path, **{parameter: value})
    return url("/row", table=found.table, id=found.id)


def row(context: PageContext) -> Response:
    found = context.store.find(context.id, table=context.get("table"))
    return JSONResponse(found.row.model_dump(mode="json"))
