"""The part `cards`: the real libmlx5 on the emulated card, beside the soft device."""

import statistics
from functools import partial

from harness import Target, comparison, interleave, summary, table
from part import MIB, Bench, gigabytes_a_second


def cards(bench: Bench) -> str:
    meters = bench.meters

    def beside_soft(test: str, size: int, count: int) -> list[list[float]]:
        work = test, size, count
        return interleave(2 * bench.rounds, partial(meters.pair_on_card, *work), partial(meters.pair, *work))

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
