"""Invocations, and one of them."""

from functools import partial

from starlette.responses import Response

from lucky_local._evolution.runs import GENERATIONS
from lucky_local.ui._drawing.timeline import timeline
from lucky_local.ui._visit import WINDOWS, Visit, slices_of
from lucky_schema.engine import rows
from lucky_schema.tables.workflows import FINISHED

STATUSES = ("queued", "running", *FINISHED)


def invocations(visit: Visit) -> Response:
    matching = partial(
        visit.store.list_invocations,
        workflow_id=visit.get("workflow"),
        wf_version_id=visit.get("version"),
        run_id=visit.get("run"),
        generation_id=visit.get("generation"),
        dataset_record_id=visit.get("case"),
        status=visit.get("status"),
        since=visit.since,
        search=visit.get("q"),
    )
    workflow_ids = [row.wf_id for row in visit.store.list_workflows(limit=200)]
    return visit.show(
        "invocations.html",
        page=visit.paged(matching),
        statuses=STATUSES,
        windows=WINDOWS,
        workflow_ids=sorted({*workflow_ids, *filter(None, [visit.get("workflow")])}),
    )


def invocation(visit: Visit) -> Response:
    store = visit.store
    trace = store.trace(visit.id)
    found, drawn = trace.invocation, timeline(trace)
    messages = partial(store.messages.history, visit.id, from_node_id=visit.get("node"))
    case = found.dataset_record_id and store.datasets.load_record(found.dataset_record_id)
    expected = found.expected_output
    return visit.show(
        "invocation.html",
        trace=trace,
        invocation=found,
        version=store.load_workflow_version(found.wf_version_id),
        generation=found.generation_id and visit.read(rows.load, GENERATIONS, found.generation_id),
        expected=case.ground_truth if case and expected is None else expected,
        timeline=drawn,
        spans=visit.paged(slices_of(drawn.spans), 200, "nodes"),
        messages=visit.paged(messages, 100),
        audits=visit.paged(partial(store.audits.list, visit.id), 20, "audits"),
        evals=visit.paged(partial(store.evals.list, visit.id), 20, "evals"),
    )
