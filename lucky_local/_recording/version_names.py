"""Names of versions: movable labels that stand in for a version's ID.

Naming appends a `VersionName` row that lists the rows it replaces, and a name points at the rows
that nothing replaces. No clock takes part. So when two teammates give one name to different
versions without seeing each other's, both rows stand, and the name is ambiguous until one of them
gives it again.
"""

import json
from collections import defaultdict
from collections.abc import Iterable
from sqlite3 import Connection
from typing import NamedTuple, overload

from lucky_local._core.formatting import short
from lucky_schema.catalog import Draft, table_of
from lucky_schema.engine import rows
from lucky_schema.errors import CallSite, InvalidInput, NotFound, warn
from lucky_schema.ids import derived_id
from lucky_schema.kinds import ID
from lucky_schema.tables import VersionName, WorkflowVersion

NAMES = table_of(VersionName)
_VERSIONS = table_of(WorkflowVersion)
_MAX_OFFERED = 10

_CURRENT = """SELECT name_id, workflow_id, name, wf_version_id FROM "VersionName"
    WHERE ({condition}) AND name_id NOT IN (
        SELECT replaced.value FROM "VersionName" AS later, json_each(later.replaces) AS replaced
        WHERE later.name IN (SELECT name FROM "VersionName" WHERE {condition}))
    ORDER BY created_at DESC, name_id"""


class _Name(NamedTuple):
    name_id: str
    workflow_id: str
    name: str
    wf_version_id: str


def _current(db: Connection, condition: str, *parameters: str) -> list[_Name]:
    """The rows that nothing replaces, newest first. `condition` numbers its parameters."""
    return [_Name(*row) for row in db.execute(_CURRENT.format(condition=condition), parameters)]


def give(db: Connection, version: WorkflowVersion, name: str, site: CallSite | None = None) -> None:
    """Point `name` at the version, and warn if that takes it from another."""
    version_id, workflow_id = version.wf_version_id, version.workflow_id
    before = _current(db, "name = ?1 AND workflow_id = ?2", name, workflow_id)
    others = sorted({each.wf_version_id for each in before} - {version_id})
    if before and not others:
        return
    if name != version_id and rows.exists(db, _VERSIONS, name):
        raise InvalidInput(f"name {name!r} is the ID of another version. Choose another.", "name")
    columns = {
        "workflow_id": workflow_id,
        "name": name,
        "wf_version_id": version_id,
        "replaces": sorted(each.name_id for each in before),
    }
    rows.create(db, NAMES, NAMES.new({"name_id": derived_id("VersionName", columns), **columns}))
    if others:
        warn(
            f"The name {name!r} moved from version {' and '.join(map(short, others))} to "
            f"{short(version_id)}, which has another config. Earlier results stay with the "
            "version that made them.",
            site,
        )


def named(db: Connection, name: str, workflow_id: str | None = None) -> str | None:
    """The ID of the version called `name` or `workflow/name`, or None.

    If several workflows use the name, that of `workflow_id` wins.
    """
    found = _current(db, "name = ?1", name)
    if not found and "/" in name:
        found = _current(db, "workflow_id || '/' || name = ?1", name)
    found = [each for each in found if each.workflow_id == workflow_id] or found
    candidates = {each.wf_version_id: f"{each.workflow_id}/{each.name}" for each in found}
    if len(candidates) > 1:
        listed = ", ".join(f"{key} ({label})" for key, label in sorted(candidates.items()))
        if len(set(candidates.values())) > 1:
            advice = f"Give the ID, or the workflow too, as in {min(candidates.values())!r}."
        else:
            advice = "Give the ID, or settle the name by calling store.version() with it again."
        raise InvalidInput(f"The name {name!r} is ambiguous: it names {listed}. {advice}", "name")
    return next(iter(candidates), None)


@overload
def id_for(db: Connection, version: None, workflow_id: str | None = None) -> None: ...
@overload
def id_for(
    db: Connection, version: WorkflowVersion | str, workflow_id: str | None = None
) -> str: ...
def id_for(
    db: Connection, version: WorkflowVersion | str | None, workflow_id: str | None = None
) -> str | None:
    """The ID that a version, an ID or a name stands for. Anything unknown comes back as it is."""
    if version is None:
        return None
    if isinstance(version, WorkflowVersion):
        return version.wf_version_id
    given: str = ID.encode(version, "wf_version_id")[1]
    return given if rows.exists(db, _VERSIONS, given) else named(db, given, workflow_id) or given


def resolve(db: Connection, version: WorkflowVersion | str, workflow_id: str | None = None) -> str:
    """Like `id_for`, but raises `NotFound` unless the version is stored."""
    version_id = id_for(db, version, workflow_id)
    if not rows.exists(db, _VERSIONS, version_id):
        raise NotFound(f"{rows.missing(_VERSIONS, version_id)}{hint(db)}")
    return version_id


def hint(db: Connection) -> str:
    """A sentence to add to an error about an unknown version, if there are names to offer."""
    names = list(dict.fromkeys(each.name for each in _current(db, "1")))
    more = " and more" if len(names) > _MAX_OFFERED else ""
    return f" The names in use are {', '.join(names[:_MAX_OFFERED])}{more}." if names else ""


def replace_in(db: Connection, draft: Draft, column: str, workflow_id: str | None = None) -> bool:
    """Put the version's ID where a draft's column holds its name. Returns whether it did."""
    given = draft.values.get(column)
    version_id = id_for(db, given, workflow_id)
    draft.put(column, version_id)
    return bool(version_id != given)


def has_moved_to(db: Connection, wf_version_id: str) -> bool:
    """Whether the version took any of its names from another."""
    sql = 'SELECT 1 FROM "VersionName" WHERE wf_version_id = ? AND json_array_length(replaces)'
    return db.execute(sql, (wf_version_id,)).fetchone() is not None


def names_of(db: Connection, version_ids: Iterable[str]) -> dict[str, list[str]]:
    """The current names of those versions that have any, the last given first."""
    wanted = json.dumps(list(version_ids))
    names: dict[str, list[str]] = defaultdict(list)
    for each in _current(db, "wf_version_id IN (SELECT value FROM json_each(?1))", wanted):
        if each.name not in names[each.wf_version_id]:
            names[each.wf_version_id].append(each.name)
    return dict(names)


def name_of(db: Connection, version_ids: Iterable[str]) -> dict[str, str]:
    """The name to show for each of those versions that has one."""
    return {version_id: names[0] for version_id, names in names_of(db, version_ids).items()}
