"""Runs the benchmarks beside their peers, and prints medians with the least and the most in brackets."""

import argparse
import os
import re
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import build_time
import bulk as bulk_transfers
from harness import PROGRAMS, ROOT, Target, comparison, interleave, rounded, run, summary, table
from meters import Meters

KIB, MIB = 1 << 10, 1 << 20
SIZES = {
    8: "8 B",
    64: "64 B",
    512: "512 B",
    4 * KIB: "4 KiB",
    32 * KIB: "32 KiB",
    256 * KIB: "256 KiB",
    2 * MIB: "2 MiB",
}
#: Two CPUs count as near if a cache line passes between them in fewer microseconds.
NEAR = 0.1
MANUAL = ROOT / "docs/performance.md"


@dataclass
class Bench:
    meters: Meters
    rounds: int
    record: bool
    beside: str


def per_microsecond(amount: float, times: Sequence[float]) -> list[float]:
    return [amount / time for time in times]


def gigabytes_a_second(size: int, times: Sequence[float]) -> list[float]:
    return per_microsecond(size / 1e3, times)


def latency(bench: Bench) -> str:
    count, meters = 100_000, bench.meters

    def is_near() -> bool:
        return meters.machine("line", 0, 30) < NEAR

    def placed(measure: Callable[[], float]) -> tuple[bool | None, float]:
        """With whether the CPUs were near each other, or None if the host moved them meanwhile."""
        before, result = is_near(), measure()
        return before if is_near() == before else None, result

    perftest, ucx, library = interleave(
        6 * bench.rounds,  # in many of them the CPUs move
        partial(placed, lambda: meters.perftest_latency("send", count).mean),
        partial(placed, partial(meters.ucx, "tag_lat", 8, count)),
        partial(placed, partial(meters.pair, "latency", 8, count)),
    )
    rows = [["8-byte send latency, µs", "soft0", "UCX", "Ratio", "Target"]]
    for place, near in ("near", True), ("far", False):
        for name, ours in ("`ib_send_lat`", perftest), ("C++ library", library):
            pairs = [(a[1], b[1]) for a, b in zip(ours, ucx, strict=True) if a[0] == b[0] == near]
            if pairs:
                title = f"{name}, {place}, {len(pairs)} round{'s' if len(pairs) > 1 else ''}"
                rows.append(
                    comparison(title, [a for a, _ in pairs], [b for _, b in pairs], Target(at_most=1.2))
                )
    return table(*rows)


def throughput(bench: Bench) -> str:
    meters, operations = bench.meters, ["send", "write", "read"]
    small = interleave(
        bench.rounds, partial(meters.pair, "send", 8, 2_000_000), partial(meters.ucx, "tag_bw", 8, 2_000_000)
    )
    large = interleave(
        bench.rounds,
        *(partial(meters.pair, operation, MIB, 2000) for operation in operations),
        *(partial(meters.perftest_stream, operation, MIB, 2000, "soft0") for operation in operations),
        partial(meters.ucx, "tag_bw", MIB, 2000),
        partial(meters.machine, "memcpy", MIB, 2000),
    )
    names = [*(f"1 MiB {name}s" for name in operations), *(f"1 MiB by `ib_{name}_bw`" for name in operations)]
    our_rate, ucx_rate = (per_microsecond(1, times) for times in small)
    *ours, ucx, memcpy = (gigabytes_a_second(MIB, times) for times in large)
    return (
        table(
            ["Streams", "soft0", "UCX", "Ratio", "Target"],
            comparison("8-byte sends, millions/s", our_rate, ucx_rate, Target(at_least=0.7)),
            *(
                comparison(f"{name}, GB/s", speeds, ucx, Target(at_least=1))
                for name, speeds in zip(names, ours, strict=True)
            ),
        )
        + f"\n`memcpy` of 1 MiB on one core: {summary(memcpy)} GB/s.\n"
    )


def containers(bench: Bench) -> str:
    rows = [["µs for each message", "Across containers", "In one namespace", "Ratio", "Target"]]
    for title, work, target in (
        ("8-byte send latency", ("latency", 8, 100_000), Target(at_most=1.1)),
        ("A stream of 8-byte sends", ("send", 8, 2_000_000), Target(at_most=1.1)),
        ("A stream of 1 MiB sends", ("send", MIB, 1000), Target()),
        ("A stream of 1 MiB writes", ("write", MIB, 1000), Target()),
        ("A stream of 1 MiB reads", ("read", MIB, 1000), Target()),
    ):
        meters = bench.meters.containers, bench.meters.pair
        across, within = interleave(2 * bench.rounds, *(partial(meter, *work) for meter in meters))
        rows.append(comparison(title, across, within, target))
    return table(*rows)


def threads(bench: Bench) -> str:
    rows = [["8-byte sends, millions/s", "Two threads", "One thread", "Ratio", "Target"]]
    for place, title, count, least in (
        ("local", "Within the process", 3_000_000, 1.7),
        ("remote", "To another process", 400_000, 1),
        ("stream", "A stream to another process", 3_000_000, 1),
    ):
        times = interleave(
            bench.rounds, *(partial(bench.meters.threads, place, each, count) for each in (2, 1))
        )
        two, one = (per_microsecond(1, each) for each in times)
        rows.append(comparison(title, two, one, Target(at_least=least)))
    return table(*rows)


def oversubscribed(bench: Bench) -> str:
    measure = partial(bench.meters.oversubscribed_pingpong, 5000)
    polling, sleeping = interleave(bench.rounds, measure, partial(measure, "-e"))
    return table(
        ["Round trip, µs", "Polling", "With `-e`", "Ratio", "Target"],
        comparison("`ibv_rc_pingpong`", polling, sleeping, Target(at_most=3)),
    )


def wakeups(bench: Bench) -> str:
    meters = bench.meters
    wakeup, late, lone_writes, lone_reads, writes, reads = [], [], [], [], [], []
    for _ in range(bench.rounds):
        writes.append(meters.perftest_latency("write", 5000))
        wakeup.append(meters.machine("wakeup", 0, 5000))
        reads.append(meters.perftest_latency("read", 5000))
        lone_writes.append(meters.pair("lone-write", 8, 1000))
        lone_reads.append(meters.pair("lone-read", 8, 1000))
        late.append(meters.pair("late", 8, 500))
    passive = {"`ib_write_lat`": writes, "`ib_read_lat`": reads}
    medians = table(
        ["Median, µs", "soft0", "One wake-up", "Ratio", "Target"],
        *(
            comparison(name, [one.median for one in runs], wakeup, Target(at_most=2))
            for name, runs in passive.items()
        ),
        comparison("A write after a pause", lone_writes, wakeup, Target(at_most=2)),
        comparison("A read after a pause", lone_reads, wakeup, Target(at_most=2)),
        comparison("A late receive", late, wakeup, Target(at_most=2)),
    )
    tails = table(
        ["Tail, µs", "99.9th percentile", "Worst of 5,000", "Target for the worst"],
        *(
            [
                name,
                summary([one.percentile_99_9 for one in runs]),
                summary(worst := [one.worst for one in runs]),
                Target(at_most=1000).verdict(statistics.median(worst)),
            ]
            for name, runs in passive.items()
        ),
    )
    return f"{medians}\n{tails}"


def overhead(bench: Bench) -> str:
    few, many = 10_000, 1_010_000
    calls = bench.meters.system_calls(many) - bench.meters.system_calls(few)
    messages = 2 * (many - few) * 1.1  # with the warm-up
    return table(
        ["Overhead", "soft0"],
        ["System calls for each message", f"{calls / messages:.5f} ({calls:,} in {messages:,.0f})"],
        ["CPU of an idle connection", f"{bench.meters.pair('idle', 8, 3000):.3f}% of a core"],
    )


def sizes(bench: Bench) -> str:
    meters = bench.meters
    latencies: dict[str, list[list[float]]] = {"soft0": [], "UCX": []}
    speeds: dict[str, list[list[float]]] = {"soft0": [], "UCX": []}
    rows = []
    for size, label in SIZES.items():
        count = min(400 * MIB // size, 100_000)
        times = interleave(
            min(bench.rounds, 3),
            partial(meters.pair, "latency", size, count // 2),
            partial(meters.ucx, "tag_lat", size, count // 2),
            partial(meters.pair, "send", size, count * 2),
            partial(meters.ucx, "tag_bw", size, count * 2),
        )
        columns = [*times[:2], *(gigabytes_a_second(size, each) for each in times[2:])]
        for curve, column in zip([*latencies.values(), *speeds.values()], columns, strict=True):
            curve.append(column)
        rows.append([label, *map(summary, columns)])
    if bench.record:
        import chart  # only recording needs matplotlib

        chart.draw(
            MANUAL.with_suffix(".svg"), SIZES, {"Send latency, µs": latencies, "Send bandwidth, GB/s": speeds}
        )
    return table(["Size", "soft0, µs", "UCX, µs", "soft0, GB/s", "UCX, GB/s"], *rows)


def rxe(bench: Bench) -> str:
    if not Path("/sys/class/infiniband/rxe0").exists():
        inside = [sys.executable, __file__, "--bare", "--rounds", min(bench.rounds, 3), "rxe"]
        console = run(ROOT / "scripts/rxe-vm", "env", "PYTHONUTF8=1", *inside).stdout
        # A boot that failed and was repeated has left the kernel's messages there too.
        return "".join(line for line in console.splitlines(keepends=True) if line.startswith("|"))
    meters, size, devices = bench.meters, 64 * KIB, ("soft0", "rxe0")

    def median_latency(operation: str, device: str) -> float:
        return meters.perftest_latency(operation, 500, device).median

    rows = [["In the virtual machine", "soft0", "rxe0", "Ratio", "Target"]]
    for name in "send", "write", "read":
        soft_latency, rxe_latency, *streams = interleave(
            bench.rounds,
            *(partial(median_latency, name, device) for device in devices),
            *(partial(meters.perftest_stream, name, size, 200, device) for device in devices),
        )
        soft_speed, rxe_speed = (per_microsecond(size, times) for times in streams)
        rows.append(
            comparison(f"`ib_{name}_lat`, 8 bytes, µs", soft_latency, rxe_latency, Target(at_most=0.1))
        )
        rows.append(comparison(f"`ib_{name}_bw`, 64 KiB, MB/s", soft_speed, rxe_speed, Target(at_least=5)))
    return table(*rows)


def cards(bench: Bench) -> str:
    meters = bench.meters

    def beside_soft(test: str, size: int, count: int) -> list[list[float]]:
        work = test, size, count
        return interleave(bench.rounds, partial(meters.pair_on_card, *work), partial(meters.pair, *work))

    card, soft = beside_soft("latency", 8, 100_000)
    verbs = [
        ["Ordinary verbs", "mlx5 card", "soft0", "Ratio", "Target"],
        comparison("8-byte send latency, µs", card, soft, Target(at_most=2)),
    ]
    for name in "send", "write", "read":
        card, soft = (gigabytes_a_second(MIB, times) for times in beside_soft(name, MIB, 1000))
        verbs.append(comparison(f"1 MiB {name}s, GB/s", card, soft, Target(at_least=0.7)))

    direct = [["Direct queues, µs", "With a free core", "Without one"]]
    for title, test, count in ("One send after another", "busy", 5000), ("After 5 ms of silence", "lone", 50):
        times = interleave(bench.rounds, *(partial(meters.direct, test, count, cpus) for cpus in (2, 1)))
        direct.append([title, *map(summary, times)])

    on_soft, by_verbs, by_itself = interleave(
        min(bench.rounds, 3),
        partial(meters.pair, "idle", 8, 2000),
        partial(meters.pair_on_card, "idle", 8, 2000),
        partial(meters.direct, "idle", 2000, 2),
    )
    idle = [
        ["Idle", "% of a core", "Target"],
        ["soft0, two processes", summary(on_soft), ""],
        ["The card with ordinary verbs, two processes", summary(by_verbs), ""],
        *(
            [title, summary(shares), Target(at_most=most).verdict(statistics.median(shares))]
            for title, shares, most in (
                (
                    "What the card adds to soft0",
                    [card - soft for card, soft in zip(by_verbs, on_soft, strict=True)],
                    0.1,
                ),
                ("The card with direct queues, one process", by_itself, 2),
            )
        ),
    ]
    return "\n".join(table(*rows) for rows in (verbs, direct, idle))


def strict(bench: Bench) -> str:
    meters = bench.meters
    times = [["µs for each message", "Strict", "Plain", "Ratio", "Target"]]
    for title, *work in (
        ("8-byte send latency", "latency", 8, 100_000),
        ("A stream of 8-byte sends", "send", 8, 2_000_000),
        ("A stream of 8-byte writes", "write", 8, 2_000_000),
        ("A stream of 8-byte reads", "read", 8, 500_000),
        *((f"A stream of 1 MiB {name}s", name, MIB, 2000) for name in ("send", "write", "read")),
    ):
        runs = (partial(meters.strictly, is_on, "bench-pair", *work, *meters.cpus) for is_on in (True, False))
        on, off = ([time for time, *_ in results] for results in interleave(bench.rounds, *runs))
        times.append(comparison(title, on, off, Target(at_most=3)))
    for size, label, count in (8, "8 B", 4_000_000), (4 * KIB, "4 KiB", 1_000_000), (MIB, "1 MiB", 4000):
        runs = (partial(meters.strictly, is_on, "bench-strict", size, count, 16) for is_on in (True, False))
        on, off = ([time for time, *_ in results] for results in interleave(bench.rounds, *runs))
        times.append(comparison(f"{label} sends in one thread, each with its own buffers", on, off, Target(at_most=3)))

    memory = [["Messages of 64 bytes", "Requests in flight", "Peak memory that strict mode adds, KiB"]]
    for count, window in (20_000, 16), (2_000_000, 16), (20_000, 8192), (2_000_000, 8192):
        with_it, without = (meters.strictly(is_on, "bench-strict", 64, count, window)[1] for is_on in (True, False))
        memory.append([f"{count:,}", f"{2 * window:,}", f"{with_it - without:,.0f}"])
    return f"{table(*times)}\n{table(*memory)}"


def own_report(*command: object) -> str:
    """For a program that interleaves with its peer and prints its figures by itself."""
    return f"```text\n{run(*command).stdout}```\n"


def tso(bench: Bench) -> str:
    return own_report("taskset", "-c", bench.meters.cpus[0], PROGRAMS / "bench-tso")


def scale(bench: Bench) -> str:
    return own_report("taskset", "-c", ",".join(map(str, bench.meters.cpus)), PROGRAMS / "bench-scale")


def cost(_: Bench) -> str:
    return run(sys.executable, ROOT / "bench/cost.py").stdout


def python(_: Bench) -> str:
    return run(sys.executable, ROOT / "bench/python.py").stdout


def bulk(bench: Bench) -> str:
    return bulk_transfers.compare(bench.rounds, bench.meters.cpus)


def build(bench: Bench) -> str:
    return build_time.compare(bench.beside)


PARTS: dict[str, Callable[[Bench], str]] = {
    part.__name__: part
    for part in (
        cost,
        python,
        bulk,
        latency,
        throughput,
        containers,
        threads,
        oversubscribed,
        wakeups,
        overhead,
        sizes,
        tso,
        scale,
        rxe,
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
    before, rest = MANUAL.read_text().split(f"<!-- bench {name} -->\n")
    MANUAL.write_text(f"{before}<!-- bench {name} -->\n{text}{rest[rest.index('<!-- end -->') :]}")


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
    bench = Bench(Meters(arguments.cpus), arguments.rounds, arguments.record, arguments.beside)
    if arguments.bare:
        print(*(PARTS[name](bench) for name in arguments.parts), sep="\n", end="")
        return 0

    print(machine := describe_machine(bench), end="", flush=True)
    if bench.record:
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
        if bench.record:
            record(name, text)
    return status


if __name__ == "__main__":
    sys.exit(main())
