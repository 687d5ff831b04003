"""The demo's dataset: arithmetic, asked in the ways that people ask it."""

NAME = "demo-arithmetic"

_ANSWERS = {
    "What is 17 + 25?": 42,
    "Work out 9 * 8.": 72,
    "What is 2.5 * 4?": 10,
    "What is 40 minus 13?": 27,
    "Add up 19 plus 23 plus 8.": 50,
    "What is 6 times 7?": 42,
    "What is 84 divided by 4?": 21,
    "What is seven + five?": 12,
    "What is twelve minus nine?": 3,
    "How much is eight times eleven?": 88,
    "What is 1,200 + 300?": 1500,
    "What is 12,000 divided by 8?": 1500,
    "What is 2 + 3 * 4?": 14,
    "What is 100 minus 6 times 9?": 46,
    "What is half of 90?": 45,
    "What is twice sixteen?": 32,
    "What is 15 percent of 200?": 30,
    "What is 8 percent of 2,500?": 200,
    "What is 50 - 8 (asked by table 12)?": 42,
    "What is 3.5 plus 1.25 (see page 7)?": 4.75,
    "What is 10 / 3, to two places?": 3.33,
    "What is 20 divided by 7, to two places?": 2.86,
    "Before the shop closes for the long weekend, could somebody please tell me 31 + 11?": 42,
    "The ledger was left out in the rain and all that we can still read is nine times 12.": 108,
}

CASES = [{"workflow_input": asked, "ground_truth": answer} for asked, answer in _ANSWERS.items()]
