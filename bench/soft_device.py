"""The parts that measure the soft device. docs/performance.md has the method of those that it quotes."""

import statistics
import sys
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path

from harness import PROGRAMS, ROOT, Target, comparison, interleave, run, summary, table
from part import KIB, MIB, Bench, gigabytes_a_second, per_microsecond

SIZES = {
    8: "8 B",
    64: "64 B",
    512: "512 B",
    4 * KIB: "4 KiB",
    32 * KIB: "32 KiB",
    256 * KIB: "256 KiB",
    2 * MIB: "2 MiB",
}

Placed = list[tuple[bool | None, float]]
"""Each round's result, and whether the CPUs were near each other; None if the host moved them meanwhile."""


def interleave_placed(bench: Bench, rounds: int, *measurements: Callable[[], float]) -> list[Placed]:
    def placed(measure: Callable[[], float]) -> tuple[bool | None, float]:
        before, result = bench.meters.are_cpus_near(), measure()
        return before if bench.meters.are_cpus_near() == before else None, result

    return interleave(rounds, *(partial(placed, measure) for measure in measurements))


def placed_rows(title: str, ours: Placed, theirs: Placed, target: Target) -> Iterator[list[str]]:
    for place, near in ("near", True), ("far", False):
        if pairs := [(a[1], b[1]) for a, b in zip(ours, theirs, strict=True) if a[0] == b[0] == near]:
            rounds = f"{len(pairs)} round{'s' if len(pairs) > 1 else ''}"
            yield comparison(
                f"{title}, {place}, {rounds}", [a for a, _ in pairs], [b for _, b in pairs], target
            )


def latency(bench: Bench) -> str:
    count, meters = 100_000, bench.meters
    perftest, ucx, library = interleave_placed(
        bench,
        4 * bench.rounds,  # in many of them the CPUs move
        lambda: meters.perftest_latency("send", count).mean,
        partial(meters.ucx, "tag_lat", 8, count),
        partial(meters.pair, "latency", 8, count),
    )
    return table(
        ["8-byte send latency, µs", "soft0", "UCX", "Ratio", "Target"],
        *placed_rows("C++ library", library, ucx, Target(at_most=1.2)),
        *placed_rows("`ib_send_lat`", perftest, ucx, Target(at_most=1.2)),
    )


def throughput(bench: Bench) -> str:
    meters = bench.meters
    ours, ucx = interleave(
        bench.rounds, partial(meters.pair, "send", 8, 2_000_000), partial(meters.ucx, "tag_bw", 8, 2_000_000)
    )
    small = per_microsecond(1, ours), per_microsecond(1, ucx)
    large = interleave(
        bench.rounds,
        partial(meters.pair, "send", MIB, 2000),
        partial(meters.perftest_stream, "send", MIB, 2000, "soft0"),
        partial(meters.ucx, "tag_bw", MIB, 2000),
    )
    library, perftest, tagged = (gigabytes_a_second(MIB, times) for times in large)
    return table(
        ["Streams", "soft0", "UCX", "Ratio", "Target"],
        comparison("8-byte sends, millions/s", *small, Target(at_least=0.7)),
        comparison("1 MiB sends, GB/s", library, tagged, Target(at_least=1)),
        comparison("1 MiB by `ib_send_bw`, GB/s", perftest, tagged, Target(at_least=1)),
    )


def onesided(bench: Bench) -> str:
    count, meters = 100_000, bench.meters
    library, put, perftest = interleave_placed(
        bench,
        4 * bench.rounds,
        partial(meters.pair, "write-latency", 8, count),
        partial(meters.ucx, "ucp_put_lat", 8, count),
        lambda: meters.perftest_latency("write", count).mean,
    )
    latencies = table(
        ["8-byte write latency, µs", "soft0", "UCX", "Ratio", "Target"],
        *placed_rows("C++ library", library, put, Target(at_most=3)),
        *placed_rows("`ib_write_lat`", perftest, put, Target(at_most=3)),
    )

    def speed(meter: Callable[[str, int, int], float], test: str, size: int) -> float:
        return size / 1e3 / meter(test, size, 1000 * MIB // size)

    shared = [["GB/s", "soft0", "UCX, shared buffers", "Ratio", "Target"]]
    heap = [["GB/s", "soft0", "UCX, buffers on the heap", "Ratio", "Target"]]
    for title, ours, theirs, size, target in (
        ("1 MiB writes", "write", "ucp_put_bw", MIB, Target(at_least=1)),
        ("1 MiB reads", "read", "ucp_get", MIB, Target()),
        ("4 MiB writes", "write", "ucp_put_bw", 4 * MIB, Target()),
    ):
        in_shared, library, in_heap = interleave_placed(
            bench,
            2 * bench.rounds,
            partial(speed, meters.ucx, theirs, size),
            partial(speed, meters.pair, ours, size),
            partial(speed, partial(meters.ucx, in_heap=True), theirs, size),
        )
        shared += placed_rows(title, library, in_shared, target)
        if title == "1 MiB writes":
            heap += placed_rows(title, library, in_heap, target)
    return f"{latencies}\n{table(*shared)}\n{table(*heap)}"


def containers(bench: Bench) -> str:
    """Each side in user, network, PID, IPC and mount namespaces of its own, as hosts that share a folder."""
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
        times = bench.interleave_steady(
            3 * bench.rounds,
            *(partial(bench.meters.threads, place, each, 2 * count // each) for each in (2, 1)),
        )
        two, one = (per_microsecond(1, each) for each in times)
        rows.append(comparison(title, two, one, Target(at_least=least)))
    return table(*rows)


def oversubscribed(bench: Bench) -> str:
    """Both sides of ibv_rc_pingpong and a busy loop share one CPU, as on a loaded CI runner."""
    measure = partial(bench.meters.oversubscribed_pingpong, 5000)
    polling, sleeping = interleave(bench.rounds, measure, partial(measure, "-e"))
    return table(
        ["Round trip, µs", "Polling", "With `-e`", "Ratio", "Target"],
        comparison("`ibv_rc_pingpong`", polling, sleeping, Target(at_most=3)),
    )


def wakeups(bench: Bench) -> str:
    """What a target that never calls the library costs: its helper thread must wake.

    It stays awake for reads that follow each other closely, and a write is often taken in by the poll for
    the target's own. A request after a pause of 100 µs always finds it asleep. The yardstick is half of a
    round trip between two threads that sleep on eventfds. A stall of a scheduler tick would show in the
    tail as 1,000 µs or more. A late receive is posted 200 µs after its send, and timed from that post.
    """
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
    """System calls of all threads of both processes, and the CPU time of a connection that waits.

    The count of a short run is taken from that of a long one, to leave the set-up out.
    """
    few, many = 10_000, 1_010_000
    calls = bench.meters.system_calls(many) - bench.meters.system_calls(few)
    messages = 2 * (many - few) * 1.1  # with the warm-up
    return table(
        ["Overhead", "soft0"],
        ["System calls for each message", f"{calls / messages:.5f} ({calls:,} in {messages:,.0f})"],
        ["CPU of an idle connection", f"{bench.meters.pair('idle', 8, 3000):.3f}% of a core"],
    )


def sizes(bench: Bench) -> str:
    """The latency and the bandwidth of sends by their size, beside UCX's tagged sends."""
    meters = bench.meters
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
        rows.append([label, *map(summary, columns)])
    return table(["Size", "soft0, µs", "UCX, µs", "soft0, GB/s", "UCX, GB/s"], *rows)


def rxe(bench: Bench) -> str:
    """perftest on the soft device and on the kernel's Soft-RoCE, in one boot of the virtual machine.

    Under emulation only the ratios mean anything. Reads are Soft-RoCE's best case: the kernel answers them,
    where soft0 must wake a thread. soft0's bandwidth is bound by the emulated memcpy, which `scripts/rxe-vm
    build/bin/bench-machine` measures.
    """
    if not Path("/sys/class/infiniband/rxe0").exists():
        inside = [
            sys.executable,
            ROOT / "bench/compare.py",
            "--bare",
            "--rounds",
            min(bench.rounds, 3),
            "rxe",
        ]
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


def own_report(*command: object) -> str:
    """For a program that interleaves with its peer and prints its figures by itself."""
    return f"```text\n{run(*command).stdout}```\n"


def tso(bench: Bench) -> str:
    """A TCP payload as one segmentation request, and as the same frames posted one by one."""
    return own_report("taskset", "-c", bench.meters.cpus[0], PROGRAMS / "bench-tso")


def scale(bench: Bench) -> str:
    """Many QPs, regions, processes and connections, each figure in fresh processes.

    Memory is the growth of the resident set. The slowing is a busy QP's median round trip after the idle
    objects were made, over that before. In a step of all to all, every process sends 64 bytes to every
    other, and sleeps until it has heard from all. A connection includes its QPs, its CQs and one message.
    Each destroyed QP has a completion in a shared CQ, and an event waiting.
    """
    return own_report("taskset", "-c", ",".join(map(str, bench.meters.cpus)), PROGRAMS / "bench-scale")
