"""Evolution runs and their generations."""

from sqlite3 import Connection
from typing import Any

from lucky_local._core.operation import Write, perform, store_method
from lucky_local._recording import version_names
from lucky_schema.catalog import Record, table_of
from lucky_schema.engine import rows
from lucky_schema.engine.query import Query
from lucky_schema.errors import AlreadyFinished, Conflict, InvalidInput
from lucky_schema.kinds import Timestamp, now, stamp
from lucky_schema.tables import EvolutionRun, Generation
from lucky_sync.local import owners

RUNS = table_of(EvolutionRun)
GENERATIONS = table_of(Generation)


@store_method("evolution.create_run")
def create_run(
    *,
    goal_text: str,
    config: Any,
    run_id: str | None = None,
    evolution_type: str | None = None,
    status: str | None = None,
    start_time: Timestamp | None = None,
    end_time: Timestamp | None = None,
    notes: str | None = None,
    clerk_id: str | None = None,
) -> Write[EvolutionRun]:
    """Record that a search has started."""
    draft = RUNS.new(locals())
    if status not in (None, "running") and end_time is None:
        draft.put_now("end_time")
    db = yield
    return rows.create(db, RUNS, draft)


@store_method("evolution.complete_run")
def complete_run(
    run_id: str,
    status: str = "completed",
    *,
    notes: str | None = None,
    end_time: Timestamp | None = None,
) -> Write[EvolutionRun]:
    """End a run as completed, interrupted or failed."""
    draft = RUNS.draft(locals())
    if status in (None, "running"):
        raise InvalidInput("status must be completed, interrupted or failed.", "status")
    db = yield
    return rows.update(db, RUNS, run_id, draft, _end_run)


def _end_run(stored: Record, changes: Record) -> None:
    if "status" in changes:
        if stored["status"] != "running":
            raise _has_ended(stored)
        changes.setdefault("end_time", stamp(now()))


def _has_ended(run: Record) -> AlreadyFinished:
    advice = "Call resume_run() first" if run["status"] == "interrupted" else "Create another"
    message = f"Run {run['run_id']!r} is {run['status']!s}. {advice}."
    return AlreadyFinished(message, ["status"], RUNS.load(run.values()))


@store_method("evolution.resume_run")
def resume_run(run_id: str) -> Write[EvolutionRun]:
    """Set an interrupted run running again. One that a crash left running stays so."""
    db = yield
    stored = rows.require(db, RUNS, run_id)
    if stored["status"] == "interrupted":
        rows.apply(db, RUNS, stored, {"status": "running", "end_time": None})
    elif stored["status"] != "running":
        raise _has_ended(stored)
    return RUNS.load(stored.values())


@store_method("evolution.stop_run")
def stop_run(run_id: str) -> Write[EvolutionRun]:
    """Mark a run interrupted, so that `should_stop` tells its loop to end."""
    db = yield
    stored = rows.require(db, RUNS, run_id)
    if stored["status"] not in ("running", "interrupted"):
        message = f"Run {run_id!r} is {stored['status']!s}, so there is nothing to stop."
        raise AlreadyFinished(message, ["status"], RUNS.load(stored.values()))
    return perform(complete_run(run_id, "interrupted"), db)


@store_method("evolution.should_stop")
def should_stop(db: Connection, run_id: str) -> bool:
    """Whether the run was stopped or ended, from any process. Cheap enough for every case."""
    return rows.require(db, RUNS, run_id)["status"] != "running"


@store_method("evolution.load_run")
def load_run(db: Connection, run_id: str) -> EvolutionRun:
    """Return the run with this ID, or raise `NotFound`."""
    return rows.load(db, RUNS, run_id)


@store_method("evolution.list_runs")
def list_runs(
    db: Connection,
    *,
    status: str | None = None,
    evolution_type: str | None = None,
    clerk_id: str | None = None,
    owner: str | None = None,
    limit: int | None = None,
    offset: int = 0,
) -> list[EvolutionRun]:
    """List the optimisation runs that match the filters, newest first.

    `owner` is "me", or a teammate's email address.
    """
    query = Query(RUNS, status=status, evolution_type=evolution_type, clerk_id=clerk_id)
    return owners.restrict(db, query, owner).rows(db, "start_time DESC, rowid DESC", limit, offset)


@store_method("evolution.create_generation")
def create_generation(
    *,
    run_id: str,
    number: int | None = None,
    generation_id: str | None = None,
    start_time: Timestamp | None = None,
    end_time: Timestamp | None = None,
    best_workflow_version_id: str | None = None,
    comment: str | None = None,
    feedback: str | None = None,
    clerk_id: str | None = None,
) -> Write[Generation]:
    """Start a generation; the next one without `number`. A run has each number once."""
    draft = GENERATIONS.new(locals(), "number")
    db = yield
    version_names.replace_in(db, draft, "best_workflow_version_id")
    if number is None:
        latest = Query(GENERATIONS, run_id=run_id).first(db, "number DESC")
        draft.put("number", latest.number + 1 if latest else 0)
    elif taken := Query(GENERATIONS, run_id=run_id, number=number).first(db, "rowid"):
        if generation_id not in (None, taken.generation_id):
            raise Conflict(
                f"Run {run_id!r} already has generation number {number}, as "
                f"{taken.generation_id!r}. Leave out generation_id to get that one.",
                ["number"],
            )
        draft.put("generation_id", taken.generation_id)
    return rows.create(db, GENERATIONS, draft)


@store_method("evolution.complete_generation")
def complete_generation(
    generation_id: str,
    *,
    best_workflow_version_id: str | None = None,
    comment: str | None = None,
    feedback: str | None = None,
    end_time: Timestamp | None = None,
) -> Write[Generation]:
    """End a generation, with the fields given."""
    draft = GENERATIONS.draft(locals())
    db = yield
    version_names.replace_in(db, draft, "best_workflow_version_id")
    if end_time is None and not rows.require(db, GENERATIONS, generation_id)["end_time"]:
        draft.put_now("end_time")
    return rows.update(db, GENERATIONS, generation_id, draft)


@store_method("evolution.get_last_completed_generation")
def get_last_completed_generation(db: Connection, run_id: str) -> Generation | None:
    """The ended generation with the highest number, or None if the run has none yet."""
    rows.require(db, RUNS, run_id)
    return Query(GENERATIONS, run_id=run_id).where("end_time IS NOT NULL").first(db, "number DESC")
