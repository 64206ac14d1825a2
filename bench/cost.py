"""The instructions of posting and polling through the library, beside the same loop in C.

Counts do not swing with the machine's load, so this exits with 1 if a ratio misses its target.
"""

import os
import re
import sys
import tempfile
from pathlib import Path

from harness import PROGRAMS, Target, run, table

TARGET = Target(at_most=1.02)


def instructions_per_round(loop: str) -> float:
    """Of the loop's cheapest call: in the others, a tick has made it run timers or retake the lock."""
    with tempfile.TemporaryDirectory() as folder:
        options = [
            f"--callgrind-out-file={folder}/counts",
            f"--toggle-collect=loop_{loop}",
            f"--dump-after=loop_{loop}",
        ]
        rounds = run("valgrind", "--tool=callgrind", *options, PROGRAMS / "bench-cost").stdout
        dumps = "".join(dump.read_text() for dump in Path(folder).glob("counts.*"))
    totals = [int(total) for total in re.findall(r"^(?:summary|totals): (\d+)", dumps, re.MULTILINE)]
    if min(totals, default=0) == 0:
        sys.exit(f"bench: callgrind counted nothing in loop_{loop}")
    return min(totals) / int(rounds)


def main() -> int:
    os.environ["VERBSMITH_DRIVER"] = "soft"
    rows = [["Instructions for a round", "C++", "C", "Ratio", "Target"]]
    for kind in ("plain", "extended"):
        ours, theirs = (instructions_per_round(f"{kind}_{language}") for language in ("cpp", "c"))
        ratio = ours / theirs
        rows.append(
            [
                f"{kind.title()} QP and CQ",
                f"{ours:,.0f}",
                f"{theirs:,.0f}",
                f"{ratio:.3f}",
                TARGET.verdict(ratio),
            ]
        )
    print(table(*rows), end="")
    return int(any("MISSED" in row[-1] for row in rows))


if __name__ == "__main__":
    sys.exit(main())
