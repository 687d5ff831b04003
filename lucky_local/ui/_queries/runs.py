"""The library's answers about a run, from one reading of its results."""

from sqlite3 import Connection
from typing import NamedTuple

from lucky_local._evolution import changes, frontier, gain, progress
from lucky_local._evolution.run_results import RunResults as RunResults


class RunAnswers(NamedTuple):
    """`gain` is None until a version has a score."""

    results: RunResults
    progress: progress.RunProgress
    gain: gain.RunGain | None
    frontier: frontier.Frontier
    candidates: list[changes.Candidate]


def answers(db: Connection, run_id: str) -> RunAnswers:
    results = RunResults(db, run_id, None)
    return RunAnswers(
        results=results,
        progress=progress.progress_of(db, results),
        gain=gain.gain_of(db, results) if results.best else None,
        frontier=frontier.frontier_of(db, results),
        candidates=changes.candidates(db, results),
    )


changes_of = changes.changes_of
