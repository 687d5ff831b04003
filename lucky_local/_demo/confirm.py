"""The demo's last step: evaluate the winner on cases that the search never saw."""

from random import Random
from typing import Any

from lucky_local import EvaluationReport, Invocation, Score, Store
from lucky_local._demo import cases
from lucky_local._demo.runner import MADE_UP, follow_hand_offs
from lucky_local._demo.search import WORKFLOW_ID

BASELINE, WINNER = "first", "evolved"


def answer(question: str, config: dict[str, Any], run: Invocation) -> str:
    run.extras = {"note": MADE_UP}
    return follow_hand_offs(run, config, question, timeouts=Random(question))


def correct(output: str, expected: float) -> Score:
    is_right = output == str(expected)
    return Score(is_right, comment=None if is_right else f"Expected {expected}, and got {output}.")


def within_a_tenth(output: str, expected: float) -> bool:
    try:
        return abs(float(output) - expected) <= abs(expected) / 10
    except ValueError:
        return False


def confirm(store: Store, first_version_id: str, best_version_id: str) -> EvaluationReport:
    """Name the two configs, evaluate both, and report on the winner against the first."""
    store.datasets.add(cases.HELD_OUT_NAME, cases.HELD_OUT_CASES, split="test")
    first, winner = (
        store.version(WORKFLOW_ID, store.load_workflow_config(version_id), name=name)
        for name, version_id in ((BASELINE, first_version_id), (WINNER, best_version_id))
    )
    scorers = [correct, within_a_tenth]
    report = store.evaluate(answer, dataset=cases.HELD_OUT_NAME, version=first, scorers=scorers)
    if winner.wf_version_id == first.wf_version_id:
        return report
    return store.evaluate(
        answer, dataset=cases.HELD_OUT_NAME, version=winner, scorers=scorers, baseline=first
    )
