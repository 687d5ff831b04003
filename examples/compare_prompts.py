"""Evaluate two prompts on a dataset through an OpenAI-compatible endpoint, and compare them.

    export OPENAI_BASE_URL=http://127.0.0.1:8080/v1    # and OPENAI_API_KEY, if it needs one
    python examples/compare_prompts.py --model MODEL

Stop it with Ctrl-C and run it again: it asks only for the answers that it does not have. It has a
few sums of its own; `--dataset NAME` uses a dataset that `lucky datasets import` has read.
"""

import argparse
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

parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
parser.add_argument("--model", required=True)
parser.add_argument("--base-url", default=os.environ.get("OPENAI_BASE_URL"))
parser.add_argument("--dataset", help="an imported dataset's name")
parser.add_argument("--limit", type=int, help="use only the first cases")
parser.add_argument("--concurrency", type=int, default=4)
parser.add_argument("--max-tokens", type=int, default=256)
parser.add_argument(
    "--prices",
    type=float,
    nargs=2,
    metavar=("IN", "OUT"),
    help="dollars for a million tokens, if the model has no listed price",
)
parser.add_argument("--db")
options = parser.parse_args()
if not options.base_url:
    parser.error("name the endpoint with --base-url or OPENAI_BASE_URL")

api_key = os.environ.get("OPENAI_API_KEY", "").strip()
headers = {"Authorization": f"Bearer {api_key}"} if api_key else {}
client = httpx.Client(base_url=options.base_url, headers=headers, timeout=300)


def solve(question, config, run):
    """The task. The node is optional: it records the conversation, the tokens and the cost."""
    messages = [
        {"role": "system", "content": config["prompt"]},
        {"role": "user", "content": str(question)},
    ]
    with run.node("solver", model=config["settings"]["model"]) as node:
        request = {"messages": messages, **config["settings"]}
        reply = client.post("chat/completions", json=request).raise_for_status().json()
        node.output = reply["choices"][0]["message"]["content"] or ""
        for message in (*messages, {"role": "assistant", "content": node.output}):
            node.message(message["role"], {"text": message["content"]})
        usage = reply.get("usage") or {}
        tokens = usage.get("prompt_tokens", 0), usage.get("completion_tokens", 0)
        node.metadata = {"usage": {"input_tokens": tokens[0], "output_tokens": tokens[1]}}
        if options.prices:
            node.usd_cost = (tokens[0] * options.prices[0] + tokens[1] * options.prices[1]) / 1e6
    return node.output


def correct(output, expected):
    """The last numbers must be equal. An expected answer with no number must be in the output."""
    if expected is None:
        return None
    given, wanted = (re.findall(r"-?\d+(?:,\d{3})*(?:\.\d+)?", str(x)) for x in (output, expected))
    if not wanted:
        return str(expected).casefold() in output.casefold()
    return bool(given) and len({Decimal(n[-1].replace(",", "")) for n in (given, wanted)}) == 1


def compare_prompts(store):
    cases = [{"input": question, "expected": answer} for question, answer in SUMS.items()]
    dataset = options.dataset or store.datasets.add("example-sums", cases).name
    settings = {"model": options.model, "temperature": 0, "max_tokens": options.max_tokens}
    for name, prompt in PROMPTS.items():
        version = store.version("prompts", {"prompt": prompt, "settings": settings}, name=name)
        report = store.evaluate(
            solve,
            dataset=dataset,
            version=version,
            scorers=[correct],
            baseline="direct",
            limit=options.limit,
            concurrency=options.concurrency,
        )
        print(report, end="\n\n")
        if report.failed:
            sys.exit("Run the same command to try the failed cases again.")
    print(f"More: lucky results {dataset}" + (f" --db {options.db}" if options.db else ""))


try:
    with lucky_local.open(options.db) as store:
        compare_prompts(store)
except KeyboardInterrupt:
    print("\nStopped. Run the same command to go on from here.", file=sys.stderr)
    sys.exit(130)
except lucky_local.PersistenceError as error:
    sys.exit(f"Error: {error}")
