"""The page that compares two versions, case by case."""

from starlette.responses import RedirectResponse, Response

from lucky_local import InvalidInput
from lucky_local._internal import verdict
from lucky_local.ui._context import PageContext, slices_of, url


def compare(context: PageContext) -> Response:
    store = context.store
    # Of two boxes ticked in a list, the lower, which is older or worse, is the baseline.
    ticked = context.request.query_params.getlist("pick")[::-1]
    if len(ticked) > 2:
        raise InvalidInput(f"{len(ticked)} versions were ticked. Go back, and tick two.", "pick")
    if ticked:
        return RedirectResponse(url("/compare", **dict(zip("ab", ticked, strict=False))), 303)
    given, choices = [context.get("a"), context.get("b")], store.list_versions(limit=50)
    if not all(given):
        return context.show("compare.html", ids=given, choices=choices, result=None)
    a, b = (store.find(str(each), table="WorkflowVersion") for each in given)
    metric, dataset, split = map(context.get, ("metric", "dataset", "split"))
    result = store.compare(a.id, b.id, metric=metric, dataset=dataset, split=split)
    won = context.choice("show", {"won": True, "lost": False})
    flipped = [flip for flip in result.flipped if won in (None, flip.won)]
    page = context.paged(slices_of(flipped), 20)
    load = store.load_workflow_invocation
    return context.show(
        "compare.html",
        ids=[a.id, b.id],
        choices=choices,
        result=result,
        caveats=verdict.caveats(result),
        versions=[a.row, b.row],
        diff=store.diff(a.id, b.id),
        page=page,
        flips=[
            (
                flip,
                store.datasets.load_record(flip.dataset_record_id),
                load(flip.a_invocation_id),
                load(flip.b_invocation_id),
            )
            for flip in page.rows
        ],
    )
