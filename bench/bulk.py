"""The part `bulk`: a Peer's transfers and round trips, beside NIXL, Mooncake, TCP and the raw verbs."""

import json
import re
import subprocess
import sys
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from harness import PROGRAMS, TIME_LIMIT, Target, comparison, install, interleave, run, summary, table
from meters import free_port
from part import KIB, MIB, Bench

SIDES = Path(__file__).with_name("bulk_sides.py")
PEERS = {"nixl": "nixl-cu12==1.5.2", "mooncake": "mooncake-transfer-engine-non-cuda==0.3.13.post1"}
#: Or UCX would take shared memory, and Mooncake TCP.
ON_THE_DEVICE = ("UCX_TLS=rc_verbs,ud_verbs", "UCX_NET_DEVICES=soft0:1", "MC_FORCE_HCA=1")
#: How many transfers a run takes the median of, by the size of a block.
TRANSFERS = {KIB: 100, 16 * KIB: 20, 256 * KIB: 3}


def in_python(*arguments: object, launcher: Sequence[object] = ()) -> list[float]:
    output = run(*launcher, "env", "OPENBLAS_NUM_THREADS=1", sys.executable, "-B", SIDES, *arguments).stdout
    return [float(time) for time in json.loads(re.findall(r"^\[[\d., e+]+\]$", output, re.MULTILINE)[-1])]


def in_cpp(*arguments: object, launcher: Sequence[object] = ()) -> float:
    return float(run(*launcher, PROGRAMS / "bench-bulk", *arguments).stdout)


def blocks(bench: Bench) -> str:
    on_both = ["taskset", "-c", ",".join(map(str, bench.meters.cpus))]

    def python(kind: str, size: int) -> list[float]:
        launcher: list[object] = [*on_both]
        if kind in PEERS:
            path = f"PYTHONPATH={install(PEERS[kind])}"
            launcher += [PROGRAMS / "verbsmith", "run", "--", "env", path, *ON_THE_DEVICE]
        return in_python("blocks", kind, size, TRANSFERS[size], launcher=launcher)

    def raw(size: int) -> list[float]:
        return [in_cpp(test, size, TRANSFERS[size], launcher=on_both) for test in ("write", "read")]

    times = [["2,048 blocks, ms", "Ours", "NIXL", "Mooncake", "Raw verbs"]]
    ratios = [["2,048 blocks", "The faster's time / ours", "Target", "Ours / raw verbs", "Target"]]
    for size in TRANSFERS:
        kinds = (partial(python, kind, size) for kind in ("verbsmith", *PEERS))
        runs = bench.interleave_steady(2 * bench.rounds, partial(raw, size), *kinds)
        for index, call in enumerate(("write_many", "read_many")):
            title = f"`{call}`, {size // KIB} KiB each"
            verbs, ours, nixl, mooncake = [[pair[index] / 1e3 for pair in each] for each in runs]
            faster = [min(both) for both in zip(nixl, mooncake, strict=True)]
            lead = comparison(title, faster, ours, Target(at_least=1.5 if size == KIB else 1))
            cost = comparison(title, ours, verbs, Target(at_most=None if size == KIB else 1.15))
            times.append([title, *map(summary, (ours, nixl, mooncake, verbs))])
            ratios.append([title, *lead[-2:], *cost[-2:]])
    return f"{table(*times)}\n{table(*ratios)}"


def beside_tcp(bench: Bench) -> str:
    def python(*arguments: object) -> float:
        return in_python(*arguments, *bench.meters.cpus)[0]

    tcp, *streams = bench.interleave_steady(
        3 * bench.rounds,
        *(partial(python, "stream", kind, MIB, 500) for kind in ("tcp", "recv", "recv_into")),
    )
    echoes = interleave(
        bench.rounds, *(partial(python, "echo", kind, 64, 5000) for kind in ("tcp", "verbsmith"))
    )
    return table(
        ["Python, µs", "Loopback TCP", "Ours", "TCP's time / ours", "Target"],
        *(
            comparison(f"A 1 MiB message of a stream, by `{call}`", tcp, ours, Target(at_least=2))
            for call, ours in zip(("recv", "recv_into"), streams, strict=True)
        ),
        comparison("A round trip of 64 bytes under asyncio", echoes[0], echoes[1], Target(at_least=1)),
    )


def demo(cpus: Sequence[int]) -> float:
    port = free_port()
    client, server = (
        [str(word) for word in ("taskset", "-c", cpu, PROGRAMS / "ping-pong", role, "127.0.0.1", port)]
        for cpu, role in zip(cpus, ("client", "server"), strict=True)
    )
    with subprocess.Popen(server, stdout=subprocess.PIPE) as process:
        try:
            assert process.stdout
            process.stdout.readline()
            [time] = re.findall(r"([\d.]+) us a round trip", run(*client).stdout)
            process.wait(TIME_LIMIT)
        finally:
            process.kill()
    return float(time)


def round_trips(rounds: int, cpus: Sequence[int]) -> str:
    def measure(test: str, size: int) -> float:
        return in_cpp(test, size, 50_000, *cpus)

    polled, blocking, peer, polled_kib, example = interleave(
        rounds,
        *(partial(measure, test, 8) for test in ("polled", "blocking", "peer")),
        partial(measure, "polled", KIB),
        partial(demo, cpus),
    )
    return table(
        ["A round trip in C++, µs", "Blocking", "Polled", "Ratio", "Target"],
        comparison("`CompletionQueue::wait`, 8 bytes", blocking, polled, Target(at_most=4)),
        comparison("`Peer::send` and `recv_into`, 8 bytes", peer, polled, Target(at_most=4)),
        comparison("The demo's `ping-pong`, 1 KiB", example, polled_kib, Target(at_most=4)),
    )


def bulk(bench: Bench) -> str:
    return "\n".join((blocks(bench), beside_tcp(bench), round_trips(bench.rounds, bench.meters.cpus)))
