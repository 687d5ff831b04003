"""Deciding, as results come in, that a version is better or worse than its baseline."""

from collections.abc import Sequence
from sqlite3 import Connection

from lucky_local._evaluation import outcomes
from lucky_local._evaluation.comparison import gain
from lucky_local._evaluation.sequential import SequentialTest

_OF_CASE = "dataset_record_id = ? AND wf_version_id IN (?, ?)"


class EarlyStop:
    """Judges the cases in the order drawn. The order in which they finish would favour whatever is
    quick, such as crashes."""

    def __init__(self, baseline_id: str, wf_version_id: str, drawn: Sequence[str]) -> None:
        self.drawn = drawn
        self.judged = 0
        """How many cases, from the first, the test has seen."""
        self._ids = baseline_id, wf_version_id
        self._test = SequentialTest()

    @property
    def is_decided(self) -> bool:
        return self._test.verdict != "unclear"

    def judge(self, db: Connection, finished: int, metric: str) -> None:
        """Take in the stored results of the first `finished` cases."""
        while self.judged < finished and not self.is_decided:
            case = self.drawn[self.judged]
            found = outcomes.attempts_by_version(db, _OF_CASE, (case, *self._ids))
            attempts = {each.wf_version_id: each.by_case.get(case, []) for each in found}
            baseline, version = (
                outcomes.outcome(attempts.get(key, []), metric) for key in self._ids
            )
            self._test.add(gain(baseline, version) or 0)
            self.judged += 1
