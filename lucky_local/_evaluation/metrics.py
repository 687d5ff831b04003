"""Which metrics a set of attempts has, and which of them to use."""

from collections.abc import Iterable, Sequence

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


def choose(metric: str | None, versions: Sequence[ByCase]) -> tuple[str, list[str]]:
    """The metric to rank by, and the scores to show, less a fitness that only repeats a score."""
    names = score_names(versions)
    if metric is not None:
        metric = checked(metric, names)
    if metric != FITNESS and (behind := behind_fitness(versions)):
        names.remove(FITNESS)
        metric = metric or most_common(behind)
    return metric or next(iter(names), FITNESS), names


def checked(metric: str, names: list[str]) -> str:
    """Refuse a metric that nothing was scored by, since that is most often a typing error."""
    metric = str(ID.encode(metric, "metric")[1])
    if names and metric not in (*names, *MEASURES):
        known = ", ".join((*names, *MEASURES))
        raise NotFound(f"These results have no metric {metric!r}. Choose from {known}.")
    return metric


def behind_fitness(versions: Iterable[ByCase]) -> list[set[str]]:
    """For each version that has a fitness, the named scores that its fitness always repeats.

    `evaluate` writes its first score to the fitness too, and that may be another for each version.
    The list is empty if any version's fitness is a score of its own.
    """
    found = [names for by_case in versions if (names := _repeated_by_fitness(by_case)) is not None]
    return found if all(found) else []


def _repeated_by_fitness(by_case: ByCase) -> set[str] | None:
    names: set[str] | None = None
    for attempts in by_case.values():
        for scores in (attempt.scores for attempt in attempts if FITNESS in attempt.scores):
            candidates = scores.keys() - {FITNESS} if names is None else names
            if not (names := {name for name in candidates if scores.get(name) == scores[FITNESS]}):
                return names
    return names


def most_common(behind: list[set[str]]) -> str:
    """The score that is behind the fitness of the most versions."""
    return min(set().union(*behind), key=lambda name: (-sum(name in it for it in behind), name))
