"""The part `strict`: the same programs with strict mode and without it."""

from functools import partial

from harness import Target, comparison, interleave, table
from part import KIB, MIB, Bench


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
        times.append(
            comparison(f"{label} sends in one thread, each with its own buffers", on, off, Target(at_most=3))
        )

    memory = [["Messages of 64 bytes", "Requests in flight", "Peak memory that strict mode adds, KiB"]]
    for count, window in (20_000, 16), (2_000_000, 16), (20_000, 8192), (2_000_000, 8192):
        with_it, without = (
            meters.strictly(is_on, "bench-strict", 64, count, window)[1] for is_on in (True, False)
        )
        memory.append([f"{count:,}", f"{2 * window:,}", f"{with_it - without:,.0f}"])
    return f"{table(*times)}\n{table(*memory)}"
