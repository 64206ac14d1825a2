"""Draws the chart of docs/performance.md."""

import statistics
from collections.abc import Mapping, Sequence
from pathlib import Path

from matplotlib import rcParams
from matplotlib.figure import Figure

Curves = Mapping[str, Sequence[Sequence[float]]]
"""For each name, the results of every round at each size."""


def draw(path: Path, sizes: Mapping[int, str], panels: Mapping[str, Curves]) -> None:
    rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "verbsmith"})
    figure = Figure(figsize=(10, 3.8), layout="constrained")
    for axes, (title, curves) in zip(figure.subplots(1, len(panels)), panels.items(), strict=True):
        for name, results in curves.items():
            axes.plot(list(sizes), [statistics.median(rounds) for rounds in results], marker="o", label=name)
            axes.fill_between(list(sizes), list(map(min, results)), list(map(max, results)), alpha=0.15)
        axes.set(title=title, xlabel="Message size", xscale="log", yscale="log")
        axes.set_xticks(list(sizes), list(sizes.values()))
        axes.yaxis.set_major_formatter("{x:g}")
        axes.minorticks_off()
        axes.grid(alpha=0.3)
        axes.legend()
    figure.savefig(path, metadata={"Date": None})
