"""The one rule by which versions are ranked. The view `lucky_generation_stats` repeats it.

Versions rank by their mean over cases, with a failed case as a worst score, less an allowance for
luck: the range of the scores divided by the square root of the version's number of cases.
"""

import math
from collections.abc import Collection, Sequence
from typing import TypeVar

from lucky_local._evaluation.outcomes import Attempt, cost_of_one_pass, mean, outcome


class Tally:
    """How one version did on its cases, by one metric."""

    def __init__(self, wf_version_id: str, cases: Collection[list[Attempt]], metric: str) -> None:
        tested = [each for attempts in cases if (each := outcome(attempts, metric)).is_tested]
        self.wf_version_id = wf_version_id
        self.pass_cost = cost_of_one_pass(cases)
        self.case_cost = self.pass_cost.usd_cost / max(len(cases), 1)
        self.tested = len(tested)
        self.values = [value for value, _ in tested if value is not None]
        self.passed = [value for value, failed in tested if value is not None and not failed]
        self.failed = self.tested - len(self.passed)
        self.mean = mean(self.values)


T = TypeVar("T", bound=Tally)


def ranked(tallies: Sequence[T], *, minimize: bool = False) -> list[T]:
    """Best first. Versions without any score come last.

    Among equals, fewer failures win, then more cases, then the lower cost of a case.
    """
    sign = -1 if minimize else 1
    ends = [sign * end(each.values) for each in tallies if each.values for end in (min, max)]
    lowest, highest = min(ends, default=0.0), max(ends, default=0.0)
    # Zero suits the usual scores. Below zero, a failure must be clearly worse than the worst.
    failure = min(0.0, 2 * lowest)
    spread = highest - (failure if any(each.failed for each in tallies) else lowest)

    def order(tally: Tally) -> tuple[bool, float, int, int, float, str]:
        merit = 0.0
        if tally.values:
            points = sign * math.fsum(tally.passed) + failure * tally.failed
            merit = points / tally.tested - spread / math.sqrt(tally.tested)
        equals = (tally.failed, -tally.tested, round(tally.case_cost, 12), tally.wf_version_id)
        # Rounded, so that three scores of 0.1 tie with 0.3 and two zeros.
        return not tally.values, -float(f"{merit:.12e}"), *equals

    return sorted(tallies, key=order)
