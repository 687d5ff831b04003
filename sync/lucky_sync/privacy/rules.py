"""Stores the keep-local and redaction rules in the file, where every sync process reads them."""

import re
from collections.abc import Callable, Iterable
from dataclasses import asdict, dataclass, replace
from sqlite3 import Connection
from typing import Any

from lucky_schema.catalog import Table
from lucky_schema.checkpoints import LINEAGES, live_lineage
from lucky_schema.errors import InvalidInput
from lucky_schema.kinds import ID, TEXT
from lucky_sync.local import outbox, state
from lucky_sync.privacy import fingerprints
from lucky_sync.privacy.key_formats import KEY_FORMATS
from lucky_sync.privacy.redact import Redactor

MAX_PATTERN_LENGTH = 2000

_WORKFLOWS = """SELECT each.value FROM lucky_state, json_each(lucky_state.value, '$.workflows') each
    WHERE lucky_state.key = 'privacy'"""
_THREADS = _WORKFLOWS.replace("$.workflows", "$.threads")


def _in_local_workflow(table: Table[Any]) -> str:
    """Correlated subqueries, so that the cost does not grow with the size of the workflow."""
    path = table.path_to("Workflow")
    if path is None:
        return "0"
    if len(path) < 2:
        return f'{table.quoted}."{path[0].column if path else table.key}" IN ({_WORKFLOWS})'
    column, owner = path[0]
    return f"""EXISTS (SELECT 1 FROM {owner.quoted}
        WHERE {owner.quoted}."{owner.key}" = {table.quoted}."{column}"
            AND {_in_local_workflow(owner)})"""


def _in_local_thread(table: Table[Any]) -> str:
    """A thread stays local by its own rule, or if it was saved inside a local workflow."""
    lineage = f"{table.quoted}.{'id' if table is LINEAGES else 'lineage_id'}"
    thread = f"{table.quoted}.thread_id"
    if not table.is_system:
        thread = f"{table.quoted}.id"
        lineage = f"""(SELECT live.id FROM checkpoint_lineages AS live
            WHERE live.thread_id = {thread} AND live.status = 'live')"""
    condition = f"""({thread} IN ({_THREADS}) OR EXISTS (SELECT 1 FROM lucky_thread_workflows AS w
        WHERE w.lineage_id = {lineage} AND w.workflow_id IN ({_WORKFLOWS})))"""
    if table is LINEAGES:  # deleting a thread must still remove what was sent before the rule
        condition += f""" AND NOT (status = 'deleted' AND EXISTS (
            SELECT 1 FROM lucky_ledger WHERE tbl = '{table.name}' AND row_id = {lineage}))"""
    return condition


@dataclass(frozen=True)
class Rules:
    workflows: tuple[str, ...] = ()
    """Workflows that stay local."""
    patterns: tuple[str, ...] = ()
    """Regular expressions to redact."""
    builtin: bool = True
    """Whether well-known API key formats and secret environment variables are redacted too."""
    threads: tuple[str, ...] = ()
    """Checkpoint threads that stay local."""

    def private_when(self, table: Table[Any]) -> str:
        """The SQL condition under which a row of `table` stays local."""
        if (self.workflows or self.threads) and (table.is_system or table.name == "agent_threads"):
            return _in_local_thread(table)
        return _in_local_workflow(table) if self.workflows else "0"

    @property
    def all_patterns(self) -> list[str]:
        return [*(KEY_FORMATS if self.builtin else ()), *self.patterns]


def load(db: Connection) -> Rules:
    stored = state.get(db, "privacy", {})
    workflows, patterns, threads = (
        tuple(stored.get(name, ())) for name in ("workflows", "patterns", "threads")
    )
    return Rules(workflows, patterns, stored.get("builtin", True), threads)


def redactor(db: Connection, rules: Rules) -> Redactor:
    """What a push from this process redacts."""
    from lucky_sync.privacy import environment  # dotenv is not needed to open a store

    values = environment.secret_values() if rules.builtin else ()
    return Redactor(rules.all_patterns, values, fingerprints.scrubber(db))


def _save(db: Connection, rules: Rules) -> Rules:
    state.put(db, "privacy", asdict(rules))
    outbox.release(db, "why IN ('private', 'waiting')")  # the next push sorts them again
    return rules


def _with(items: tuple[str, ...], item: str, present: bool, noun: str) -> tuple[str, ...]:
    if present:
        return tuple(dict.fromkeys((*items, item)))
    if item not in items:
        raise InvalidInput(f"No rule names the {noun} {item!r}. `lucky privacy` lists them.", noun)
    return tuple(other for other in items if other != item)


def keep_local(db: Connection, workflow_id: str, local: bool = True) -> Rules:
    """The workflow need not exist yet, so that a rule can come before the first row."""
    rules, workflow_id = load(db), ID.encode(workflow_id, "workflow_id")[1]
    workflows = _with(rules.workflows, workflow_id, local, "workflow")
    return _save(db, replace(rules, workflows=workflows))


def keep_thread_local(db: Connection, thread_id: str, local: bool = True) -> Rules:
    rules, thread_id = load(db), ID.encode(thread_id, "thread_id")[1]
    return _save(db, replace(rules, threads=_with(rules.threads, thread_id, local, "thread")))


def redact(db: Connection, pattern: str, redacted: bool = True) -> Rules:
    rules, pattern = load(db), TEXT.encode(pattern, "pattern")[1]
    if len(pattern) > MAX_PATTERN_LENGTH:
        raise InvalidInput(f"pattern is longer than {MAX_PATTERN_LENGTH:,} characters.", "pattern")
    try:
        matches_nothing = re.fullmatch(pattern, "")
    except (re.error, RecursionError, OverflowError) as error:
        raise InvalidInput(f"pattern is no regular expression: {error}.", "pattern") from None
    if matches_nothing:
        raise InvalidInput("pattern matches empty text. Use + in place of *.", "pattern")
    return _save(db, replace(rules, patterns=_with(rules.patterns, pattern, redacted, "pattern")))


def use_builtin(db: Connection, builtin: bool) -> Rules:
    return _save(db, replace(load(db), builtin=builtin))


def rewrite(
    db: Connection, new_id: Callable[[str], str], new_pattern: Callable[[str], str | None]
) -> None:
    """Change the IDs and patterns that the rules hold. A pattern that becomes None is dropped."""
    old = load(db)
    patterns = tuple(filter(None, map(new_pattern, old.patterns)))
    # A thread whose ID could not change must stay covered.
    kept = [name for name in old.threads if live_lineage(db, name)]
    threads = tuple(dict.fromkeys((*map(new_id, old.threads), *kept)))
    new = replace(
        old, workflows=tuple(map(new_id, old.workflows)), patterns=patterns, threads=threads
    )
    if new != old:
        _save(db, new)
    used = [list(filter(None, map(new_pattern, it))) for it in state.get(db, "patterns_used", [])]
    state.put(db, "patterns_used", used or None)


def mark_masked(db: Connection, keys: Iterable[outbox.Key]) -> None:
    """Record that the server's copies may have markers which no stored pattern explains."""
    db.executemany("INSERT OR IGNORE INTO lucky_masked VALUES (?, ?)", keys)


def is_masked(db: Connection, key: outbox.Key) -> bool:
    sql = f"SELECT 1 FROM lucky_masked WHERE {outbox.ONE_ROW}"
    return db.execute(sql, key).fetchone() is not None


def record_patterns_used(db: Connection, rules: Rules) -> None:
    """Remember each set of patterns that rows went up under, to recognise those rows later."""
    used = state.get(db, "patterns_used", [])
    if rules.all_patterns not in used:
        state.put(db, "patterns_used", [*used, rules.all_patterns])


def redactors_used(db: Connection) -> list[Redactor]:
    return [Redactor(patterns) for patterns in state.get(db, "patterns_used", [])]
