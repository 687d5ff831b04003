"""Stores a new version of a dataset.

Every row is derived from the dataset's name and its cases alone, so that two laptops make the same
rows and the server shares them. Stored files hold these IDs: their derivation must never change.
"""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import partial
from itertools import chain, groupby
from operator import itemgetter, length_hint
from sqlite3 import Connection

from lucky_local._core.long_running import REPORT_EVERY, Progress, Steps
from lucky_local._datasets import cases as dataset_cases
from lucky_local._datasets.cases import CaseSet
from lucky_local._datasets.column_mapping import FIELDS, NewCase
from lucky_local._datasets.records import DATASET_VERSIONS, DATASETS, list_versions
from lucky_local._datasets.staging import Contents, Stage, staging
from lucky_local._readers.scratch import batches
from lucky_schema.engine import rows
from lucky_schema.errors import InvalidInput, NotFound, warn
from lucky_schema.ids import derived_id
from lucky_schema.kinds import ID, Stored, now, stamp
from lucky_schema.tables import DataSet, DatasetVersion

_ADD_RECORD = f"""INSERT INTO "DatasetRecord"
    (dataset_id, created_at, dataset_record_id, {", ".join(FIELDS)})
    VALUES (?, ?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"""
_ADD_DETAIL = """INSERT INTO "DatasetCaseDetail"
    (detail_id, dataset_version_id, position, dataset_record_id, split, metadata)
    VALUES (?, ?, ?, ?, ?, ?) ON CONFLICT DO NOTHING"""
_ADD_MEMBER = """INSERT INTO "DatasetVersionRecord"
    (membership_id, dataset_version_id, position, dataset_record_id)
    VALUES (?, ?, ?, ?) ON CONFLICT DO NOTHING"""

_Insert = tuple[str, tuple[Stored, ...]]


@dataclass(frozen=True)
class DatasetImport:
    """What adding, appending or importing cases did."""

    name: str
    dataset_id: str
    dataset_version_id: str
    is_new_version: bool
    cases: int
    """The size of the whole version."""
    added: int
    """Cases that the dataset never had before."""
    duplicates: int
    """Repeats of an earlier case, which count once."""
    removed: int = 0
    """Cases of the previous version that this one lacks."""
    splits: dict[str, int] = field(default_factory=dict, hash=False)
    """The size of each split."""


class NewVersion:
    """Receives cases with no lock held, and then stores them by one of three methods."""

    def __init__(self, steps: Steps, dataset: "_Dataset", stage: Stage, report: Progress) -> None:
        self._steps, self._dataset, self._stage, self._report = steps, dataset, stage, report
        self._previous: DatasetVersion | None = None
        self._added = 0

    def receive(self, cases: Iterable[NewCase], source: str, split: str | None = None) -> None:
        for case in cases:
            self.receive_one(case, split)
        if not self._stage.received:
            raise InvalidInput(f"{source} holds no case, so nothing was imported.", "cases")

    def receive_one(self, case: NewCase, split: str | None = None) -> str:
        """Returns the case's ID."""
        record_id = self._stage.receive(case, split)
        if self._stage.received % REPORT_EVERY == 0:
            self._report("Reading", self._stage.received, None)
        return record_id

    def overwrite(self, split: str | None = None, *, quietly: bool = False) -> DatasetImport:
        """The new cases take the place of the whole dataset, or of one split."""

        def keep_other_splits(db: Connection, previous: CaseSet | None) -> None:
            entries = previous.entries(db) if previous else ()
            self._stage.arrange((each for each in entries if each.split != split), by_split=True)

        result = self._store(keep_other_splits if split else None)
        if result.is_new_version and not quietly:
            self._warn_if_most_were_dropped(result, split)
            self._warn_if_splits_overlap()
        return result

    def append(self) -> DatasetImport:
        def keep_all(db: Connection, previous: CaseSet | None) -> None:
            self._stage.arrange(previous.entries(db) if previous else ())

        result = self._store(keep_all)
        if result.is_new_version:
            self._warn_if_splits_overlap()
        return result

    def replace(self, old_id: str) -> DatasetImport:
        """The one new case takes the position, splits and metadata of another."""
        if self._stage.received != 1:
            raise InvalidInput(f"replace takes one case; got {self._stage.received:,}.", "cases")

        def swap(db: Connection, previous: CaseSet | None) -> None:
            if not (previous and previous.contains(db, old_id)):
                raise NotFound(
                    f"The latest version of dataset {self._dataset.name!r} has no case {old_id!r}. "
                    "It may have been replaced already; `lucky datasets show` lists the cases."
                )
            if dataset_cases.is_unversioned(db, old_id):
                raise InvalidInput(
                    f"Case {old_id!r} was created outside any version, so it is in all of them and "
                    "cannot be replaced. Append the corrected case instead.",
                    "replace",
                )
            self._stage.arrange_replacing(previous.entries(db), old_id)

        return self._store(swap)

    def _store(self, merge: Callable[[Connection, CaseSet | None], None] | None) -> DatasetImport:
        """A version that `merge` builds on the previous one is built again if that has changed."""

        def prepare(db: Connection) -> None:
            self._previous = dataset_cases.latest(db, self._dataset.dataset_id)
            if merge:
                merge(db, self._previous_cases(db))

        if not merge:
            self._stage.arrange()
        while True:
            self._steps.read(prepare)
            contents = self._stage.contents()
            version_id = self._version_id(contents.digest, is_merged=merge is not None)
            writer = _Writer(self._dataset, self._stage, contents, version_id)
            version = writer.write(self._steps, self._report, self._is_current if merge else None)
            self._added += writer.added
            if version:
                return self._steps.read(partial(self._result, version))

    def _version_id(self, digest: str, *, is_merged: bool) -> str:
        """A version that is built on another has that one in its ID.

        Otherwise teammates who import two splits in opposite orders would share the final version,
        with the first one's time, and the second one's half-way version would be the latest.
        """
        previous = self._previous
        if previous and dataset_cases.digest_of(previous) == digest:
            return dataset_cases.content_id(previous)
        base = [previous.dataset_version_id] if previous and is_merged else []
        return derived_id("DatasetVersion", self._dataset.scope, digest, *base)

    def _is_current(self, db: Connection) -> bool:
        return dataset_cases.latest(db, self._dataset.dataset_id) == self._previous

    def _previous_cases(self, db: Connection, split: str | None = None) -> CaseSet | None:
        """A dataset with no whole version has only the records that were created singly."""
        dataset = rows.get(db, DATASETS, self._dataset.dataset_id)
        if dataset and (self._previous or not self._dataset.is_imported):
            return CaseSet(dataset, self._previous, split=split)
        return None

    def _result(self, version: DatasetVersion, db: Connection) -> DatasetImport:
        dataset = rows.load(db, DATASETS, self._dataset.dataset_id)
        cases, previous = CaseSet(dataset, version), self._previous_cases(db)
        is_new = version != self._previous
        return DatasetImport(
            name=dataset.name,
            dataset_id=dataset.dataset_id,
            dataset_version_id=version.dataset_version_id,
            is_new_version=is_new,
            cases=CaseSet(dataset, version, with_unversioned=False).count(db),
            added=self._added,
            duplicates=self._stage.duplicates,
            removed=previous.count_missing_from(db, cases) if previous and is_new else 0,
            splits=cases.named_splits(db),
        )

    def _warn_if_most_were_dropped(self, result: DatasetImport, split: str | None) -> None:
        def count(db: Connection) -> int:
            previous = self._previous_cases(db, split)
            return previous.count(db) if previous else 0

        if (
            self._previous
            and result.removed
            and 2 * result.removed > (had := self._steps.read(count))
        ):
            part = f"split {split!r} of dataset" if split else "dataset"
            warn(
                f"The new version of {part} {result.name!r} drops {result.removed:,} of its "
                f"{had:,} cases. They are still in version {self._previous.dataset_version_id}. "
                "To keep a dataset's cases, use datasets.append() or --append."
            )

    def _warn_if_splits_overlap(self) -> None:
        if shared := self._stage.count_in_several_splits():
            warn(
                f"Dataset {self._dataset.name!r} has {shared:,} of these cases in more than one "
                "split. A result on such a case counts in each of them."
            )


@dataclass(frozen=True)
class _Dataset:
    dataset_id: str
    name: str

    @property
    def is_imported(self) -> bool:
        return self.dataset_id == dataset_cases.dataset_id_for(self.name)

    @property
    def scope(self) -> str:
        """What its IDs are derived from. Datasets made with `create` may share a name."""
        return self.name if self.is_imported else self.dataset_id


@contextmanager
def new_version(
    steps: Steps, dataset: str | DataSet, progress: Progress | None = None
) -> Iterator[NewVersion]:
    """For an existing dataset, or the imported one of this name, which is created if need be."""
    if isinstance(dataset, DataSet):
        target = _Dataset(dataset.dataset_id, dataset.name)
    else:
        name = ID.encode(dataset, "name")[1]
        target = _Dataset(dataset_cases.dataset_id_for(name), name)
    with staging(target.scope) as stage:
        yield NewVersion(steps, target, stage, steps.reporter(progress))


class _Writer:
    """Writes a staged version in many commits. Readers ignore it until it has its last member."""

    def __init__(self, dataset: _Dataset, stage: Stage, contents: Contents, id: str) -> None:
        self.added = 0
        self._dataset, self._stage = dataset, stage
        self._dataset_row = DATASETS.new({"dataset_id": dataset.dataset_id, "name": dataset.name})
        self._contents, self._id = contents, id

    def write(
        self, steps: Steps, report: Progress, may_finish: Callable[[Connection], bool] | None
    ) -> DatasetVersion | None:
        """Returns the latest version, or None if `may_finish` refused the last commit."""
        last: list[_Insert] = []
        if not steps.read(self._is_stored):
            cases, done = self._contents.cases, 0
            total = self._stage.received + self._contents.details + cases
            for batch in batches(chain(self._records(), self._details(), self._members()), _size):
                if last:
                    steps.write(partial(self._insert, last))
                    done += len(last)
                    report("Storing", done * cases // total, cases)
                last = batch

        def finish(db: Connection) -> DatasetVersion | None:
            if may_finish and not may_finish(db):
                return None
            self._insert(last, db)
            return rows.load(db, DATASET_VERSIONS, self._make_latest(db))

        if version := steps.write(finish):
            report("Storing", self._contents.cases, self._contents.cases)
        return version

    def _is_stored(self, db: Connection) -> bool:
        stored = rows.get(db, DATASET_VERSIONS, self._id)
        return bool(
            stored and dataset_cases.is_whole(db, stored) and dataset_cases.has_details(db, stored)
        )

    def _records(self) -> Iterator[_Insert]:
        shared = (self._dataset.dataset_id, stamp(now()))
        return ((_ADD_RECORD, shared + record) for record in self._stage.records())

    def _details(self) -> Iterator[_Insert]:
        for position, entry in enumerate(self._stage.entries() if self._contents.details else ()):
            if entry.split or entry.metadata:
                yield _ADD_DETAIL, (*self._row_at(position), *entry)

    def _members(self) -> Iterator[_Insert]:
        for position, record_id in enumerate(self._stage.members()):
            yield _ADD_MEMBER, (*self._row_at(position), record_id)

    def _row_at(self, position: int) -> tuple[str, str, int]:
        return f"{self._id[:-8]}{position:08x}", self._id, position

    def _insert(self, batch: list[_Insert], db: Connection) -> None:
        if not rows.exists(db, DATASETS, self._dataset.dataset_id):
            rows.create(db, DATASETS, self._dataset_row)
        if not rows.exists(db, DATASET_VERSIONS, self._id):
            self._create_version(db, self._id)
        for sql, inserts in groupby(batch, itemgetter(0)):
            written = db.executemany(sql, map(itemgetter(1), inserts)).rowcount
            self.added += written if sql is _ADD_RECORD else 0

    def _make_latest(self, db: Connection) -> str:
        """A file that was changed back gets a version that points at the earlier one.

        Unlike a new time on the earlier one, which may be a teammate's row, this syncs.
        """
        latest = dataset_cases.latest(db, self._dataset.dataset_id)
        version_id = latest.dataset_version_id if latest else self._id
        if latest and dataset_cases.content_id(latest) != self._id:
            while rows.exists(db, DATASET_VERSIONS, version_id):
                version_id = derived_id("DatasetVersion", self._dataset.scope, self._id, version_id)
            self._create_version(db, version_id, same_as=self._id)
        return version_id

    def _create_version(self, db: Connection, version_id: str, **notes: object) -> None:
        digest, cases, details = self._contents
        if details:
            notes["details"] = details
        version = {
            "dataset_version_id": version_id,
            "dataset_id": self._dataset.dataset_id,
            "name": self._dataset.name,
            "snapshot_metadata": {"cases": cases, "lucky_digest": digest, **notes},
            "created_at": self._after_every_version(db),
        }
        rows.create(db, DATASET_VERSIONS, DATASET_VERSIONS.new(version))

    def _after_every_version(self, db: Connection) -> datetime:
        """Now, unless a teammate's clock runs ahead of ours."""
        newest = list_versions(db, self._dataset.dataset_id, limit=1)
        return max([now(), *(each.created_at + timedelta(microseconds=1) for each in newest)])


def _size(insert: _Insert) -> int:
    return sum(map(length_hint, insert[1]))
