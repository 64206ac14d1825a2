"""Runs the benchmark programs in turn with their peers, and prints medians with their spread."""

import argparse
import csv
import os
import re
import socket
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

PROGRAMS = Path(__file__).resolve().parent.parent / "build/bin"
TIME_LIMIT = 300
MIB = 1 << 20

Cpus = Sequence[int]


@dataclass
class Comparison:
    title: str
    count: int
    ucx_test: str
    size: int
    from_microseconds: Callable[[float], float]
    """Turns UCX's time for one message into the unit of the title."""


COMPARISONS = {
    "latency": Comparison("8-byte send latency, us", 200_000, "tag_lat", 8, lambda time: time),
    "rate": Comparison("8-byte sends, millions/s", 2_000_000, "tag_bw", 8, lambda time: 1 / time),
    "bandwidth": Comparison("1 MiB writes, GB/s", 2_000, "tag_bw", MIB, lambda time: MIB / time / 1e3),
}


def run(*command: object) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, timeout=TIME_LIMIT)
    if result.returncode != 0:
        sys.exit(f"bench: {' '.join(words)} failed:\n{result.stdout}{result.stderr}")
    return result


def measure_ours(test: str, count: int, cpus: Cpus) -> float:
    return float(run(PROGRAMS / "bench-pair", test, count, *cpus).stdout)


def is_listening(port: int) -> bool:
    return re.search(rf":{port:04X} \S+ 0A ", Path("/proc/net/tcp").read_text()) is not None


def measure_ucx(comparison: Comparison, cpus: Cpus) -> float:
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    program = ["ucx_perftest", "-p", str(port)]
    with subprocess.Popen([*program, "-c", str(cpus[1])], stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None and not is_listening(port):
                time.sleep(0.01)
            work = ["-t", comparison.ucx_test, "-s", comparison.size, "-n", comparison.count]
            table = run(
                *program, "127.0.0.1", "-c", cpus[0], *work, "-w", comparison.count // 10, "-vf"
            ).stdout
            server.wait(TIME_LIMIT)
        finally:
            server.kill()
    [final] = csv.DictReader(line for line in table.splitlines() if line.count(",") > 5)
    return comparison.from_microseconds(1e6 / float(final["overall_mr"]))


def summary(values: Sequence[float]) -> str:
    return f"{statistics.median(values):.3g} ({min(values):.3g} to {max(values):.3g})"


def print_row(title: str, *cells: str) -> None:
    print(f"{title:30}" + "".join(f"{cell:26}" for cell in cells).rstrip(), flush=True)


def compare(name: str, rounds: int, cpus: Cpus) -> None:
    comparison = COMPARISONS[name]
    pairs = [
        (measure_ours(name, comparison.count, cpus), measure_ucx(comparison, cpus)) for _ in range(rounds)
    ]
    columns = [[ours for ours, _ in pairs], [ucx for _, ucx in pairs], [ours / ucx for ours, ucx in pairs]]
    print_row(comparison.title, *map(summary, columns))


def count_system_calls(round_trips: int, cpus: Cpus) -> int:
    command = [PROGRAMS / "bench-pair", "latency", round_trips, *cpus]
    table = run("strace", "--follow-forks", "--summary-only", "--summary-columns=calls", *command).stderr
    return int(table.splitlines()[-1].split()[0])


def print_overhead(cpus: Cpus) -> None:
    few, many = 10_000, 1_010_000
    calls = count_system_calls(many, cpus) - count_system_calls(few, cpus)
    messages = 2 * (many - few) * 1.1  # with the warm-up
    print_row("System calls for each message", f"{calls / messages:.5f} ({calls} in {messages:,.0f})")
    print_row("CPU of an idle connection", f"{measure_ours('idle', 3000, cpus):.3f}% of a core")


def parse_arguments() -> argparse.Namespace:
    names = [*COMPARISONS, "overhead", "tso"]
    allowed = sorted(os.sched_getaffinity(0))
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    parser.add_argument("names", nargs="*", default=names)
    parser.add_argument("--rounds", type=int, default=7)
    parser.add_argument(
        "--cpus", type=lambda text: [int(cpu) for cpu in text.split(",")], default=allowed[-2:]
    )
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(names):
        parser.error(f"unknown benchmark {unknown.pop()}: choose from {', '.join(names)}")
    if len(arguments.cpus) != 2 or len(set(arguments.cpus) & set(allowed)) != 2:
        parser.error(f"two different CPUs are needed, out of {allowed}")
    if arguments.rounds < 1:
        parser.error("--rounds must be at least 1")
    return arguments


def main() -> None:
    arguments = parse_arguments()
    os.environ.update(
        VERBSMITH_DRIVER="soft", VERBSMITH_FABRIC=f"bench-{os.getpid()}", UCX_TLS="posix,cma,self"
    )
    os.environ.pop("VERBSMITH_PROFILE", None)
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    print(
        f"{model[1] if model else os.uname().machine}, CPUs {arguments.cpus}, load {os.getloadavg()[0]:.1f}"
    )

    if compared := [name for name in COMPARISONS if name in arguments.names]:
        print(f"\nMedian (least to most) of {arguments.rounds} interleaved rounds")
        print_row("", "soft0", "ucx_perftest", "soft0 / UCX")
        for name in compared:
            compare(name, arguments.rounds, arguments.cpus)
    if "overhead" in arguments.names:
        print()
        print_overhead(arguments.cpus)
    if "tso" in arguments.names:
        print("\n" + run("taskset", "-c", arguments.cpus[0], PROGRAMS / "bench-tso").stdout, end="")


if __name__ == "__main__":
    main()
