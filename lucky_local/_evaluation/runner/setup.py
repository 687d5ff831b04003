"""The stored rows that an evaluation is about: its cases, its versions and its run."""

from collections.abc import Sequence
from sqlite3 import Connection
from typing import Any

from lucky_local._core.formatting import short
from lucky_local._datasets.cases import ALL, cases_of
from lucky_local._evaluation import splits
from lucky_local._evaluation.outcomes import FITNESS
from lucky_local._evaluation.runner import writes
from lucky_local._evaluation.runner.plan import History, Plan, make_plan
from lucky_local._evaluation.runner.scorers import Scorer
from lucky_local._evaluation.runner.totals import Totals
from lucky_local._evaluation.sequential import draw_order
from lucky_local._recording import version_names
from lucky_local._recording.workflows import VERSIONS
from lucky_schema.catalog import table_of
from lucky_schema.engine import rows
from lucky_schema.engine.query import Query
from lucky_schema.errors import InvalidInput, NotFound
from lucky_schema.tables import EvolutionRun, Generation, WorkflowVersion

_RUNS, _GENERATIONS = table_of(EvolutionRun), table_of(Generation)


class Setup:
    """Everything is looked up and checked here, before anything is paid for."""

    def __init__(
        self,
        db: Connection,
        dataset: str,
        split: str | None,
        limit: int | None,
        version: WorkflowVersion | str,
        baseline: WorkflowVersion | str | None,
        run_id: str | None,
        generation_id: str | None,
    ) -> None:
        self.cases = cases_of(db, dataset, split=split)
        self.case_ids = self.cases.ids(db, limit)
        if not self.case_ids:
            raise NotFound(f"Dataset {dataset!r} has no cases. Add some with datasets.append().")
        self.split = split
        """That of the comparison."""
        self._splits = splits.of_dataset(db, self.cases) if split is None else {}
        self.pooled = sorted(
            {name for case in self.case_ids for name in self._splits.get(case, ())}
        )
        """The splits that the cases span, though the caller named none."""
        row = rows.load(db, VERSIONS, version_names.resolve(db, version))
        self.wf_version_id = row.wf_version_id
        self.configs = {row.wf_version_id: row.config}
        self.baseline_id: str | None = None
        if baseline is not None:
            other = rows.load(db, VERSIONS, _resolve_beside(db, baseline, row))
            if other.wf_version_id != row.wf_version_id:  # as in a loop over all versions
                self.baseline_id, self.configs[other.wf_version_id] = (
                    other.wf_version_id,
                    other.config,
                )
        names = version_names.name_of(db, self.configs)
        self.labels = {key: names.get(key) or short(key) for key in self.configs}
        self.run_columns = _run_columns(db, run_id, generation_id)

    @property
    def title(self) -> str:
        split = f" ({self.cases.split})" if self.cases.split else ""
        return f"{self.labels[self.wf_version_id]} on {self.cases.dataset.name}{split}"

    def plan(
        self, db: Connection, scorers: Sequence[Scorer], *, repeats: int, rerun: bool, shuffle: bool
    ) -> Plan:
        self._history = history = History(db, self.wf_version_id)
        self._baseline = baseline = History(db, self.baseline_id) if self.baseline_id else None
        in_baseline = self._baseline_cases(baseline) if baseline else set()
        # The comparison keeps to the split that `compare` would choose, whose cases go first.
        chosen = splits.select(self._splits, in_baseline, None)
        self.split = self.split or chosen.split
        is_drawn = shuffle and baseline
        order = draw_order(self.wf_version_id, self.case_ids) if is_drawn else list(self.case_ids)
        order.sort(
            key=lambda case: (case not in chosen, bool(is_drawn) and case not in in_baseline)
        )
        self.compared = [case for case in order if case in chosen]
        if not is_drawn:
            # New cases first, so that ones which always fail cannot keep them from their turn.
            order.sort(key=lambda case: history.last_failure.get(case, ""))
        return make_plan(order, history, baseline, scorers, repeats=repeats, rerun=rerun)

    def _baseline_cases(self, baseline: History) -> set[str]:
        found = {*baseline.outputs, *baseline.last_failure}.intersection(self.case_ids)
        if not found:
            raise NotFound(
                f"The baseline {self.labels[baseline.wf_version_id]!r} has no results on these "
                "cases. Evaluate it first, or pull if a teammate has."
            )
        outputs = (each for case in found for each in baseline.outputs.get(case, ()))
        self._baseline_has_outputs = any(each.can_be_scored for each in outputs)
        return found

    def begin(self, db: Connection, scorers: Sequence[Scorer], is_locked: bool) -> None:
        writes.create_evaluators(db, scorers)
        for history in filter(None, (self._history, self._baseline)) if scorers else ():
            outdated = history.with_other_fitness(self.case_ids, scorers[0])
            writes.update_fitness(db, outdated, scorers[0])
        if is_locked:
            cases = set(self.case_ids)
            left = [key for key, case in self._history.left_running.items() if case in cases]
            writes.end_abandoned(db, left)
        if self.run_columns and "generation_id" not in self.run_columns:
            run_id = self.run_columns["run_id"]
            latest = Query(_GENERATIONS, run_id=run_id).first(db, "number DESC")
            first = _GENERATIONS.new({"run_id": run_id, "number": 0})
            generation = latest or rows.create(db, _GENERATIONS, first)
            self.run_columns["generation_id"] = generation.generation_id

    def stored_names(self, scorer: Scorer) -> list[str]:
        """The scores that it has given this version in earlier calls."""
        return list(self._history.score_names[scorer.evaluator_id])

    def note_pooling(self, totals: Totals) -> None:
        if len(self.pooled) > 1:
            totals.notes.append(
                f"The table pools the splits {', '.join(self.pooled)}. Choose one with split=, or "
                f"pass split={ALL!r} to pool them in a comparison too."
            )

    def metric(self, scorers: Sequence[Scorer], totals: Totals) -> str:
        """The first score. The fitness stands in where a side has no such score."""
        if not scorers or (self._baseline and not self._baseline_has_outputs):
            return FITNESS
        names = list(totals.score_names[scorers[0]])
        if self._baseline:
            names += self._baseline.score_names[scorers[0].evaluator_id]
        return next(iter(names), scorers[0].name)

    def copy_into_run(self, db: Connection, plan: Plan, metric: str) -> None:
        run_id, copied = self.run_columns["run_id"], self._history.copied
        outside = [
            each
            for each in plan.reused
            if each.run_id != run_id and (each.wf_invocation_id, run_id) not in copied
        ]
        writes.copy_into_run(db, outside, metric, self.run_columns)


def _resolve_beside(db: Connection, given: WorkflowVersion | str, version: WorkflowVersion) -> str:
    """A name means the one in the version's own workflow, if there is one."""
    return version_names.resolve(db, version_names.id_for(db, given, version.workflow_id))


def _run_columns(db: Connection, run_id: str | None, generation_id: str | None) -> dict[str, Any]:
    if generation_id is None:
        return {} if run_id is None else {"run_id": rows.load(db, _RUNS, run_id).run_id}
    generation = rows.load(db, _GENERATIONS, generation_id)
    if run_id not in (None, generation.run_id):
        raise InvalidInput(
            f"generation_id {generation_id!r} belongs to run {generation.run_id!r}, not to run "
            f"{run_id!r}.",
            "generation_id",
        )
    return {"run_id": generation.run_id, "generation_id": generation.generation_id}
