"""The pages of datasets and cases."""

from functools import partial

from starlette.responses import Response

from lucky_local.ui._context import PageContext, slices_of, url
from lucky_local.ui._formats import scale
from lucky_local.ui._queries import cases, overview

_CHANGES = {"added": "added", "removed": "removed"}


def datasets(context: PageContext) -> Response:
    page = context.paged(partial(context.store.datasets.list, owner=context.get("owner")))
    summaries = {row.dataset_id: context.read(overview.dataset_summary, row) for row in page.rows}
    return context.show("datasets.html", page=page, summaries=summaries)


def dataset(context: PageContext) -> Response:
    library = context.store.datasets
    found, given = library.load(context.id), context.get("version")
    details = library.describe(context.id, dataset_version_id=given, limit=1)
    whole = {each.dataset_version_id: each for each in details.versions if each.is_whole}
    shown = whole.get(details.dataset_version_id or "")
    fetch = context.pages_of(cases.of_version, context.id, given, context.get("split"))
    if show := shown and context.choice("show", _CHANGES):
        newest_first = [*whole, None]
        this = details.dataset_version_id
        previous = newest_first[newest_first.index(this) + 1]
        pair = (this, previous) if show == "added" else (previous, this)
        fetch = context.pages_of(cases.only_in, context.id, *pair)
    stored = library.list_versions(context.id)
    return context.show(
        "dataset.html",
        dataset=found,
        details=details,
        shown=shown,
        is_old=shown and shown.dataset_version_id != next(iter(whole)),
        numbers={each.dataset_version_id: n for n, each in enumerate(details.versions[::-1], 1)},
        version_labels={each.dataset_version_id: each.version_label for each in stored},
        split_labels={name: f"{name} ({size:,})" for name, size in details.splits.items()},
        history=context.paged(slices_of(details.versions), 10, "versions"),
        show=show,
        unsplit=partial(url, "/dataset", id=context.id, version=given),
        page=context.paged(fetch),
    )


def case(context: PageContext) -> Response:
    """Versions named by `version` come first, and in each version an `invocation` that is named."""
    record = context.store.datasets.load_record(context.id)
    first, invocations = map(context.request.query_params.getlist, ("version", "invocation"))
    page = context.paged(context.pages_of(cases.versions_on_case, context.id, first), 12)
    metric, by_version = context.read(
        cases.answers_to_case, context.id, page.rows, context.get("metric"), invocations
    )
    outcomes = [each.outcome for each in by_version]
    outcomes += [it.outcome for each in by_version for it in each.answers if it.outcome]
    parameters = {"version": first, "invocation": invocations, "metric": context.get("metric")}
    return context.show(
        "case.html",
        record=record,
        dataset=context.store.datasets.load(record.dataset_id),
        page=page,
        by_version=by_version,
        scale=scale([each.value for each in outcomes], metric),
        address=partial(url, "/case", id=context.id, **parameters),
    )
