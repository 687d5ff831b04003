"""`store.evolution`."""

from lucky_local._face import D, Face, read, write
from lucky_local._ops import (
    evolution,
    standings,
    workflows,
)


class Evolution(Face[D]):
    create_run = write(evolution.create_run)
    complete_run = write(evolution.complete_run)
    resume_run = write(evolution.resume_run)
    stop_run = write(evolution.stop_run)
    should_stop = read(evolution.should_stop)
    load_run = read(evolution.load_run)
    list_runs = read(evolution.list_runs)
    create_generation = write(evolution.create_generation)
    complete_generation = write(evolution.complete_generation)
    get_last_completed_generation = read(evolution.get_last_completed_generation)
    generation_stats = read(standings.generation_stats)
    top_versions = read(standings.top_versions)
    best_version = read(standings.best_version)
    lineage = read(workflows.ancestry)
