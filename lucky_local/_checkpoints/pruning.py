"""Removing checkpoints from the local file only, without changing the state of the rest."""

from collections import defaultdict
from collections.abc import Callable, Collection
from sqlite3 import Connection
from typing import NamedTuple

from lucky_schema import checkpoints
from lucky_schema.checkpoints import BLOBS, CHECKPOINTS, IS_SHOWN, UNDER, WRITES
from lucky_schema.checkpoints.content import unpack


class _Link(NamedTuple):
    row_id: str
    parent_id: str | None
    run_id: str | None
    is_shown: bool
    channels: frozenset[str]


_Namespace = dict[str, _Link]
"""By checkpoint ID."""


def keep_latest(db: Connection, thread_ids: Collection[str]) -> None:
    for thread_id in thread_ids:
        if lineage := checkpoints.live_lineage(db, thread_id):
            _prune(db, lineage, thread_id, lambda shown: sorted(shown)[-1:])


def keep_none(db: Connection, thread_ids: Collection[str]) -> None:
    for thread_id in thread_ids:
        if lineage := checkpoints.live_lineage(db, thread_id):
            for table in checkpoints.CONTENTS:
                checkpoints.remove(db, table, checkpoints.ids_in(db, table, lineage))


def drop_runs(db: Connection, run_ids: set[str]) -> None:
    def others(shown: _Namespace) -> list[str]:
        return [name for name, link in shown.items() if link.run_id not in run_ids]

    sql = "SELECT DISTINCT lineage_id, thread_id FROM checkpoints WHERE run_id = ?"
    for lineage, thread_id in {row for run_id in run_ids for row in db.execute(sql, (run_id,))}:
        _prune(db, lineage, thread_id, others)


def _prune(
    db: Connection, lineage: str, thread_id: str, choose: Callable[[_Namespace], list[str]]
) -> None:
    namespaces: dict[str, _Namespace] = defaultdict(dict)
    declared: dict[str, set[str]] = defaultdict(set)
    filled: dict[str, set[str]] = defaultdict(set)
    writes: dict[tuple[str, str], list[str]] = defaultdict(list)
    head = "SELECT checkpoint_ns, checkpoint_id, content, id"
    sql = f"{head}, parent_checkpoint_id, run_id, {IS_SHOWN} FROM checkpoints WHERE {UNDER}"
    for namespace, name, packed, row_id, parent_id, run_id, shown in db.execute(sql, (lineage,)):
        content = unpack(packed, thread_id)
        channels = frozenset(entry.channel for entry in content.entries[2:])
        namespaces[namespace][name] = _Link(row_id, parent_id, run_id, shown, channels)
        declared[namespace].update(content.note)
        filled[namespace] |= channels
    sql = f"{head} FROM checkpoint_writes WHERE {UNDER}"
    for namespace, name, packed, row_id in db.execute(sql, (lineage,)):
        writes[namespace, name].append(row_id)
        filled[namespace].update(entry.channel for entry in unpack(packed, thread_id).entries)

    for namespace, links in namespaces.items():
        kept = set(choose({name: link for name, link in links.items() if link.is_shown}))
        needed = _replayed_by(kept, links, declared[namespace] & filled[namespace]) - kept
        hide = "INSERT OR IGNORE INTO lucky_hidden_checkpoints VALUES (?)"
        db.executemany(hide, [(links[name].row_id,) for name in needed])
        gone = links.keys() - kept - needed
        checkpoints.remove(db, CHECKPOINTS, [links[name].row_id for name in gone])
        checkpoints.remove(db, WRITES, [row for name in gone for row in writes[namespace, name]])
    unused = set(checkpoints.ids_in(db, BLOBS, lineage)) - checkpoints.blobs_in_use(db, lineage)
    checkpoints.remove(db, BLOBS, unused)


def _replayed_by(kept: set[str], links: _Namespace, delta_channels: set[str]) -> set[str]:
    """A delta channel is rebuilt from its ancestors' writes, back to one that holds its value."""
    needed: set[str] = set()
    for channel in delta_channels:
        passed: set[str] = set()
        for link in (links[name] for name in kept):
            while channel not in link.channels and (parent := link.parent_id) in links:
                if parent in passed:
                    break
                passed.add(parent)
                link = links[parent]
        needed |= passed
    return needed
