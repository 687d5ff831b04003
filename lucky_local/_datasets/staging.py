"""Checks new cases and keeps them in a temporary database, until their version can be stored.

A version's ID depends on its last case, so nothing can be stored before all have been read.
Stored files hold the IDs and the digest that are derived here: the derivation must never change.
"""

import hashlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

from lucky_local._datasets.cases import ALL, Entry
from lucky_local._datasets.column_mapping import FIELDS, NewCase
from lucky_local._datasets.records import RECORDS
from lucky_local._readers import columns, frames
from lucky_local._readers.scratch import Scratch, scratch
from lucky_schema import jsonvalue
from lucky_schema.catalog import check_size
from lucky_schema.errors import InvalidInput
from lucky_schema.ids import derived_id, id_of_canonical_json
from lucky_schema.kinds import ID, JSON, Stored

_COLUMNS = ", ".join(FIELDS)
# `incoming` has the new cases, and `entries` the whole version. An empty split is no split.
_SCHEMA = f"""
    CREATE TABLE incoming (id TEXT, split TEXT, metadata TEXT, {_COLUMNS}, UNIQUE (id, split));
    CREATE TABLE entries (id TEXT, split TEXT, metadata TEXT, UNIQUE (id, split))"""
_ADD_ENTRY = "INSERT OR IGNORE INTO entries VALUES (?, ?, ?)"
_IN_ORDER_OF_SPLIT = """CASE WHEN split = '' THEN 0 WHEN split = 'train' THEN 1
    WHEN split IN ('dev', 'val', 'valid', 'validation') THEN 2 WHEN split = 'test' THEN 3
    ELSE 4 END, split, rowid"""
_OTHER_COLUMNS = {"ids": "-" * 400}
"""Stands for the IDs and the split, when a row's size is checked."""


class Contents(NamedTuple):
    digest: str
    cases: int
    details: int
    """How many entries have a split or metadata."""


def split_name(value: Any) -> str | None:
    """A split's name from a cell or an argument. Folds are often numbers."""
    if isinstance(value, float) and value.is_integer():
        value = int(value)
    if type(value) is int or frames.is_instance(value, "datasets", "NamedSplit"):
        value = str(value)
    if isinstance(value, str):
        value = value.strip() or None
    if isinstance(value, str) and value == ALL:
        raise InvalidInput(
            f"A split cannot be named {ALL!r}, since that asks for every split together. Give it "
            "another name, or none.",
            "split",
        )
    return None if value is None else str(ID.encode(value, "split")[1])


class Stage:
    """`scope` is what the dataset's IDs are derived from: normally its name."""

    def __init__(self, scope: str, db: Scratch) -> None:
        self._scope, self._db = scope, db
        self._order = "rowid"
        self._spellings: dict[str, str] = {}
        self.received = 0
        self.duplicates = 0

    def receive(self, case: NewCase, split: str | None = None) -> str:
        """Check one case, and return its ID. `split` is that of the whole import."""
        try:
            draft = RECORDS.draft(case.fields)
            check_size(draft.stored | _OTHER_COLUMNS)
            own = split_name(case.split)
            if split and own and own != split:
                raise InvalidInput(f"its split is {own!r}, and not {split!r}.", "split")
            self._check_spelling(split or own)
            metadata = _encoded(case.metadata)
        except InvalidInput as error:
            raise InvalidInput(f"{case.location}: {error}", error.field) from None
        record_id = self._id_of(draft.values)
        values = (record_id, split or own or "", metadata, *map(draft.stored.get, FIELDS))
        self._db.execute("INSERT OR IGNORE INTO incoming VALUES (?, ?, ?, ?, ?, ?, ?)", *values)
        self.received += 1
        return record_id

    def _id_of(self, fields: dict[str, Any]) -> str:
        """Text, which most cases are, has one spelling in JSON and so needs no round trip."""
        content = ["DatasetRecord", self._scope, fields]
        if all(type(value) is str for value in fields.values()):
            return id_of_canonical_json(jsonvalue.jsonb_text(content))
        return derived_id(*content)

    def _check_spelling(self, split: str | None) -> None:
        """`Test` beside `test` would silently leave cases out of the split that was meant."""
        if split is not None:
            other = self._spellings.setdefault(columns.normalized(split).rstrip("."), split)
            if other != split:
                message = f"One split is spelled both {split!r} and {other!r}. Spell it one way."
                raise InvalidInput(message, "split")

    def arrange(self, kept: Iterable[Entry] = (), *, by_split: bool = False) -> None:
        """Make the version out of the `kept` entries and then the new cases.

        `by_split` groups them, so that importing a split again leaves it where it was.
        """
        self._keep(kept)
        added = self._db.execute(
            "INSERT OR IGNORE INTO entries SELECT id, split, metadata FROM incoming AS it "
            "WHERE split != '' OR NOT EXISTS (SELECT 1 FROM entries WHERE id = it.id) "
            "ORDER BY rowid"
        ).rowcount
        self.duplicates = self.received - added
        # A case that has been given a split is no longer outside the splits.
        self._db.execute(
            "DELETE FROM entries WHERE split = '' "
            "AND id IN (SELECT id FROM entries WHERE split != '')"
        )
        self._order = _IN_ORDER_OF_SPLIT if by_split else "rowid"

    def arrange_replacing(self, kept: Iterable[Entry], old_id: str) -> None:
        """Make the version out of the `kept` entries, with the one new case in place of another."""
        new_id, split, metadata = self._db.execute(
            "SELECT id, split, metadata FROM incoming"
        ).fetchone()
        self._keep(
            Entry(new_id, split or entry.split, metadata or entry.metadata)
            if entry.dataset_record_id == old_id
            else entry
            for entry in kept
        )

    def _keep(self, kept: Iterable[Entry]) -> None:
        self._db.execute("DELETE FROM entries")
        for record_id, split, metadata in kept:
            self._check_spelling(split)
            self._db.execute(_ADD_ENTRY, record_id, split or "", metadata)

    def entries(self) -> Iterator[Entry]:
        sql = f"SELECT id, nullif(split, ''), metadata FROM entries ORDER BY {self._order}"
        return map(Entry._make, self._db.execute(sql))

    def members(self) -> Iterator[str]:
        """The ID of each case once, in the order of its first entry."""
        numbered = f"SELECT id, row_number() OVER (ORDER BY {self._order}) AS n FROM entries"
        sql = f"SELECT id FROM ({numbered}) GROUP BY id ORDER BY min(n)"
        return (record_id for (record_id,) in self._db.execute(sql))

    def records(self) -> Iterator[tuple[Stored, ...]]:
        """The new cases in order of ID, so that each commit touches few pages of the indexes."""
        return self._db.execute(f"SELECT id, {_COLUMNS} FROM incoming GROUP BY id ORDER BY id")

    def contents(self) -> Contents:
        """Without splits and metadata, the digest is that of the cases' IDs alone."""
        digest, details = hashlib.sha256(), 0
        for record_id, split, metadata in self.entries():
            digest.update(record_id.encode())
            if split or metadata:
                details += 1
                detail = f"[{jsonvalue.dumps(split)}, {jsonvalue.canonical(metadata or 'null')}]"
                digest.update(detail.encode())
        [cases] = self._db.execute("SELECT count(DISTINCT id) FROM entries").fetchone()
        return Contents(digest.hexdigest(), cases, details)

    def count_in_several_splits(self) -> int:
        """How many of the new cases are in more than one split."""
        sql = """SELECT count(DISTINCT id) FROM incoming AS it
            WHERE (SELECT count(*) FROM entries WHERE id = it.id) > 1"""
        return int(self._db.execute(sql).fetchone()[0])


def _encoded(metadata: dict[str, Any]) -> Stored:
    if not metadata:
        return None
    try:
        stored = JSON.encode(metadata, "metadata")[0]
        check_size({"metadata": stored, **_OTHER_COLUMNS})
    except InvalidInput as error:
        advice = "Or name the columns to keep with --metadata, or keep none with --no-metadata."
        raise InvalidInput(f"{error} {advice}", "metadata") from None
    return stored


@contextmanager
def staging(scope: str) -> Iterator[Stage]:
    with scratch(_SCHEMA) as db:
        yield Stage(scope, db)
