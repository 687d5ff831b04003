"""An agent of four decorated functions. It imports nothing, so a peer's environment can run it."""

CALLS = 4


def make_agent(decorate, answer):
    """A function that runs the agent a number of times. Each step returns `answer`."""

    @decorate
    def plan(question):
        return answer

    @decorate
    def solve(question):
        return answer

    @decorate
    def check(question):
        return answer

    @decorate
    def agent(question):
        for step in (plan, solve, check):
            step(question)
        return {"score": 1}

    def run(count):
        for _ in range(count):
            agent("What is 17 times 23?")

    return run
