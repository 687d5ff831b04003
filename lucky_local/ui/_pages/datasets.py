"""The pages of datasets and cases."""

from functools import partial

from starlette.responses import Response

from lucky_local.ui._context import PageContext
from lucky_local.ui._queries import overview


def datasets(context: PageContext) -> Response:
    library = context.store.datasets
    page = context.paged(library.list)
    ids = [row.dataset_id for row in page.rows]
    return context.show(
        "datasets.html",
        page=page,
        counts={each: context.read(overview.records_in, each) for each in ids},
        latest={each: library.list_versions(each, limit=1) for each in ids},
    )


def dataset(context: PageContext) -> Response:
    library = context.store.datasets
    found = library.load(context.id)
    cases = partial(library.records, context.id, dataset_version_id=context.get("version"))
    return context.show(
        "dataset.html",
        dataset=found,
        summary=context.read(overview.dataset_summary, found),
        versions=library.list_versions(context.id, limit=200),
        page=context.paged(cases),
    )


def case(context: PageContext) -> Response:
    record = context.store.datasets.load_record(context.id)
    page = context.paged(partial(context.read, overview.invocations_of_case, context.id), 20)
    return context.show(
        "case.html",
        record=record,
        dataset=context.store.datasets.load(record.dataset_id),
        page=page,
        costs=context.store.invocation_costs(row.wf_invocation_id for row in page.rows),
    )
