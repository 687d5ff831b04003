"""Evaluate two prompts on a dataset through an OpenAI-compatible endpoint, and compare them.

    export OPENAI_BASE_URL=http://127.0.0.1:8080/v1    # and OPENAI_API_KEY, if it needs one
    python examples/compare_prompts.py --model MODEL

Stop it with Ctrl-C and run it again: it asks only for the answers that it does not have. It has a
few sums of its own; `--dataset NAME` uses a dataset that `lucky datasets import` has read.
"""

import argparse
import json
import os
import re
import sys
from decimal import Decimal

import httpx

import lucky_local

PROMPTS = {
    "direct": "Answer with the number alone.",
    "stepwise": "Work it out in a few short steps, and end with the number.",
}
SUMS = {
    "What is 7 plus 5?": 12,
    "What is 9 times 3?": 27,
    "A shelf has 14 books, and 6 are taken. How many are left?": 8,
    "Four boxes hold 5 pens each. How many pens are there?": 20,
    "What is half of 18?": 9,
    "A bus has 11 riders. 4 get off and 7 get on. How many are there now?": 14,
}


def as_text(value):
    return value if isinstance(value, str) else json.dumps(value)


def is_correct(answer, truth):
    """The last numbers must be equal. A truth with no number must appear in the answer."""
    given, wanted = (re.findall(r"-?\d+(?:,\d{3})*(?:\.\d+)?", text) for text in (answer, truth))
    if not wanted:
        return truth.casefold() in answer.casefold()
    return bool(given) and len({Decimal(n[-1].replace(",", "")) for n in (given, wanted)}) == 1


def evaluate(store, client, version, case, prices):
    """One invocation. If it fails or is interrupted, its case stays pending."""
    solver = version.dsl["nodes"][0]
    messages = [
        {"role": "system", "content": solver["systemPrompt"]},
        {"role": "user", "content": as_text(case.workflow_input)},
    ]
    request = {"model": solver["modelName"], "messages": messages, **version.dsl["settings"]}
    with store.invocation(
        lucky_local.new_id("wfi"),
        version,
        dataset_record_id=case.dataset_record_id,
        workflow_input=case.workflow_input,
    ) as run:
        with run.node("solver", model=solver["modelName"]) as node:
            for message in messages:
                node.message(message["role"], {"text": message["content"]})
            reply = client.post("chat/completions", json=request).raise_for_status().json()
            answer = reply["choices"][0]["message"]["content"] or ""
            usage = reply.get("usage") or {}
            tokens = usage.get("prompt_tokens", 0), usage.get("completion_tokens", 0)
            node.message("assistant", {"text": answer})
            node.output = answer
            node.metadata = {"usage": {"input_tokens": tokens[0], "output_tokens": tokens[1]}}
            node.usd_cost = (tokens[0] * prices[0] + tokens[1] * prices[1]) / 1e6
        run.output = answer
        if case.ground_truth is not None:
            run.fitness = is_correct(answer, as_text(case.ground_truth))


def sweep(store, client, options, label):
    # A version's ID comes from its content, so a second run of this script finds the same one.
    solver = {"nodeId": "solver", "modelName": options.model, "systemPrompt": PROMPTS[label]}
    settings = {"temperature": 0, "max_tokens": options.max_tokens}
    version = store.create_workflow_version(
        workflow_id="prompts",
        dsl={"entryNodeId": "solver", "nodes": [solver], "settings": settings},
        commit_message=label,
    )
    pending = store.datasets.pending_cases(options.dataset, version.wf_version_id)
    print(f"{label}: {len(pending)} to run", flush=True)
    for done, case in enumerate(pending, 1):
        evaluate(store, client, version, case, options.prices)
        print(f"  {done}/{len(pending)}", end="\r", file=sys.stderr)
    return version.wf_version_id


def compare_prompts(options):
    key = os.environ.get("OPENAI_API_KEY", "").strip()
    headers = {"Authorization": f"Bearer {key}"} if key else {}
    client = httpx.Client(base_url=options.base_url, headers=headers, timeout=300)
    with client, lucky_local.open(options.db) as store:
        if options.dataset is None:
            cases = [{"workflow_input": q, "ground_truth": a} for q, a in SUMS.items()]
            options.dataset = store.datasets.add("example-sums", cases).name
        store.ensure_workflow_exists("prompts", "Two prompts for one model")
        a, b = (sweep(store, client, options, label) for label in PROMPTS)
        result = store.compare(a, b)
    print(
        f"On {result.cases} cases, stepwise won {result.won}, lost {result.lost} and tied "
        f"{result.tied} against direct (p = {result.p_value:.4f})."
    )
    if result.verdict == "unclear":
        print("The difference may be noise.")
    print(f"More: lucky compare {a} {b}" + (f" --db {options.db}" if options.db else ""))


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--model", required=True)
    parser.add_argument("--base-url", default=os.environ.get("OPENAI_BASE_URL"))
    parser.add_argument("--dataset", help="an imported dataset's name")
    parser.add_argument("--max-tokens", type=int, default=256)
    parser.add_argument(
        "--prices",
        type=float,
        nargs=2,
        default=(0, 0),
        metavar=("IN", "OUT"),
        help="dollars for a million tokens",
    )
    parser.add_argument("--db")
    options = parser.parse_args()
    if not options.base_url:
        parser.error("name the endpoint with --base-url or OPENAI_BASE_URL")
    try:
        compare_prompts(options)
    except KeyboardInterrupt:
        print("\nStopped. Run the same command to go on from here.", file=sys.stderr)
        sys.exit(130)
    except httpx.HTTPError as error:
        sys.exit(f"The endpoint failed: {error}\nRun the same command to go on from here.")
    except lucky_local.PersistenceError as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
