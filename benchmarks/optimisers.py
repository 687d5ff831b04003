"""What the GEPA callback adds to an evaluation, when the task and the model take no time."""

from types import SimpleNamespace
from zlib import crc32

import gepa

import lucky_local
from benchmarks.harness import Comparison, alternate, scratch, seconds
from lucky_local.gepa import Callback

QUESTION = "A shop sells tea by the box, and a box holds twelve bags. " * 4


def examples(numbers):
    return [
        {"input": f"{QUESTION}{n}?", "answer": "yes", "additional_context": {}} for n in numbers
    ]


def task_lm(messages):
    """Right more often with each rule, so that about half of the proposals are accepted."""
    prompt, question = (message["content"] for message in messages)
    is_right = crc32((prompt + question).encode()) % 200 < 60 + prompt.count("Rule")
    return f"{QUESTION} So: {'yes' if is_right else 'no'}"


def reflection_lm(prompt):
    return f"{prompt.split('```')[1].strip()} Rule {crc32(prompt.encode())}."


def optimize(evaluations, val_size, callbacks):
    return gepa.optimize(
        {"prompt": "Answer the question."},
        examples(range(100)),
        examples(range(100, 100 + val_size)),
        task_lm=task_lm,
        reflection_lm=reflection_lm,
        max_metric_calls=evaluations,
        callbacks=callbacks,
        logger=SimpleNamespace(log=lambda message: None),
    )


def added_ms(path, evaluations, val_size, timer=seconds):
    """It includes storing the dataset, the versions and the proposals, and flushing to disk."""
    with lucky_local.open(path) as store:
        callback = Callback(store)
        recorded = timer(lambda: optimize(evaluations, val_size, [callback]))
        stored = store.evolution.progress(callback.run_id).evaluations
    assert stored >= evaluations, f"only {stored} evaluations reached the file"
    return (recorded - timer(lambda: optimize(evaluations, val_size, []))) / stored * 1000


def measure(quick):
    rounds, evaluations = (1, 200) if quick else (5, 2000)
    with scratch() as folder:
        for val_size in (10, 100):

            def run(val_size=val_size):
                return added_ms(folder / f"{lucky_local.new_id()}.db", evaluations, val_size)

            [samples] = alternate(rounds, run)
            measured = f"Added to an evaluation of GEPA, {val_size} validation cases"
            yield Comparison(measured, "GEPA without the callback", "ms", samples, [], at_most=1)
