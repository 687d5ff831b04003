"""The write benchmarks of this checkout and of another, such as the last release, side by side.

Each checkout's library runs in a process of its own, on this checkout's workload. They alternate
in short rounds, and a result is the median of the ratios of neighbouring rounds.
"""

import argparse
import asyncio
import multiprocessing
import sys
from concurrent.futures import ProcessPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from statistics import median, quantiles

from benchmarks.harness import HERE, scratch

TARGET = 0.95
UNITS = 64
MEASURES = (
    "Blocking writes",
    "Blocks",
    "One async task",
    "64 async tasks",
    "Eight processes",
)


def use_checkout(root):
    sys.path[:0] = [str(root), str(root / "schema"), str(root / "sync")]
    import lucky_local
    import lucky_schema

    for package in (lucky_local, lucky_schema):
        if not Path(package.__file__).is_relative_to(root):
            raise RuntimeError(f"{package.__name__} was not imported from {root}.")


def writes_per_second(measure, folder):
    from benchmarks import writes
    from benchmarks.workload import empty_file

    path = empty_file(folder)
    runs = (
        lambda: writes.blocking(path, UNITS),
        lambda: writes.in_blocks(path, UNITS),
        lambda: asyncio.run(writes.in_tasks(path, 1, UNITS)),
        lambda: asyncio.run(writes.in_tasks(path, 64, UNITS * 2)),
        lambda: writes.in_processes(path, 8, 0.5)[0],
    )
    return runs[MEASURES.index(measure)]()


def compare(ours, theirs, measure, rounds):
    """Prints one row, and returns whether it meets the target."""
    samples = {ours: [], theirs: []}
    for number in range(rounds + 1):
        for side in (ours, theirs) if number % 2 else (theirs, ours):
            with scratch() as folder:
                samples[side].append(side.submit(writes_per_second, measure, folder).result())
    here, there = samples[ours][1:], samples[theirs][1:]  # the first round warms up
    low, ratio, high = quantiles(a / b for a, b in zip(here, there, strict=True))
    print(
        f"| {measure} | {median(here):,.0f} | {median(there):,.0f} | **{ratio:.3f}×** "
        f"| {low:.2f} to {high:.2f} | ≥ {TARGET}×{'' if ratio >= TARGET else ': missed'} |",
        flush=True,
    )
    return ratio >= TARGET


def main():
    parser = argparse.ArgumentParser(prog="python -m benchmarks.against", description=__doc__)
    parser.add_argument("checkout", type=Path, help="the folder of the other checkout")
    parser.add_argument("--rounds", type=int, default=75, help="default: %(default)s")
    arguments = parser.parse_args()
    if not (arguments.checkout / "lucky_local").is_dir():
        parser.error(f"{arguments.checkout} is not a checkout of lucky-local")
    if arguments.rounds < 2:
        parser.error("--rounds must be at least 2")

    spawn = multiprocessing.get_context("spawn")
    with ExitStack() as stack:
        ours, theirs = (
            stack.enter_context(ProcessPoolExecutor(1, spawn, use_checkout, (root.resolve(),)))
            for root in (HERE.parent, arguments.checkout)
        )
        print(
            "| Measure | Writes/s here | There | Result | Quartiles | Target |\n" + "|---" * 6 + "|"
        )
        met = [compare(ours, theirs, measure, arguments.rounds) for measure in MEASURES]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
