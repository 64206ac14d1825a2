"""Measures the Python package beside other bindings, all on the soft device, and prints a table."""

import os
import subprocess
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

from harness import (
    DEBIAN_PYTHON,
    PROGRAMS,
    ROOT,
    Target,
    common_interpreter,
    comparison,
    install,
    interleave,
    run,
    table,
)
from python_calls import ARRAYS, POLL, ROUND

ROUNDS = 31
SCRIPT = Path(__file__).with_name("python_calls.py")
# The newest of each that comes as a wheel.
PEERS = {"pyverbs": "pyverbs==56.0rc1", "ibverbs": "ibverbs==2026.10.22"}

Timer = Callable[[str], float]


@contextmanager
def binding(python: str, kind: str, folder: Path | None, preload: bool = True) -> Iterator[Timer]:
    """Its process stays, so that the bindings can take turns within milliseconds."""
    launcher = [PROGRAMS / "verbsmith", "run", "--"] if preload else []
    command = [
        str(word) for word in (*launcher, "env", f"PYTHONPATH={folder or ''}", python, "-B", SCRIPT, kind)
    ]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:

        def time(work: str) -> float:
            assert process.stdin and process.stdout
            print(work, file=process.stdin, flush=True)
            return float(
                process.stdout.readline() or sys.exit(f"bench: {' '.join(command)} failed at {work}")
            )

        yield time


def row(title: str, work: str, ours: Timer, peer: Timer, speed_up: float) -> list[str]:
    theirs, mine = interleave(ROUNDS, partial(peer, work), partial(ours, work))
    return comparison(title, theirs, mine, Target(at_least=speed_up))


def main() -> None:
    os.environ.update(VERBSMITH_DRIVER="soft", VERBSMITH_FABRIC=f"bench-python-{os.getpid()}")
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    python, site = common_interpreter(), ROOT / "build/python/site"
    rows = [["Work, beside Debian's pyverbs", "Peer, ns", "Ours, ns", "Our speed / peer's", "Target"]]
    with (
        binding(python, "pyverbs", site, preload=False) as ours,
        binding(sys.executable, "pyverbs", site, preload=False) as ours_with_numpy,
        binding(DEBIAN_PYTHON, "pyverbs", None) as debian,
        binding(python, "pyverbs", install(PEERS["pyverbs"])) as pypi,
        binding(python, "ibverbs", install(PEERS["ibverbs"])) as ibverbs,
    ):
        for work, speed_up in (ROUND, 3), (POLL, 10):
            rows.append(row(work, work, ours, debian, speed_up))
            rows.append(row(f"The same beside {PEERS['pyverbs']}", work, ours, pypi, 1))
            rows.append(row(f"The same beside {PEERS['ibverbs']}", work, ours, ibverbs, 1))
        rows.append(
            row(
                ARRAYS,
                ARRAYS,
                ours_with_numpy,
                lambda _: float(run(PROGRAMS / "bench-batch_rate").stdout),
                0.667,
            )
        )
    print(table(*rows), end="")


if __name__ == "__main__":
    main()
