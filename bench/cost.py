"""The instructions of the data path on the real libmlx5: C++ beside C, and our pyverbs beside Debian's.

Counts do not swing with the machine's load, so this exits with 1 if a ratio misses its target.
"""

import os
import sys

from callgrind import count
from harness import DEBIAN_PYTHON, DETAILS, PROGRAMS, ROOT, Target, common_interpreter, table
from python_calls import COUNTED

WORK = {
    "write": "A write and its completion",
    "send": "A receive, a send and both completions",
    "extended": "The same on an extended QP and CQ",
    "dc": "A DC write and its completion",
}
PATHS = {"cpp": ("ordinary", Target(at_most=1.1)), "direct": ("direct", Target(at_most=0.5))}
PYTHON = Target(at_most=1.05)


def loops(on_card: bool) -> dict[str, float]:
    """For a round of each loop, in its cheapest run: the first has the set-up, and some have a tick."""
    uncounted_wait = "--toggle-collect=await_card*", "--collect-atstart=yes"
    counts, output = count(PROGRAMS / "bench-cost", on_card=on_card, options=uncounted_wait)
    result = {}
    for name, runs, rounds in map(str.split, output.splitlines()):
        result[name], counts = min(counts[: int(runs)]) / int(rounds), counts[int(runs) :]
    return result


def python_calls(interpreter: str, folder: object) -> dict[str, float]:
    """For one run of each statement, less the loop around it."""
    os.environ["PYTHONPATH"] = str(folder)
    os.environ["MLX5_SCATTER_TO_CQE"] = "1"  # as Debian's has it; ours would spare the poll that copy
    counts, _ = count(interpreter, "-B", ROOT / "bench/python_calls.py", "counted", on_card=True)
    empty, *others = counts[-len(COUNTED) :]
    loop = empty / COUNTED[0][1]
    return {call: total / runs - loop for (call, runs), total in zip(COUNTED[1:], others, strict=True)}


def row(title: str, ours: float, theirs: float, target: Target) -> list[str]:
    return [title, f"{ours:,.0f}", f"{theirs:,.0f}", f"{ours / theirs:.2f}", target.verdict(ours / theirs)]


def main() -> int:
    os.environ["VERBSMITH_FABRIC"] = f"bench-cost-{os.getpid()}"
    card = loops(on_card=True)
    cpp = [["Instructions", "C++", "C", "Ratio", "Target"]]
    for path, (adjective, target) in PATHS.items():
        cpp += [
            row(f"{title}, {adjective}", card[f"{work}/{path}"], card[f"{work}/c"], target)
            for work, title in WORK.items()
            if f"{work}/{path}" in card
        ]

    ours = python_calls(common_interpreter(), ROOT / "build/python/site")
    theirs = python_calls(DEBIAN_PYTHON, "")
    calls = [["Instructions", "Our pyverbs", "Debian's", "Ratio", "Target"]]
    calls += [row(f"`{call}`", ours[call], theirs[call], PYTHON) for call in ours]

    soft = loops(on_card=False)
    worst = max(ours, key=lambda call: ours[call] / theirs[call])
    print(table(*cpp))
    print(
        table(
            calls[0], row(f"The worst of {len(ours)} calls: `{worst}`", ours[worst], theirs[worst], PYTHON)
        ),
        end="",
    )
    print(DETAILS + table(*calls))
    print(f"On the soft device, with its own instructions, the send's round takes {soft['send/c']:,.0f}.")
    return int(any("MISSED" in line[-1] for line in cpp + calls))


if __name__ == "__main__":
    sys.exit(main())
