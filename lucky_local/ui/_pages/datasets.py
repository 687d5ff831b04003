"""Datasets, their cases, and one case."""

from functools import partial

from starlette.responses import Response

from lucky_local._datasets import cases as dataset_cases
from lucky_local.ui._queries import overview
from lucky_local.ui._visit import Visit


def datasets(visit: Visit) -> Response:
    library = visit.store.datasets
    page = visit.paged(library.list)
    ids = [row.dataset_id for row in page.rows]
    return visit.show(
        "datasets.html",
        page=page,
        counts={each: visit.read(overview.records_in, each) for each in ids},
        latest={each: library.list_versions(each, limit=1) for each in ids},
    )


def dataset(visit: Visit) -> Response:
    library = visit.store.datasets
    found = library.load(visit.id)
    cases = partial(library.records, visit.id, dataset_version_id=visit.get("version"))
    return visit.show(
        "dataset.html",
        dataset=found,
        summary=visit.read(dataset_cases.summary, found),
        versions=library.list_versions(visit.id, limit=200),
        page=visit.paged(cases),
    )


def case(visit: Visit) -> Response:
    record = visit.store.datasets.load_record(visit.id)
    return visit.show(
        "case.html",
        record=record,
        dataset=visit.store.datasets.load(record.dataset_id),
        page=visit.paged(partial(visit.read, overview.invocations_of_case, visit.id), 20),
    )
