"""`store.evaluators`, `store.evals` and `store.feedback`."""

from lucky_local._face import D, Face, read, write
from lucky_local._ops import (
    judgements,
)


class Evaluators(Face[D]):
    create = write(judgements.create_evaluator)
    load = read(judgements.load_evaluator)
    list = read(judgements.list_evaluators)


class Evals(Face[D]):
    create = write(judgements.create_eval)
    load = read(judgements.load_eval)
    list = read(judgements.list_evals)


class Feedback(Face[D]):
    create = write(judgements.create_feedback)
    load = read(judgements.load_feedback)
    list = read(judgements.list_feedback)
