"""The `evaluate` operation: check the arguments, plan, run the jobs and report."""

from collections.abc import Callable, Sequence
from contextlib import closing
from functools import partial
from typing import Any

from lucky_local._core.formatting import count
from lucky_local._core.operation import store_method
from lucky_local._evaluation.runner.early_stop import EarlyStop
from lucky_local._evaluation.runner.fingerprint import fingerprint
from lucky_local._evaluation.runner.lock import evaluation_lock
from lucky_local._evaluation.runner.plan import Plan
from lucky_local._evaluation.runner.progress import progress_bar
from lucky_local._evaluation.runner.report import EvaluationReport, make_report
from lucky_local._evaluation.runner.scheduler import Scheduler
from lucky_local._evaluation.runner.scorers import Scorer
from lucky_local._evaluation.runner.setup import Setup
from lucky_local._evaluation.runner.threads import Threads
from lucky_local._evaluation.runner.totals import Totals
from lucky_local._evaluation.runner.user_function import UserFunction
from lucky_local._evaluation.runner.worker import Worker
from lucky_schema.engine.async_database import AsyncDatabase
from lucky_schema.errors import InvalidInput
from lucky_schema.kinds import FLOAT, Integer, refuse
from lucky_schema.tables import WorkflowVersion

MAX_CONCURRENCY = 1024


@store_method("evaluate")
async def evaluate(
    database: AsyncDatabase,
    task: Callable[..., Any],
    *,
    dataset: str,
    version: WorkflowVersion | str,
    scorers: Sequence[Callable[..., Any]] = (),
    split: str | None = None,
    repeats: int = 1,
    concurrency: int = 8,
    timeout: float | None = None,
    retries: int = 0,
    limit: int | None = None,
    budget_usd: float | None = None,
    baseline: WorkflowVersion | str | None = None,
    stop_early: bool = False,
    rerun: bool = False,
    run_id: str | None = None,
    generation_id: str | None = None,
) -> EvaluationReport:
    """Run `task` on a dataset's cases, score its outputs, and return a report to print.

    Each output is committed before it is scored, and the same call again does only what is
    missing: new cases, failed ones, and new or changed scorers. `rerun=True` runs everything anew.

    `task` gets a case's input, and `config`, `metadata` or `run` if it has such a parameter. A
    scorer takes any of `input`, `output`, `expected` and `metadata` by name, and returns a bool, a
    number, None, a `Score`, or a dict of several. The first score is also the fitness. Both may be
    `async def`. A plain `def` runs on one of `concurrency` threads.

    `timeout` (in seconds) and `retries` apply to each call of a task or scorer. `limit` takes the
    first cases only. No case starts once this call has spent `budget_usd`. With `baseline`, a
    version that has results on these cases, the report has the comparison, and `stop_early=True`
    stops as soon as its verdict is certain.
    """
    _check_counts(repeats=repeats, concurrency=concurrency, retries=retries, limit=limit)
    timeout, budget_usd = _amount(timeout, "timeout"), _amount(budget_usd, "budget_usd")
    if timeout == 0:
        raise InvalidInput("timeout must be more than 0 seconds, or None.", "timeout")
    if stop_early and baseline is None:
        raise InvalidInput("stop_early needs a baseline to compare with.", "stop_early")
    function = UserFunction(task, "task", ("config", "metadata", "run"), first="input")
    prepared = _prepare_scorers(scorers, function)
    task_fingerprint = fingerprint(task, text_only=True)

    setup = await database.read(
        lambda db: Setup(db, dataset, split, limit, version, baseline, run_id, generation_id)
    )
    totals = Totals(setup.wf_version_id, prepared, budget_usd)
    path, dataset_id = database.blocking.path, setup.cases.dataset.dataset_id
    async with evaluation_lock(path, setup.wf_version_id, dataset_id):
        plan = await database.read(
            lambda db: setup.plan(db, prepared, repeats=repeats, rerun=rerun, shuffle=stop_early)
        )
        for scorer in prepared:
            totals.resume(scorer, setup.stored_names(scorer))
        await database.write(partial(setup.begin, scorers=prepared, is_locked=path is not None))
        _warn_of_changed_task(plan, function.name, task_fingerprint, totals)
        early_stop = None
        if stop_early and setup.baseline_id:
            early_stop = EarlyStop(setup.baseline_id, setup.wf_version_id, setup.compared)
        worker = Worker(
            database=database,
            task=function,
            first_scorer=next(iter(prepared), None),
            configs=setup.configs,
            mark={"task": task_fingerprint} | ({"stop_early": True} if early_stop else {}),
            columns=setup.run_columns,
            timeout=timeout,
            retries=retries,
            totals=totals,
            threads=Threads(),
        )
        metric = partial(setup.metric, prepared, totals)
        with closing(worker.threads), progress_bar(setup.title, len(plan.jobs)) as show:
            scheduler = Scheduler(worker, plan, concurrency, early_stop, metric)
            stopped = await scheduler.run(setup.cases, show)
        setup.note_pooling(totals)
        totals.report_errors(function.name, has_given_up=stopped == "failures")
        if setup.run_columns:
            await database.write(partial(setup.copy_into_run, plan=plan, metric=metric()))
    return await database.read(
        lambda db: make_report(db, path, setup, prepared, plan, totals, early_stop, stopped)
    )


def _check_counts(**given: int | None) -> None:
    for name, value in given.items():
        if not (value is None and name == "limit"):
            Integer(least=0 if name == "retries" else 1).encode(value, name)
    if (given["concurrency"] or 0) > MAX_CONCURRENCY:
        raise InvalidInput(f"concurrency must be at most {MAX_CONCURRENCY:,}.", "concurrency")


def _amount(value: float | None, name: str) -> float | None:
    if value is None:
        return None
    number: float = FLOAT.encode(value, name)[1]
    if number < 0:
        raise InvalidInput(f"{name} must not be negative; got {number:g}.", name)
    return number


def _prepare_scorers(scorers: Sequence[Callable[..., Any]], task: UserFunction) -> list[Scorer]:
    if not isinstance(scorers, list | tuple):
        refuse("scorers", "a list of functions, such as [correct]", scorers)
    prepared = [Scorer(each, task) for each in scorers]
    for position, scorer in enumerate(prepared):
        if any(scorer.evaluator_id == other.evaluator_id for other in prepared[:position]):
            raise InvalidInput(f"scorers has {scorer.name}() twice. Remove one.", "scorers")
    return prepared


def _warn_of_changed_task(plan: Plan, name: str, current: str, totals: Totals) -> None:
    if stale := sum(each.task_fingerprint not in (None, current) for each in plan.reused):
        totals.warn(
            f"The code of {name}() has changed and the version has not, so "
            f"{count(stale, 'output')} of the old code will be reused. Put what changed in the "
            "version's config, or pass rerun=True."
        )
