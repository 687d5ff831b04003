"""The results page: versions side by side on a dataset."""

from starlette.responses import RedirectResponse, Response

from lucky_local.ui._context import PageContext, attachment


def results(context: PageContext) -> Response:
    return RedirectResponse("/datasets", 303)


def csv(context: PageContext) -> Response:
    found = context.store.results(context.id)
    return attachment(found.to_csv(), found.dataset, "csv", "text/csv")
