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
    with tempfile.TemporaryDirectory() as folder:
        counts = Path(folder) / "counts"
        options = [f"--callgrind-out-file={counts}", f"--toggle-collect=loop_{loop}"]
        rounds = run("valgrind", "--tool=callgrind", *options, PROGRAMS / "bench-cost").stdout
        total = re.search(r"^(?:summary|totals): (\d+)", counts.read_text(), re.MULTILINE)
    if total is None or int(total[1]) == 0:
        sys.exit(f"bench: callgrind counted nothing in loop_{loop}")
    return int(total[1]) / int(rounds)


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
