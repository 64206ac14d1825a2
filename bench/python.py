"""Measures the Python package beside other bindings, all on the soft device, and prints a table."""

import json
import os
import sys
import sysconfig
from collections.abc import Callable
from pathlib import Path

from harness import PROGRAMS, ROOT, Target, comparison, interleave, run, table
from python_calls import CALLS, POLL, ROUND

ROUNDS = 7
SCRIPT = Path(__file__).with_name("python_calls.py")
DEBIAN_PYTHON = "/usr/bin/python3"
# The newest of each that comes as a wheel.
PEERS = {"pyverbs": "pyverbs==56.0rc1", "ibverbs": "ibverbs==2026.10.22"}

Times = dict[str, float]


def common_interpreter() -> str:
    """Debian's if it can load our extension: builds of one Python differ in speed more than some rows."""
    theirs = run(
        DEBIAN_PYTHON, "-c", "import sysconfig; print(sysconfig.get_config_var('EXT_SUFFIX'))"
    ).stdout
    return DEBIAN_PYTHON if theirs.strip() == sysconfig.get_config_var("EXT_SUFFIX") else sys.executable


def install(name: str) -> Path:
    folder = ROOT / "build/bench-peers" / PEERS[name]
    if not folder.exists():
        run(
            sys.executable,
            "-m",
            "pip",
            "install",
            "--no-deps",
            "--only-binary=:all:",
            "-t",
            folder,
            PEERS[name],
        )
    return folder


def binding(python: str, kind: str, folder: Path | None, preload: bool = True) -> Callable[[], Times]:
    launcher = [PROGRAMS / "verbsmith", "run", "--"] if preload else []
    command = [*launcher, "env", f"PYTHONPATH={folder or ''}", python, "-B", SCRIPT, kind]
    return lambda: dict(json.loads(run(*command).stdout))


def main() -> None:
    os.environ.update(VERBSMITH_DRIVER="soft", VERBSMITH_FABRIC=f"bench-python-{os.getpid()}")
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})
    python = common_interpreter()
    ours, debian, pypi, ibverbs = interleave(
        ROUNDS,
        binding(python, "pyverbs", ROOT / "build/python/site", preload=False),
        binding(DEBIAN_PYTHON, "pyverbs", None),
        binding(python, "pyverbs", install("pyverbs")),
        binding(python, "ibverbs", install("ibverbs")),
    )

    def row(title: str, key: str, peer: list[Times], speed_up: float) -> list[str]:
        theirs, mine = [times[key] for times in peer], [times[key] for times in ours]
        return comparison(title, theirs, mine, Target(at_least=speed_up))

    arrays, native = interleave(
        ROUNDS,
        lambda: float(run(sys.executable, "-B", SCRIPT, "arrays").stdout),
        lambda: float(run(PROGRAMS / "bench-batch_rate").stdout),
    )
    print(
        table(
            ["Work, beside Debian's pyverbs", "Peer, ns", "Ours, ns", "Our speed / peer's", "Target"],
            row(ROUND, ROUND, debian, 3),
            row(f"The same beside {PEERS['pyverbs']}", ROUND, pypi, 1),
            row(f"The same beside {PEERS['ibverbs']}", ROUND, ibverbs, 1),
            row(POLL, POLL, debian, 10),
            row(f"The same beside {PEERS['pyverbs']}", POLL, pypi, 1),
            row(f"The same beside {PEERS['ibverbs']}", POLL, ibverbs, 1),
            *(row(f"`{call}`", call, debian, 1) for call in CALLS),
            comparison("Array calls, per message, beside our C++", native, arrays, Target(at_least=0.667)),
        ),
        end="",
    )


if __name__ == "__main__":
    main()
