"""The values that the filters offer."""

from sqlite3 import Connection

from lucky_sync.local import owners, state


def workflow_ids(db: Connection) -> list[str]:
    return [key for (key,) in db.execute('SELECT wf_id FROM "Workflow" ORDER BY wf_id')]


def event_types(db: Connection) -> list[str]:
    """Skips through the index from each type to the next, however many audits there are."""
    sql = """WITH RECURSIVE types(name) AS (
            SELECT min(event_type) FROM task_audits
            UNION ALL SELECT (SELECT min(event_type) FROM task_audits WHERE event_type > name)
            FROM types WHERE name IS NOT NULL)
        SELECT name FROM types WHERE name IS NOT NULL"""
    return [name for (name,) in db.execute(sql)]


def owner_labels(db: Connection) -> dict[str, str]:
    """Each value for `owner=` with its label. Empty if all rows must be the user's own."""
    me = state.get(db, "link", {}).get("identity")
    teammates = sorted({member["email"] for member in owners.saved_members(db)} - {me})
    if not (teammates or state.get(db, "last_pull")):
        return {}
    return {owners.ME: "Mine", **{email: email for email in teammates}}
