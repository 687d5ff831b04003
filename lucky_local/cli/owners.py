"""The owner of rows in lists and `show`. Text shows it only in a file that has been synced."""

from collections.abc import Iterable, Sequence
from typing import Annotated

import typer

from lucky_local import Store
from lucky_local.cli import listing

OwnerFilter = Annotated[
    str | None, typer.Option(metavar="EMAIL|me", help="Only those that this member made.")
]


def table(
    owners: dict[str, str | None],
    headers: Sequence[str],
    rows: Iterable[Sequence[object]],
    if_empty: str,
) -> None:
    """`listing.table` with an owner before the last column. `owners` is in the rows' order."""
    if set(owners.values()) - {"me"}:
        headers = (*headers[:-1], "OWNER", headers[-1])
        rows = [(*row[:-1], it, row[-1]) for row, it in zip(rows, owners.values(), strict=True)]
    listing.table(headers, rows, if_empty)


def of(store: Store, table: str, row_id: str) -> str | None:
    return store.owners(table, [row_id]).get(row_id)


def fact(owner: str | None) -> str | None:
    return None if owner == "me" else owner
