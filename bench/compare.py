"""Runs the benchmarks beside their peers, and prints medians with the least and the most in brackets."""

import argparse
import os
import re
import sys
import time
from collections.abc import Callable
from pathlib import Path

import build_time
import soft_device
from bulk import bulk
from cards import cards
from harness import DETAILS, ROOT, rounded, run
from meters import Meters
from part import MANUAL, Bench
from strict import strict


def cost(_: Bench) -> str:
    return run(sys.executable, ROOT / "bench/cost.py").stdout


def python(_: Bench) -> str:
    return run(sys.executable, ROOT / "bench/python.py").stdout


def build(bench: Bench) -> str:
    return build_time.compare(bench.beside)


PARTS: dict[str, Callable[[Bench], str]] = {
    part.__name__: part
    for part in (
        cost,
        python,
        bulk,
        soft_device.latency,
        soft_device.throughput,
        soft_device.onesided,
        soft_device.containers,
        soft_device.threads,
        soft_device.oversubscribed,
        soft_device.wakeups,
        soft_device.overhead,
        soft_device.sizes,
        soft_device.tso,
        soft_device.scale,
        soft_device.rxe,
        cards,
        strict,
        build,
    )
}
#: `build` takes longer than all the others together.
USUAL_PARTS = [name for name in PARTS if name != "build"]


def describe_machine(bench: Bench) -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    system = os.uname()
    return (
        f"{model[1] if model else system.machine}, {os.cpu_count()} CPUs, Linux {system.release}; "
        f"{bench.rounds} rounds; load average {rounded(os.getloadavg()[0])} at the start.\n"
    )


def record(name: str, text: str) -> None:
    """The manual quotes only the parts for which it has a mark, and not their details."""
    before, mark, rest = MANUAL.read_text().partition(f"<!-- bench {name} -->\n")
    if mark:
        MANUAL.write_text(before + mark + text.partition(DETAILS)[0] + rest[rest.index("<!-- end -->") :])


def parse_arguments() -> argparse.Namespace:
    allowed = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("parts", nargs="*", default=USUAL_PARTS, help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--cpus", type=lambda text: [int(cpu) for cpu in text.split(",")], default=allowed[-2:]
    )
    parser.add_argument(
        "--beside", default=build_time.REFERENCE, metavar="COMMIT", help="what the part `build` compares with"
    )
    parser.add_argument("--record", action="store_true", help="put the results into docs/performance.md")
    parser.add_argument("--bare", action="store_true", help="print the tables alone")
    arguments = parser.parse_args()
    if unknown := set(arguments.parts) - set(PARTS):
        parser.error(f"unknown part {unknown.pop()}: choose from {', '.join(PARTS)}")
    if len(arguments.cpus) != 2 or len(set(arguments.cpus) & set(allowed)) != 2:
        parser.error(f"two different CPUs are needed, out of {allowed}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def main() -> int:
    arguments = parse_arguments()
    for name in [name for name in os.environ if name.startswith("VERBSMITH_")]:
        del os.environ[name]
    os.environ.update(VERBSMITH_DRIVER="soft", VERBSMITH_FABRIC=f"bench-{os.getpid()}")
    bench = Bench(Meters(arguments.cpus), arguments.rounds, arguments.beside)
    if arguments.bare:
        print(*(PARTS[name](bench) for name in arguments.parts), sep="\n", end="")
        return 0

    print(machine := describe_machine(bench), end="", flush=True)
    if arguments.record:
        record("machine", machine)
    status = 0
    for name in arguments.parts:
        start = time.monotonic()
        try:
            text = PARTS[name](bench)
        except SystemExit as failure:  # the other parts are still worth having
            print(failure, file=sys.stderr)
            status = 1
            continue
        print(f"\n== {name} ({time.monotonic() - start:.0f} s)\n{text}", end="", flush=True)
        if arguments.record:
            record(name, text)
    return status


if __name__ == "__main__":
    sys.exit(main())
