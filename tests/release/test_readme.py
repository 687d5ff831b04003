"""The README runs from top to bottom, and prints what it shows."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

README = (Path(__file__).parents[2] / "README.md").read_text(encoding="utf-8")


def blocks(language):
    return re.findall(rf"^```{language}\n(.*?)^```", README, re.MULTILINE | re.DOTALL)


def test_its_programs_and_commands_work_in_order(lucky, server, accounts):
    program = [sys.executable, "-c", "\n".join(blocks("python"))]
    done = subprocess.run(program, env=os.environ, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith(*blocks("text"))
    commands = re.findall(r"^lucky (.*)", "".join(blocks("sh")), re.MULTILINE)
    printed = [lucky(*shlex.split(each), env=accounts[0].settings()).stdout for each in commands]
    wanted = ("cot", "is better", "What is the", "Optimise shout with GEPA", "Sent")
    for words, text in zip(wanted, printed, strict=True):
        assert words in text
    assert server.sql('select wf_id from "Workflow" order by 1') == [
        ("agent",),
        ("shout",),
        ("solver",),
    ]
