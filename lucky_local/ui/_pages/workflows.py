"""Workflows, their histories, and one version."""

from functools import partial

from starlette.responses import Response

from lucky_local._evolution.runs import GENERATIONS
from lucky_local._recording.workflows import WORKFLOWS
from lucky_local.ui._drawing.graph import graph
from lucky_local.ui._queries import overview
from lucky_local.ui._visit import Visit, download
from lucky_schema.engine import rows

_MOST_SCORED = 2500
"""The invocations that one page reads for its scores, unless it is asked for all."""
_MOST_CHILDREN = 30


def workflows(visit: Visit) -> Response:
    store = visit.store
    page = visit.paged(store.list_workflows)
    if not page.rows and page.number == 1:
        return visit.show("welcome.html")
    return visit.show(
        "workflows.html",
        page=page,
        counts={row.wf_id: visit.read(overview.versions_in, row.wf_id) for row in page.rows},
        latest={row.wf_id: store.list_versions(row.wf_id, limit=1) for row in page.rows},
        recent=store.list_invocations(limit=10),
    )


def _results(visit: Visit, version_ids: list[str]) -> dict[str, overview.Results]:
    most = None if visit.get("all") else _MOST_SCORED // max(len(version_ids), 1)
    return {each: visit.read(overview.results, each, most) for each in version_ids}


def workflow(visit: Visit) -> Response:
    found = visit.read(rows.load, WORKFLOWS, visit.id)
    page = visit.paged(partial(visit.store.list_versions, visit.id), 25)
    results = _results(visit, [row.wf_version_id for row in page.rows])
    return visit.show("workflow.html", workflow=found, page=page, results=results)


def version(visit: Visit) -> Response:
    store = visit.store
    found = store.load_workflow_version(visit.id)
    nodes = store.nodes.list_versions(visit.id)
    entry = found.dsl.get("entryNodeId") if isinstance(found.dsl, dict) else None
    children = visit.read(overview.children, visit.id, _MOST_CHILDREN + 1)
    return visit.show(
        "version.html",
        version=found,
        generation=found.generation_id and visit.read(rows.load, GENERATIONS, found.generation_id),
        results=_results(visit, [visit.id])[visit.id],
        nodes=nodes,
        places={node.node_id: place for place, node in enumerate(nodes)},
        entry=entry,
        graph=graph(nodes, entry),
        diffs=[store.diff(parent_id, visit.id) for parent_id in found.parent_ids],
        children=children[:_MOST_CHILDREN],
        more_children=len(children) > _MOST_CHILDREN,
    )


def dsl(visit: Visit) -> Response:
    return download(visit.store.load_workflow_config(visit.id), visit.id)
