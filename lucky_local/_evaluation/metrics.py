"""Which metrics a set of attempts has, and which of them to use."""

from collections.abc import Iterable

from lucky_local._evaluation.outcomes import FITNESS, ByCase
from lucky_local._evaluation.scores import MEASURES
from lucky_schema.errors import NotFound
from lucky_schema.kinds import ID


def score_names(versions: Iterable[ByCase]) -> list[str]:
    """The scores that any of the attempts has: the fitness first, and the rest by name."""
    names: set[str] = set()
    for by_case in versions:
        for attempts in by_case.values():
            for attempt in attempts:
                names.update(attempt.scores)
    return sorted(names, key=lambda name: (name != FITNESS, name))


def checked(metric: str, names: list[str]) -> str:
    """Refuse a metric that nothing was scored by, since that is most often a typing error."""
    metric = ID.encode(metric, "metric")[1]
    if names and metric not in (*names, *MEASURES):
        known = ", ".join((*names, *MEASURES))
        raise NotFound(f"These results have no metric {metric!r}. Choose from {known}.")
    return metric
