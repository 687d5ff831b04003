"""Finding the columns that someone asked for among those that a file has."""

import unicodedata
from collections.abc import Iterable, Sequence
from functools import lru_cache

_MOST_NAMED = 12


@lru_cache(maxsize=1024)
def folded(name: str) -> str:
    """A name without what people do not see as a difference: case, spacing, a byte-order mark."""
    visible = unicodedata.normalize("NFKC", name.replace("\ufeff", ""))
    return " ".join(visible.replace("_", " ").casefold().split())


def places(wanted: str, names: Sequence[str]) -> list[int]:
    """Where `wanted` is among `names`: spelled exactly so, or failing that, nearly."""
    exact = [place for place, name in enumerate(names) if name == wanted]
    return exact or [place for place, name in enumerate(names) if folded(name) == folded(wanted)]


def why_not(wanted: str, names: Sequence[str]) -> str:
    """For a name that does not have exactly one place."""
    if found := places(wanted, names):
        return f"{wanted!r} could mean {listed(names[place] for place in found)}. Rename one."
    return f"there is no column {wanted!r}. Found: {listed(names) or 'none'}."


def listed(names: Iterable[str]) -> str:
    shown = [repr(name[:40]) for name in names]
    return ", ".join(shown[:_MOST_NAMED]) + (", …" if shown[_MOST_NAMED:] else "")
