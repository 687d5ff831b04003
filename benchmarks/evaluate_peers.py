"""The evaluation of benchmarks/evaluate.py in a peer. It runs in the peers' own environment."""

import json
import sys
import time
from importlib.metadata import version

name, cases, concurrency, folder = sys.argv[1], int(sys.argv[2]), int(sys.argv[3]), sys.argv[4]


def with_pydantic_evals(questions):
    from pydantic_evals import Case, Dataset
    from pydantic_evals.evaluators import EqualsExpected

    async def task(question):
        return question

    listed = [Case(name=q, inputs=q, expected_output=q) for q in questions]
    dataset = Dataset(name="cases", cases=listed, evaluators=[EqualsExpected()])
    start = time.perf_counter()
    report = dataset.evaluate_sync(task, max_concurrency=concurrency, progress=False)
    elapsed = time.perf_counter() - start
    assert len(report.cases) == len(questions)
    return elapsed


def with_inspect_ai(questions):
    import inspect_ai
    from inspect_ai.dataset import Sample
    from inspect_ai.model import ModelOutput
    from inspect_ai.scorer import match
    from inspect_ai.solver import solver

    @solver
    def echo():
        async def solve(state, generate):
            state.output = ModelOutput.from_content("none", state.input_text)
            return state

        return solve

    samples = [Sample(input=q, target=q) for q in questions]
    task = inspect_ai.Task(dataset=samples, solver=echo(), scorer=match())
    start = time.perf_counter()
    [log] = inspect_ai.eval(
        task, model="mockllm/model", max_samples=concurrency, log_dir=folder, display="none"
    )
    elapsed = time.perf_counter() - start
    assert log.results.completed_samples == len(questions)
    return elapsed


evaluate = {"pydantic-evals": with_pydantic_evals, "inspect-ai": with_inspect_ai}[name]
evaluate([f"q{n}" for n in range(5)])  # the first run imports much
seconds = evaluate([f"q{n}" for n in range(cases)])
print(json.dumps({"seconds": seconds, "version": version(name)}))
