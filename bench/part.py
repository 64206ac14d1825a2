"""What a part of the benchmarks is given, and the units of its figures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from harness import ROOT, Result
from meters import Meters

KIB, MIB = 1 << 10, 1 << 20
MANUAL = ROOT / "docs/performance.md"


@dataclass
class Bench:
    meters: Meters
    rounds: int
    beside: str

    def interleave_steady(self, rounds: int, *measurements: Callable[[], Result]) -> list[list[Result]]:
        """As `interleave`, but a round in which the host has moved the CPUs is begun again, a few times."""

        def one_round(attempts: int) -> list[Result]:
            was_near, results = self.meters.are_cpus_near(), []
            for measure in measurements:
                results.append(measure())
                if attempts > 1 and self.meters.are_cpus_near() != was_near:
                    return one_round(attempts - 1)
            return results

        return [list(results) for results in zip(*(one_round(5) for _ in range(rounds)), strict=True)]


def per_microsecond(amount: float, times: Sequence[float]) -> list[float]:
    return [amount / time for time in times]


def gigabytes_a_second(size: int, times: Sequence[float]) -> list[float]:
    return per_microsecond(size / 1e3, times)
