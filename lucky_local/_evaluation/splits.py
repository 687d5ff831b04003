"""Choosing the split that an answer is based on, so that training cases do not inflate it.

The server's `lucky_private.split_priority` repeats the order of preference.
"""

import json
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from sqlite3 import Connection

from lucky_local._datasets.cases import ALL, CaseSet, content_id
from lucky_local._datasets.records import list_versions
from lucky_schema.errors import NotFound
from lucky_schema.kinds import TEXT

SplitsByCase = Mapping[str, Collection[str]]

_PRIORITY = {
    **dict.fromkeys(("val", "valid", "validation", "dev", "eval"), 0),
    **dict.fromkeys(("test", "testing"), 1),
    **dict.fromkeys(("train", "training"), 3),
}
_OTHER = 2

_DATASETS_WITH_SPLITS = """SELECT DISTINCT dataset_id FROM "DatasetVersion" AS version
    WHERE EXISTS (SELECT 1 FROM "DatasetCaseDetail"
        WHERE dataset_version_id = version.dataset_version_id AND split IS NOT NULL)"""
_OF_DATASET = """SELECT dataset_record_id FROM "DatasetRecord"
    WHERE +dataset_id = ? AND dataset_record_id IN (SELECT value FROM json_each(?))"""
_MEMBERS = 'SELECT dataset_record_id FROM "DatasetVersionRecord" WHERE dataset_version_id = ?'
_SPLITS = """SELECT dataset_record_id, split FROM "DatasetCaseDetail"
    WHERE dataset_version_id = ? AND split IS NOT NULL"""


@dataclass(frozen=True)
class Selection:
    """The cases to use. `split` is what to call them: None where no case has a split.

    `is_validation` unless the caller asked for another split.
    """

    split: str | None
    is_validation: bool
    _splits: SplitsByCase
    _chosen: frozenset[str] | None
    _with_unsplit: bool

    def __contains__(self, case: object) -> bool:
        if self._chosen is None:
            return True
        splits = self._splits.get(str(case))
        return not self._chosen.isdisjoint(splits) if splits else self._with_unsplit


def of_cases(db: Connection, case_ids: Iterable[str]) -> SplitsByCase:
    """Each case's splits in the newest version of its dataset that has the case."""
    splits, wanted = defaultdict(list), json.dumps(list(case_ids))
    for (dataset_id,) in db.execute(_DATASETS_WITH_SPLITS).fetchall():
        remaining = {case for (case,) in db.execute(_OF_DATASET, (dataset_id, wanted))}
        for version_id in dict.fromkeys(map(content_id, list_versions(db, dataset_id))):
            if not remaining:
                break
            for case, split in db.execute(_SPLITS, (version_id,)):
                if case in remaining:
                    splits[case].append(split)
            remaining -= {case for (case,) in db.execute(_MEMBERS, (version_id,))}
    return splits


def of_dataset(db: Connection, cases: CaseSet) -> SplitsByCase:
    """Each case's splits in one version of a dataset."""
    splits = defaultdict(list)
    for case, split, _ in cases.entries(db):
        if split is not None:
            splits[case].append(split)
    return splits


def select(splits: SplitsByCase, ran: Iterable[str], split: str | None) -> Selection:
    """The split asked for, or else the best that the cases which `ran` have.

    That is validation, else test, else any that is not training. Cases without a split are kept.
    """
    if split is None:
        present = {name for case in ran for name in splits.get(case, ())}
        best = min(map(priority, present), default=None)
        chosen = frozenset(name for name in present if priority(name) == best)
        return Selection(", ".join(sorted(chosen)) or None, True, splits, chosen or None, True)
    split = TEXT.encode(split, "split")[1]
    if split == ALL:
        return Selection(ALL, False, splits, None, True)
    known = {name for names in splits.values() for name in names}
    if split in known:
        return Selection(split, priority(split) == 0, splits, frozenset([split]), False)
    advice = f"Choose from {', '.join([*sorted(known), ALL])}." if known else "They have no splits."
    raise NotFound(f"None of these cases is in a split named {split!r}. {advice}")


def priority(split: str) -> int:
    """Lower is preferred."""
    return _PRIORITY.get(split.lower(), _OTHER)
