"""The one rule by which versions are ranked. The view `lucky_generation_stats` repeats it.

Versions rank by their mean over cases, with a failed case as a worst score, less an allowance for
luck: the range of the scores divided by the square root of the version's number of cases.
"""

import math
from collections.abc import Collection, Sequence
from operator import attrgetter
from typing import TypeVar

from lucky_local._evaluation.outcomes import Attempt, Outcome, cost_of_one_pass, mean, outcome
from lucky_local._recording.invocation_costs import Cost


class Standing:
    """How one version did by one metric, from its outcome on each case that it ran."""

    def __init__(self, wf_version_id: str, outcomes: Collection[Outcome], pass_cost: Cost) -> None:
        self.wf_version_id = wf_version_id
        self.pass_cost = pass_cost
        self.case_cost = pass_cost.usd_cost / max(len(outcomes), 1)
        self.values = [each.value for each in outcomes if each.value is not None]
        self.failed = sum(map(attrgetter("failed"), outcomes))
        self.passed = self.values
        if self.failed:
            self.passed = [value for value, failed in outcomes if value is not None and not failed]
        self.tested = len(self.passed) + self.failed
        self.mean = mean(self.values)


class Tally(Standing):
    """A `Standing` from the version's attempts on each case."""

    def __init__(self, wf_version_id: str, cases: Collection[list[Attempt]], metric: str) -> None:
        found = [outcome(attempts, metric) for attempts in cases]
        super().__init__(wf_version_id, found, cost_of_one_pass(cases))


T = TypeVar("T", bound=Standing)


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

    def order(tally: Standing) -> tuple[bool, float, int, int, float, str]:
        merit = 0.0
        if tally.values:
            points = sign * math.fsum(tally.passed) + failure * tally.failed
            merit = points / tally.tested - spread / math.sqrt(tally.tested)
        equals = (tally.failed, -tally.tested, round(tally.case_cost, 12), tally.wf_version_id)
        # Rounded, so that three scores of 0.1 tie with 0.3 and two zeros.
        return not tally.values, -float(f"{merit:.12e}"), *equals

    return sorted(tallies, key=order)
