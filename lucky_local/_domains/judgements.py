"""`store.evaluators`, `store.evals` and `store.feedback`."""

from lucky_local._evaluation import evals
from lucky_local._face import D, Face, read, write


class Evaluators(Face[D]):
    create = write(evals.create_evaluator)
    load = read(evals.load_evaluator)
    list = read(evals.list_evaluators)


class Evals(Face[D]):
    create = write(evals.create_eval)
    load = read(evals.load_eval)
    list = read(evals.list_evals)


class Feedback(Face[D]):
    create = write(evals.create_feedback)
    load = read(evals.load_feedback)
    list = read(evals.list_feedback)
