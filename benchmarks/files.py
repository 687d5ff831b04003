"""Peak memory of imports and exports, for a million lines against ten thousand."""

import json
import sys
import time
from collections.abc import Iterator
from pathlib import Path

from benchmarks.harness import Comparison, peak_memory_mb, run_for_json, scratch

STEPS = {
    "jsonl": "dataset import, JSON Lines",
    "json": "dataset import, one JSON array",
    "csv": "dataset import, CSV",
    "export": "export of a workflow",
    "import": "import of that export",
    "flat": "flat CSV of invocations",
}


def measure(quick: bool) -> Iterator[Comparison]:
    many = 100_000 if quick else 1_000_000
    with scratch() as big, scratch() as small:
        for step, title in STEPS.items():
            ours, theirs = (
                run_for_json(sys.executable, "-m", "benchmarks.files", step, folder, lines)
                for folder, lines in ((big, many), (small, 10_000))
            )
            yield Comparison(
                f"Peak memory at {many:,} lines: {title}",
                "10,000 lines",
                "MB",
                [ours["mb"]],
                [theirs["mb"]],
                at_most=1.1,
            )


def _write_dataset(path: Path, lines: int) -> None:
    opening, between, closing = {
        ".jsonl": ("", "\n", "\n"),
        ".json": ("[", ",", "]"),
        ".csv": ("question,answer\n", "\n", "\n"),
    }[path.suffix]
    with path.open("w") as file:
        for number in range(lines):
            case = {"question": f"What is twice {number}?", "answer": str(2 * number)}
            text = ",".join(case.values()) if path.suffix == ".csv" else json.dumps(case)
            file.write((between if number else opening) + text)
        file.write(closing)


def _fill(path: Path, lines: int) -> None:
    import sqlite3

    import lucky_local

    with lucky_local.open(path) as store:
        store.ensure_workflow_exists("qa")
        store.create_workflow_version(
            wf_version_id="v1", workflow_id="qa", dsl={}, commit_message="first"
        )
    with sqlite3.connect(path) as db:
        db.executemany(
            """INSERT INTO "WorkflowInvocation" (wf_invocation_id, wf_version_id, status, fitness,
            workflow_input) VALUES (?, 'v1', 'completed', '1', '"What is twice two?"')""",
            ((f"wfi_{number:07}",) for number in range(lines)),
        )
    db.close()


def _run(step: str, folder: Path, lines: int) -> None:
    import lucky_local

    path = folder / ("recorded.db" if step in ("export", "flat") else f"{step}.db")
    dataset, export = folder / f"cases.{step}", folder / "export.jsonl"
    if step == "export":
        _fill(path, lines)
    elif step in ("jsonl", "json", "csv"):
        _write_dataset(dataset, lines)
    start = time.process_time()
    with lucky_local.open(path) as store:
        if step == "export":
            done = store.files.export_jsonl(export, workflow_id="qa").rows
        elif step == "import":
            done = store.files.import_jsonl(export).added
        elif step == "flat":
            done = store.files.export_csv(folder / "flat.csv").rows
        else:
            columns = {"input": "question", "expected": "answer"}
            done = store.datasets.import_file(dataset, name="sums", **columns).added
    assert done >= lines
    print(json.dumps({"mb": peak_memory_mb(), "cpu_seconds": time.process_time() - start}))


if __name__ == "__main__":
    _run(sys.argv[1], Path(sys.argv[2]), int(sys.argv[3]))
