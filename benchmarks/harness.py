"""What all benchmarks share. Every result is a ratio of two things measured in one run."""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

HERE = Path(__file__).parent
NO_TELEMETRY = {
    "DO_NOT_TRACK": "1",
    "MLFLOW_DISABLE_TELEMETRY": "true",
    "MLFLOW_MODEL_CATALOG_URI": "",  # or it downloads prices
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
}


@dataclass
class Comparison:
    """Samples in one unit, round by round. The ratio is ours over theirs, of the medians.

    With no `theirs`, the target applies to our median itself.
    """

    measure: str
    against: str
    unit: str
    ours: list[float]
    theirs: list[float]
    at_least: float | None = None
    at_most: float | None = None

    @property
    def value(self) -> float:
        return median(self.ours) / (median(self.theirs) if self.theirs else 1)

    @property
    def spread(self) -> tuple[float, float]:
        """The lowest and the highest round."""
        rounds = [a / b for a, b in zip(self.ours, self.theirs, strict=False)] or self.ours
        return min(rounds), max(rounds)

    @property
    def is_met(self) -> bool:
        too_low = self.at_least is not None and self.value < self.at_least
        return not (too_low or (self.at_most is not None and self.value > self.at_most))


def alternate(rounds: int, *contenders: Callable[[], float]) -> list[list[float]]:
    """Each contender's samples. They take turns, so that a slow minute falls on all alike."""
    samples: list[list[float]] = [[] for _ in contenders]
    for _ in range(rounds):
        for taken, contender in zip(samples, contenders, strict=True):
            taken.append(contender())
    return samples


def seconds(function: Callable[[], object]) -> float:
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


@contextmanager
def scratch() -> Iterator[Path]:
    """A folder on the checkout's disk, since the system's may be memory, which needs no flush."""
    with tempfile.TemporaryDirectory(dir=HERE, prefix=".scratch-") as folder:
        yield Path(folder)


def peer_python(name: str, *requirements: str) -> Path:
    """The Python of an environment that has a peer and not lucky-local, made on first use."""
    folder = HERE / ".peers" / name
    python, done = folder / "bin" / "python", folder / "installed"
    if not done.exists():
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)
        subprocess.run([python, "-m", "pip", "install", "-q", *requirements], check=True, stdout=2)
        done.touch()
    return python


def run_for_json(*command: object, env: dict[str, str] | None = None) -> Any:
    """Run a program from the checkout's root with telemetry off, and parse its last line."""
    done = subprocess.run(
        [str(part) for part in command],
        cwd=HERE.parent,
        env=os.environ | NO_TELEMETRY | (env or {}),
        capture_output=True,
        text=True,
    )
    if done.returncode:
        raise RuntimeError(f"{command} failed:\n{done.stderr[-3000:]}")
    return json.loads(done.stdout.splitlines()[-1])


def peak_memory_mb() -> float:
    """Of this process. `getrusage` would count what its parent held when it was started."""
    status = Path("/proc/self/status").read_text()
    return int(status.partition("VmHWM:")[2].split()[0]) / 1024
