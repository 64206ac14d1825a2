"""What the benchmarks share: running programs, interleaving measurements, and printing them."""

import statistics
import subprocess
import sys
import sysconfig
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

ROOT = Path(__file__).resolve().parent.parent
PROGRAMS = ROOT / "build/bin"
DEBIAN_PYTHON = "/usr/bin/python3"
TIME_LIMIT = 600
#: What follows this in a part's report is printed, but is not put into the manual.
DETAILS = "\nIn detail:\n"

Result = TypeVar("Result")


def run(*command: object) -> subprocess.CompletedProcess[str]:
    words = [str(word) for word in command]
    result = subprocess.run(words, capture_output=True, text=True, timeout=TIME_LIMIT)
    if result.returncode != 0:
        sys.exit(f"bench: {' '.join(words)} failed:\n{result.stdout}{result.stderr}")
    return result


def common_interpreter() -> str:
    """Debian's if it can load our extension: builds of one Python differ in speed more than some rows."""
    theirs = run(
        DEBIAN_PYTHON, "-c", "import sysconfig; print(sysconfig.get_config_var('EXT_SUFFIX'))"
    ).stdout
    return DEBIAN_PYTHON if theirs.strip() == sysconfig.get_config_var("EXT_SUFFIX") else sys.executable


def install(requirement: str) -> Path:
    """The folder of a wheel from PyPI, which stays apart from our own packages."""
    folder = ROOT / "build/bench-peers" / requirement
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
            requirement,
        )
    return folder


def interleave(rounds: int, *measurements: Callable[[], Result]) -> list[list[Result]]:
    """Each measurement's results. They take turns, so that a change in the machine's speed hits them all."""
    by_round = [[measure() for measure in measurements] for _ in range(rounds)]
    return [list(results) for results in zip(*by_round, strict=True)]


def rounded(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def summary(values: Sequence[float]) -> str:
    return f"{rounded(statistics.median(values))} ({rounded(min(values))} to {rounded(max(values))})"


def table(*rows: Sequence[str]) -> str:
    """In Markdown, aligned for a terminal. The first row is the heading."""
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    lines = [rows[0], ["-" * width for width in widths], *rows[1:]]
    return "".join("| " + " | ".join(map(str.ljust, line, widths)) + " |\n" for line in lines)


@dataclass
class Target:
    """A bound on the median of a ratio."""

    at_most: float | None = None
    at_least: float | None = None

    def verdict(self, ratio: float) -> str:
        if self.at_most is not None:
            return f"at most {self.at_most:g}: {'met' if ratio <= self.at_most else 'MISSED'}"
        if self.at_least is not None:
            return f"at least {self.at_least:g}: {'met' if ratio >= self.at_least else 'MISSED'}"
        return ""


def comparison(title: str, ours: Sequence[float], theirs: Sequence[float], target: Target) -> list[str]:
    """A table's row, with the ratio taken within each round."""
    ratios = [mine / other for mine, other in zip(ours, theirs, strict=True)]
    return [title, summary(ours), summary(theirs), summary(ratios), target.verdict(statistics.median(ratios))]
