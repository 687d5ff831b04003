"""Record a GEPA optimisation, and ask what it achieved. No key or network.

pip install '.[gepa]'
python optimise_prompt.py
"""

import re
from types import SimpleNamespace

import gepa

import lucky_local
from lucky_local.gepa import Callback

TEAMS = {
    "refund": "billing",
    "invoice": "billing",
    "password": "accounts",
    "login": "accounts",
    "parcel": "shipping",
    "crash": "engineering",
}


def tickets(topics, *wordings):
    return [
        {"input": wording.format(topic), "answer": topics[topic], "additional_context": {}}
        for wording in wordings
        for topic in topics
    ]


def task_lm(messages):
    """Stands in for a model: it follows the prompt's rules, and otherwise guesses."""
    prompt, ticket = (message["content"] for message in messages)
    rules = re.findall(r"Send (\w+) to (\w+)\.", prompt)
    return next((team for topic, team in rules if topic in ticket), "billing")


def reflection_lm(prompt):
    """Stands in for a model: it adds a rule for the first mistake, but gets parcels wrong."""
    _, instruction, _, examples, *_ = prompt.split("```")
    mistake = next(each for each in examples.split("# Example") if "is incorrect" in each)
    topic = next(topic for topic in TEAMS if topic in mistake)
    team = "warehouse" if topic == "parcel" else TEAMS[topic]
    return f"```\n{instruction.strip()}\nSend {topic} to {team}.\n```"


def main():
    train = tickets(TEAMS, "Help with my {}", "A {} problem")
    val = tickets(TEAMS, "About the {}", "Another {} question", "Still waiting: {}")
    with lucky_local.open() as store:
        callback = Callback(store, workflow_id="triage", trainset=train, valset=val)
        gepa.optimize(
            {"prompt": "Name the team that should answer this ticket."},
            trainset=train,
            valset=val,
            task_lm=task_lm,
            reflection_lm=reflection_lm,
            max_metric_calls=130,
            callbacks=[callback],
            logger=SimpleNamespace(log=lambda message: None),
        )

        run_id = callback.run_id
        for proposal in store.evolution.proposals(run_id):
            last_line = store.load_workflow_config(proposal.wf_version_id)["prompt"].splitlines()[
                -1
            ]
            score = "    " if proposal.score is None else f"{proposal.score:.2f}"
            print(f"{proposal.status:8} {score}  {last_line}")
        print("Unsolved:", sorted(case.input for case in store.evolution.frontier(run_id).unsolved))
        print(store.evolution.gain(run_id).conclusion)
        print(f"See it with: lucky runs show {run_id}")


if __name__ == "__main__":
    main()
