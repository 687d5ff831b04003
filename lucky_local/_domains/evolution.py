"""`store.evolution`."""

from lucky_local._evolution import rankings, runs
from lucky_local._face import D, Face, read, write
from lucky_local._recording import workflows


class Evolution(Face[D]):
    create_run = write(runs.create_run)
    complete_run = write(runs.complete_run)
    resume_run = write(runs.resume_run)
    stop_run = write(runs.stop_run)
    should_stop = read(runs.should_stop)
    load_run = read(runs.load_run)
    list_runs = read(runs.list_runs)
    create_generation = write(runs.create_generation)
    complete_generation = write(runs.complete_generation)
    get_last_completed_generation = read(runs.get_last_completed_generation)
    generation_stats = read(rankings.generation_stats)
    top_versions = read(rankings.top_versions)
    best_version = read(rankings.best_version)
    lineage = read(workflows.ancestry)
