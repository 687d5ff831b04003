"""The list of invocations, and the page of one."""

from functools import partial

from starlette.responses import Response

from lucky_local.ui._context import WINDOWS, PageContext, slices_of
from lucky_local.ui._drawing.timeline import timeline
from lucky_local.ui._queries import overview


def invocations(context: PageContext) -> Response:
    matching = partial(
        context.store.list_invocations,
        workflow_id=context.get("workflow"),
        wf_version_id=context.get("version"),
        run_id=context.get("run"),
        generation_id=context.get("generation"),
        dataset_record_id=context.get("case"),
        conversation_id=context.get("conversation"),
        status=context.get("status"),
        owner=context.get("owner"),
        since=context.since,
        search=context.get("q"),
    )
    page = context.paged(matching)
    return context.show(
        "invocations.html",
        page=page,
        costs=context.store.invocation_costs(row.wf_invocation_id for row in page.rows),
        statuses=overview.STATUSES,
        windows=WINDOWS,
    )


def invocation(context: PageContext) -> Response:
    store = context.store
    trace = store.trace(context.id)
    found, drawn = trace.invocation, timeline(trace)
    messages = partial(store.messages.history, context.id, from_node_id=context.get("node"))
    case = found.dataset_record_id and store.datasets.load_record(found.dataset_record_id)
    expected = found.expected_output
    return context.show(
        "invocation.html",
        trace=trace,
        invocation=found,
        version=store.load_workflow_version(found.wf_version_id),
        generation=found.generation_id and context.read(overview.generation, found.generation_id),
        expected=case.ground_truth if case and expected is None else expected,
        timeline=drawn,
        spans=context.paged(slices_of(drawn.spans), 200, "nodes"),
        messages=context.paged(messages, 100),
        audits=context.paged(partial(store.audits.list, context.id), 20, "audits"),
        evals=context.paged(partial(store.evals.list, context.id), 20, "evals"),
    )
