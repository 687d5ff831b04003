"""Redacts secrets from rows before a push, and replaces NUL, which Postgres cannot store."""

import re
from collections.abc import Iterable
from functools import cache
from typing import Any

from lucky_schema import jsonvalue
from lucky_schema.catalog import Column, Record, Table
from lucky_schema.jsonvalue import REPLACEMENT
from lucky_schema.kinds import TEXT

MARK = "[REDACTED]"

# Not inside a word. A quoted log or URL may have an escape such as \n or %3D just before a key.
_AFTER_ESCAPE = r"(?<=\\[nrt])|(?<=%[0-9A-F]{2})"
_START = rf"(?:(?<![A-Za-z0-9])|{_AFTER_ESCAPE})"
KEY_FORMATS = {
    # OpenAI, Anthropic, OpenRouter, DeepSeek. Unlike a slug, a key has a digit or a capital, and
    # is very long or has a long stretch without a dash.
    rf"(?a){_START}sk-"
    r"(?=[\w-]{0,60}[0-9A-Z])(?=[\w-]{60}|[\w-]{0,40}?[A-Za-z0-9]{20})[\w-]{20,}": ("sk-",),
    _START + r"[sr]k_(?:live|test)_[A-Za-z0-9]{16,}": ("k_live_", "k_test_"),  # Stripe
    _START + r"gsk_[A-Za-z0-9]{30,}": ("gsk_",),  # Groq
    _START + r"xai-[A-Za-z0-9]{30,}": ("xai-",),
    _START + r"hf_[A-Za-z0-9]{30,}": ("hf_",),  # Hugging Face
    _START + r"lsv2_[a-z]{2}_[A-Za-z0-9_]{30,}": ("lsv2_",),  # LangSmith
    _START + r"(?:AKIA|ASIA)[A-Z0-9]{16}(?![A-Za-z0-9])": ("AKIA", "ASIA"),  # AWS
    _START + r"AIza[A-Za-z0-9_-]{35,}": ("AIza",),  # Google
    _START + r"gh[pousr]_[A-Za-z0-9]{30,}": ("ghp_", "gho_", "ghu_", "ghs_", "ghr_"),  # GitHub
    _START + r"github_pat_[A-Za-z0-9_]{30,}": ("b_pat_",),
    _START + r"glpat-[A-Za-z0-9_-]{20,}": ("glpat-",),  # GitLab
    _START + r"xox[abeprs]-[A-Za-z0-9-]{10,}": ("xox",),  # Slack
    _START + r"(?:sb_secret_[A-Za-z0-9_-]{16,}|sbp_[a-f0-9]{40})": ("sb_", "sbp_"),  # Supabase
    # JSON web tokens
    rf"(?a)(?:(?<![\w-])|{_AFTER_ESCAPE})"
    r"eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8,}+": (".eyJ",),
    # Text that only speaks of this header has no base64 after it.
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?=[\s\S]{0,150}?[A-Za-z0-9+/]{40})"
    r"(?:[A-Za-z0-9+/=\s:,]|\\[nr]|-(?!----))*+"
    r"(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?": ("PRIVATE KEY",),
}
"""Patterns, each with text of which a match must hold one. Looking for that is far quicker."""

_ID_LISTS = ("handoffs", "waiting_for")
_DSL_ID_KEYS = frozenset(
    (*_ID_LISTS, "node_id", "nodeId", "entryNodeId", "handOffs", "waitFor", "waitingFor")
)
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")


class Redactor:
    def __init__(self, patterns: Iterable[str] = ()) -> None:
        self.patterns = list(patterns)
        self._checks = [(re.compile(p), KEY_FORMATS.get(p, ("",))) for p in self.patterns]
        # An escape in stored JSON may hide a NUL, or a character of a key.
        hints = ["\\u", "\x00", *(hint for _, hints in self._checks for hint in hints)]
        self._hints = tuple(dict.fromkeys(hints))

    def may_change(self, text: str) -> bool:
        return any(map(text.__contains__, self._hints))

    def text(self, text: str) -> str:
        for pattern, hints in self._checks:
            if any(map(text.__contains__, hints)):
                text = pattern.sub(_mark, text)
        return _UNSTORABLE.sub(REPLACEMENT, text)

    def json(self, value: Any, id_keys: frozenset[str] = frozenset()) -> Any:
        if isinstance(value, str):
            return self.text(value)
        if isinstance(value, list):
            return [self.json(item, id_keys) for item in value]
        if not isinstance(value, dict):
            return value
        members: dict[str, Any] = {}
        for key, item in value.items():
            if (new_key := self.text(key)) != key:
                new_key = jsonvalue.free_key(new_key, members, value)
            members[new_key] = (NO_PATTERNS if key in id_keys else self).json(item, id_keys)
        return members

    def value(self, column: Column, stored: str) -> str:
        """One column's stored text as it goes up. The same object, if nothing changes."""
        names_rows = column.name.endswith("_id") or column.name in _ID_LISTS
        redactor = NO_PATTERNS if names_rows else self
        if not redactor.may_change(stored):
            return stored
        if not column.kind.holds_json:
            return stored if (text := redactor.text(stored)) == stored else text
        before = jsonvalue.parse_exactly(stored)
        after = redactor.json(before, _DSL_ID_KEYS if column.name == "dsl" else frozenset())
        return stored if after == before else jsonvalue.jsonb_text(after)

    def record(self, table: Table[Any], record: Record) -> Record:
        """A row as it goes up. The same object, if nothing changes."""
        redactor = NO_PATTERNS if table.is_system else self
        texts = [(c, v) for c in _free_text(table) if isinstance(v := record[c.name], str)]
        if not redactor.may_change(" ".join([text for _, text in texts])):
            return record
        changes = {c.name: new for c, text in texts if (new := redactor.value(c, text)) is not text}
        return record | changes if changes else record


NO_PATTERNS = Redactor()


def _mark(match: re.Match[str]) -> str:
    return MARK if match[0] else ""


@cache
def _free_text(table: Table[Any]) -> list[Column]:
    return [c for c in table.columns.values() if c.kind is TEXT or c.kind.holds_json]
