"""The pages of workflows and versions."""

from functools import partial

from starlette.responses import Response

from lucky_local.ui._context import PageContext, download
from lucky_local.ui._drawing.graph import graph
from lucky_local.ui._queries import overview

_MAX_SCORED = 2500
"""The invocations that one page reads for its scores, unless it is asked for all."""
_MAX_CHILDREN = 30


def workflows(context: PageContext) -> Response:
    store, owner = context.store, context.get("owner")
    page = context.paged(partial(store.list_workflows, owner=owner))
    if not (page.rows or owner):
        return context.show("welcome.html")
    recent = store.list_invocations(owner=owner, limit=10)
    return context.show(
        "workflows.html",
        page=page,
        counts={row.wf_id: context.read(overview.versions_in, row.wf_id) for row in page.rows},
        latest={row.wf_id: store.list_versions(row.wf_id, limit=1) for row in page.rows},
        recent=recent,
        costs=store.invocation_costs(row.wf_invocation_id for row in recent),
    )


def _results(context: PageContext, version_ids: list[str]) -> dict[str, overview.Results]:
    most = None if context.get("all") else _MAX_SCORED // max(len(version_ids), 1)
    return {each: context.read(overview.results, each, most) for each in version_ids}


def workflow(context: PageContext) -> Response:
    found = context.read(overview.workflow, context.id)
    fetch = partial(context.store.list_versions, context.id, owner=context.get("owner"))
    page = context.paged(fetch, 25)
    results = _results(context, [row.wf_version_id for row in page.rows])
    return context.show("workflow.html", workflow=found, page=page, results=results)


def version(context: PageContext) -> Response:
    store = context.store
    found = store.load_workflow_version(context.id)
    version_id = found.wf_version_id
    nodes = store.nodes.list_versions(version_id)
    entry = found.dsl.get("entryNodeId") if isinstance(found.dsl, dict) else None
    children = context.read(overview.children, version_id, _MAX_CHILDREN + 1)
    return context.show(
        "version.html",
        version=found,
        generation=found.generation_id and context.read(overview.generation, found.generation_id),
        names=store.version_names(found),
        results=_results(context, [version_id])[version_id],
        nodes=nodes,
        places={node.node_id: place for place, node in enumerate(nodes)},
        entry=entry,
        graph=graph(nodes, entry),
        diffs=[store.diff(parent_id, version_id) for parent_id in found.parent_ids],
        children=children[:_MAX_CHILDREN],
        more_children=len(children) > _MAX_CHILDREN,
    )


def dsl(context: PageContext) -> Response:
    return download(context.store.load_workflow_config(context.id), context.id)
