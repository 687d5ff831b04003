"""A sign test that stays valid when it is checked after every case, as `stop_early` does.

The evidence is the likelihood of the wins and losses under a uniform (beta) mixture of win rates,
divided by their likelihood under a fair coin. If the versions are equal, Ville's inequality bounds
the chance that it ever reaches 20 by 1 in 20. One over its highest value is thus a p-value.
"""

import hashlib
import math
from collections.abc import Iterable
from typing import Literal

_LOG_THRESHOLD = math.log(20)


def draw_order(wf_version_id: str, case_ids: Iterable[str]) -> list[str]:
    """A random order, seeded by the version, so that a resumed run and a later comparison repeat
    it. Stored results depend on it: it must never change."""
    return sorted(
        case_ids, key=lambda case: hashlib.sha256(f"{wf_version_id}\0{case}".encode()).digest()
    )


class SequentialTest:
    """Give it each case's outcome in the order drawn. Its first verdict is final."""

    def __init__(self) -> None:
        self.verdict: Literal["better", "worse", "unclear"] = "unclear"
        self._won = self._lost = 0
        self._log_evidence = self._highest = 0.0

    def add(self, difference: float) -> None:
        """`difference` is positive for a win, negative for a loss, and 0 for a tie."""
        if not difference or self.verdict != "unclear":
            return
        alike = self._won if difference > 0 else self._lost
        # The mixture gave this outcome the probability (alike + 1) / (n + 2), and the coin 1/2.
        self._log_evidence += math.log(2 * (alike + 1) / (self._won + self._lost + 2))
        self._won += difference > 0
        self._lost += difference < 0
        self._highest = max(self._highest, self._log_evidence)
        if self._log_evidence >= _LOG_THRESHOLD:
            self.verdict = "better" if self._won > self._lost else "worse"

    @property
    def p_value(self) -> float:
        return math.exp(-self._highest)
