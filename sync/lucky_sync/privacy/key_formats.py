"""The regular expressions for well-known API keys, tokens and private keys."""

# A key does not start inside a word. But in a quoted log, a URL or coloured terminal output, the
# letter or digit before it may end an escape.
_AFTER_ESCAPE = "|".join(
    f"(?<={escape})"
    for escape in (
        *(r"\\[nrtbfv0]", r"\\[0-3][0-7]{2}", r"\\x[0-9A-Fa-f]{2}", r"\\u[0-9A-Fa-f]{4}"),
        *("%[0-9A-Fa-f]{2}", "%25[0-9A-Fa-f]{2}", "%2525[0-9A-Fa-f]{2}"),
        *(r"\[[mK]", r"[\[;]\d[mK]", r"[\[;]\d\dm", r"[\[;]\d\d\dm", r"\(B"),
    )
)
_HAS_DIGIT_OR_CAPITAL = r"(?=[\w-]{0,60}[0-9A-Z])"

# A key's prefix, the rest of it, and text of which a match must contain one.
_FORMATS: list[tuple[str, str, tuple[str, ...]]] = [
    # OpenAI, Anthropic, OpenRouter, DeepSeek. Unlike a slug, a key has a digit or a capital, and
    # is very long or has a long stretch without a dash.
    (
        "sk-",
        _HAS_DIGIT_OR_CAPITAL + r"(?=[\w-]{60}|[\w-]{0,40}?[A-Za-z0-9]{20})[\w-]{20,}",
        ("sk-",),
    ),
    ("csk-", "[A-Za-z0-9]{30,}", ("sk-",)),  # Cerebras
    ("[sr]k_", "(?:live|test)_[A-Za-z0-9]{16,}", ("k_live_", "k_test_")),  # Stripe
    ("gsk_", "[A-Za-z0-9]{30,}", ("gsk_",)),  # Groq
    ("xai-", "[A-Za-z0-9]{30,}", ("xai-",)),
    ("hf_", "[A-Za-z0-9]{30,}", ("hf_",)),  # Hugging Face
    ("lsv2_", "[a-z]{2}_[A-Za-z0-9_]{30,}", ("lsv2_",)),  # LangSmith
    ("tvly-", _HAS_DIGIT_OR_CAPITAL + r"[\w-]{24,}", ("tvly-",)),  # Tavily
    ("pplx-", "[A-Za-z0-9]{30,}", ("pplx-",)),  # Perplexity
    ("r8_", _HAS_DIGIT_OR_CAPITAL + r"[\w-]{30,}", ("r8_",)),  # Replicate
    ("nvapi-", _HAS_DIGIT_OR_CAPITAL + r"[\w-]{30,}", ("nvapi-",)),  # NVIDIA
    ("fw_", _HAS_DIGIT_OR_CAPITAL + "[A-Za-z0-9]{20,}", ("fw_",)),  # Fireworks
    ("(?:AKIA|ASIA)", "[A-Z0-9]{16}(?![A-Za-z0-9])", ("AKIA", "ASIA")),  # AWS
    ("AIza", "[A-Za-z0-9_-]{35,}", ("AIza",)),  # Google
    ("gh[pousr]_", "[A-Za-z0-9]{30,}", ("ghp_", "gho_", "ghu_", "ghs_", "ghr_")),  # GitHub
    ("github_pat_", "[A-Za-z0-9_]{30,}", ("b_pat_",)),
    ("glpat-", "[A-Za-z0-9_-]{20,}", ("glpat-",)),  # GitLab
    ("xox", "[abeprs]-[A-Za-z0-9-]{10,}", ("xox",)),  # Slack
    ("(?=sb)", "(?:sb_secret_[A-Za-z0-9_-]{16,}|sbp_[a-f0-9]{40})", ("sb_", "sbp_")),  # Supabase
]
_JSON_WEB_TOKEN = r"eyJ[\w-]{8,}+\.eyJ[\w-]{8,}+\.[\w-]{8,}+"
# Text that only mentions this header has no base64 after it.
_PRIVATE_KEY = (
    r"-----BEGIN [A-Z ]{0,20}PRIVATE KEY-----(?=[\s\S]{0,150}?[A-Za-z0-9+/]{40})"
    r"(?:[A-Za-z0-9+/=\s:,]|\\[nr]|-(?!----))*+"
    r"(?:-----END [A-Z ]{0,20}PRIVATE KEY-----)?"
)

KEY_FORMATS = {
    **{
        f"(?a)(?={prefix})(?:(?<![A-Za-z0-9])|{_AFTER_ESCAPE}){prefix}{rest}": hints
        for prefix, rest, hints in _FORMATS
    },
    rf"(?a)(?=eyJ)(?:(?<![\w-])|{_AFTER_ESCAPE}){_JSON_WEB_TOKEN}": (".eyJ",),
    _PRIVATE_KEY: ("PRIVATE KEY",),
}
"""Patterns and their hints. Searching for a hint is far quicker than running the pattern."""

_ENDINGS = {
    **{prefix.removeprefix("(?=sb)") + rest: hints for prefix, rest, hints in _FORMATS},
    _JSON_WEB_TOKEN: (".eyJ",),
}


def hints_for(pattern: str) -> tuple[str, ...]:
    """A file remembers the patterns of earlier releases too, which began differently."""
    if pattern in KEY_FORMATS:
        return KEY_FORMATS[pattern]
    start, escape, ending = pattern.partition("(?<=%[0-9A-F]{2}))")
    is_earlier = escape and start.removeprefix("(?a)").startswith("(?:(?<![")
    return _ENDINGS.get(ending, ("",)) if is_earlier else ("",)
