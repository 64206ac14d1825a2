"""What a part of the benchmarks is given, and the units of its figures."""

from collections.abc import Sequence
from dataclasses import dataclass

from harness import ROOT
from meters import Meters

KIB, MIB = 1 << 10, 1 << 20
MANUAL = ROOT / "docs/performance.md"


@dataclass
class Bench:
    meters: Meters
    rounds: int
    beside: str


def per_microsecond(amount: float, times: Sequence[float]) -> list[float]:
    return [amount / time for time in times]


def gigabytes_a_second(size: int, times: Sequence[float]) -> list[float]:
    return per_microsecond(size / 1e3, times)
