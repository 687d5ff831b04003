"""Truncates text between words, since half of an API key would no longer be redacted."""

import re
import string

_WORD = string.ascii_letters + string.digits + "_-.+/="
_MAX_KEY_LENGTH = 8192
"""A longer run of word characters is data, and is cut wherever the limit falls."""
_END_OF_PRIVATE_KEY = re.compile(
    r"[A-Z -]{0,50}?(?:[A-Za-z0-9+/=\s]|\\[nr])*+-----END [A-Z ]{0,20}PRIVATE KEY-----"
)


def keep_start(text: str, length: int) -> str:
    """At most the first `length` characters."""
    kept = text[:length]
    if len(text) <= length or text[length] not in _WORD:
        return kept
    whole_words = kept.rstrip(_WORD)
    return whole_words if whole_words and len(kept) - len(whole_words) <= _MAX_KEY_LENGTH else kept


def keep_end(text: str, length: int) -> str:
    """At most the last `length` characters."""
    if len(text) <= length:
        return text
    kept = text[-length:]
    if key := _END_OF_PRIVATE_KEY.match(kept):
        return kept[key.end() :]
    return keep_start(text[: -length - 2 : -1], length)[::-1]
