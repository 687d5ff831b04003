"""Stores the keep-local and redaction rules in the file, where every sync process reads them."""

import re
from dataclasses import asdict, dataclass, replace
from sqlite3 import Connection
from typing import Any

from lucky_schema.catalog import Table
from lucky_schema.errors import InvalidInput
from lucky_schema.kinds import ID, TEXT
from lucky_sync.local import outbox, state
from lucky_sync.privacy.redact import KEY_FORMATS, Redactor

MAX_PATTERN_LENGTH = 2000

_WORKFLOWS = """SELECT each.value FROM lucky_state, json_each(lucky_state.value, '$.workflows') each
    WHERE lucky_state.key = 'privacy'"""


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


@dataclass(frozen=True)
class Rules:
    workflows: tuple[str, ...] = ()
    """Workflows that stay local."""
    patterns: tuple[str, ...] = ()
    """Regular expressions to redact."""
    builtin: bool = True
    """Whether well-known API key formats are redacted too."""

    def private_when(self, table: Table[Any]) -> str:
        """The SQL condition under which a row of `table` stays local."""
        return _in_local_workflow(table) if self.workflows else "0"

    @property
    def all_patterns(self) -> list[str]:
        return [*(KEY_FORMATS if self.builtin else ()), *self.patterns]


def load(db: Connection) -> Rules:
    stored = state.get(db, "privacy", asdict(Rules()))
    return Rules(tuple(stored["workflows"]), tuple(stored["patterns"]), stored["builtin"])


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


def record_patterns_used(db: Connection, rules: Rules) -> None:
    """Remember each set of patterns that rows went up under, to recognise those rows later."""
    used = state.get(db, "patterns_used", [])
    if rules.all_patterns not in used:
        state.put(db, "patterns_used", [*used, rules.all_patterns])


def redactors_used(db: Connection) -> list[Redactor]:
    return [Redactor(patterns) for patterns in state.get(db, "patterns_used", [])]
