"""Counts a program's instructions between its calls of getppid, on the soft device or the mlx5 card."""

import sys
import tempfile
from pathlib import Path

from harness import run
from meters import ON_CARD

CARD = "libverbsmith-card.so"
PROVIDER = "libmlx5.so"


def outside_the_card(dump: str) -> int:
    """The emulated card wraps the provider's calls, and itself calls the C library."""
    total = 0
    owner = callee = ""
    is_call = False
    for line in dump.splitlines():
        if line.startswith("ob="):
            owner = callee = line
        elif line.startswith("cob="):
            callee = line
        elif line.startswith("calls="):
            is_call = True
        elif line[:1].isdigit():
            cost = sum(map(int, line.split()[1:]))
            if not is_call:
                total += 0 if CARD in owner else cost
            elif CARD in owner and CARD not in callee and PROVIDER not in callee:
                total -= cost
            is_call, callee = False, owner
    return total


def count(*command: object, on_card: bool, options: tuple[str, ...] = ()) -> tuple[list[int], str]:
    """The main thread's instructions up to each of those calls, and the program's output."""
    launcher = ON_CARD if on_card else ()
    settings = ["env", "PYTHONHASHSEED=0", f"VERBSMITH_DRIVER={'system' if on_card else 'soft'}"]
    with tempfile.TemporaryDirectory() as folder:
        tool = ["valgrind", "--tool=callgrind", f"--callgrind-out-file={folder}/counts", "--fair-sched=yes"]
        tool += [
            "--dump-before=getppid",
            "--separate-threads=yes",
            "--compress-strings=no",
            "--compress-pos=no",
        ]
        output = run(*launcher, *settings, *tool, *options, *command).stdout
        dumps = sorted(Path(folder).glob("counts.*-01"), key=lambda path: int(path.suffix[1:-3]))
        counts = [outside_the_card(dump.read_text()) for dump in dumps]
    if min(counts, default=0) <= 0:
        sys.exit(f"bench: callgrind counted nothing in {command[-1]}")
    return counts, output
