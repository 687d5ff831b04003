"""`store.privacy`: which workflows stay on the laptop, and what is redacted from the rest."""

from dataclasses import dataclass
from sqlite3 import Connection

from lucky_local._core.operation import Write, store_method
from lucky_schema.errors import InvalidInput
from lucky_schema.kinds import refuse
from lucky_sync.privacy import rules


@dataclass(frozen=True)
class PrivacyRules:
    workflows: tuple[str, ...]
    """The workflows that stay local."""
    patterns: tuple[str, ...]
    """The regular expressions to redact."""
    builtin: bool
    """Whether well-known API key formats and secret environment variables are redacted too."""
    threads: tuple[str, ...] = ()
    """The checkpoint threads that stay local by a rule of their own."""


def _public(stored: rules.Rules) -> PrivacyRules:
    return PrivacyRules(stored.workflows, stored.patterns, stored.builtin, stored.threads)


@store_method("privacy.rules")
def load_rules(db: Connection) -> PrivacyRules:
    """The rules in force. They are kept in the file, so every process that syncs it obeys them."""
    return _public(rules.load(db))


@store_method("privacy.keep_local")
def keep_local(
    workflow_id: str | None = None, *, thread_id: str | int | None = None
) -> Write[PrivacyRules]:
    """Never send this workflow or checkpoint thread. It need not exist yet.

    A workflow's rule covers every row that belongs to it, and the threads that were saved inside
    its invocations. Rows that were already sent stay on the server.
    """
    db = yield
    return _set_local(db, workflow_id, thread_id, True)


@store_method("privacy.share")
def share(
    workflow_id: str | None = None, *, thread_id: str | int | None = None
) -> Write[PrivacyRules]:
    """Undo `keep_local`. The next sync sends the workflow's or thread's rows."""
    db = yield
    return _set_local(db, workflow_id, thread_id, False)


def _set_local(
    db: Connection, workflow_id: str | None, thread_id: str | int | None, local: bool
) -> PrivacyRules:
    if workflow_id is not None and thread_id is None:
        return _public(rules.keep_local(db, workflow_id, local))
    if workflow_id is None and thread_id is not None:
        name = str(thread_id) if isinstance(thread_id, int) else thread_id  # as LangGraph takes it
        return _public(rules.keep_thread_local(db, name, local))
    raise InvalidInput("Name either a workflow or a thread.", "workflow_id")


@store_method("privacy.redact")
def redact(pattern: str) -> Write[PrivacyRules]:
    """Send [REDACTED] in place of text that matches a regular expression. The file keeps it."""
    db = yield
    return _public(rules.redact(db, pattern))


@store_method("privacy.unredact")
def unredact(pattern: str) -> Write[PrivacyRules]:
    """Remove a pattern. Rows that were already sent stay as they are."""
    db = yield
    return _public(rules.redact(db, pattern, False))


@store_method("privacy.set_builtin")
def set_builtin(enabled: bool) -> Write[PrivacyRules]:
    """Turn the redaction of API key formats and environment secrets on or off. It starts on."""
    if not isinstance(enabled, bool):
        refuse("enabled", "True or False", enabled)
    db = yield
    return _public(rules.use_builtin(db, enabled))
