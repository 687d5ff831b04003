"""`store.privacy`: which workflows stay on the laptop, and what is redacted from the rest."""

from dataclasses import dataclass
from sqlite3 import Connection

from lucky_local._core.operation import Write, store_method
from lucky_schema.kinds import refuse
from lucky_sync.privacy import rules


@dataclass(frozen=True)
class PrivacyRules:
    workflows: tuple[str, ...]
    """The workflows that stay local."""
    patterns: tuple[str, ...]
    """The regular expressions to redact."""
    builtin: bool
    """Whether well-known API key formats are redacted too."""


def _public(stored: rules.Rules) -> PrivacyRules:
    return PrivacyRules(stored.workflows, stored.patterns, stored.builtin)


@store_method("privacy.rules")
def load_rules(db: Connection) -> PrivacyRules:
    """The rules in force. They are kept in the file, so every process that syncs it obeys them."""
    return _public(rules.load(db))


@store_method("privacy.keep_local")
def keep_local(workflow_id: str) -> Write[PrivacyRules]:
    """Never send this workflow or any row that belongs to it. It need not exist yet.

    Rows that were already sent stay on the server.
    """
    db = yield
    return _public(rules.keep_local(db, workflow_id))


@store_method("privacy.share")
def share(workflow_id: str) -> Write[PrivacyRules]:
    """Undo `keep_local`. The next sync sends the workflow's rows."""
    db = yield
    return _public(rules.keep_local(db, workflow_id, False))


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
    """Turn the redaction of well-known API key formats on or off. It starts on."""
    if not isinstance(enabled, bool):
        refuse("enabled", "True or False", enabled)
    db = yield
    return _public(rules.use_builtin(db, enabled))
