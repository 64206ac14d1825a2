"""The CPU time of `scripts/demo` in a fresh clone, of this checkout's HEAD and of another commit."""

import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from harness import ROOT, Target, rounded, run, table

#: However the project grows, the demo must not take longer than at this commit, the first release.
REFERENCE = "0b5b435"
TARGET = Target(at_most=1)


def children_cpu_seconds() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def demo_cpu_seconds(commit: str) -> float:
    with tempfile.TemporaryDirectory() as folder:
        run("git", "clone", "--quiet", "--no-checkout", ROOT, folder)
        run("git", "-C", folder, "checkout", "--quiet", commit)
        cold = {"CCACHE_DISABLE": "1", "PIP_NO_CACHE_DIR": "1", "CMAKE_ARGS": ""}
        before = children_cpu_seconds()
        # Not `run`, whose time limit is too short for a build on a small machine.
        result = subprocess.run(
            [Path(folder, "scripts/demo")], env=os.environ | cold, capture_output=True, text=True
        )
        if result.returncode != 0:
            sys.exit(f"bench: scripts/demo failed at {commit}:\n{result.stdout}{result.stderr}")
        return children_cpu_seconds() - before


def compare(reference: str) -> str:
    commits = [
        run("git", "-C", ROOT, "rev-parse", "--short", "--verify", f"{name}^{{commit}}").stdout.strip()
        for name in ("HEAD", reference)
    ]
    ours, theirs = map(demo_cpu_seconds, commits)
    verdict = TARGET.verdict(ours / theirs) if commits[1].startswith(REFERENCE) else ""
    return table(
        ["From a fresh clone", "HEAD", f"Commit {commits[1]}", "Ratio", "Target"],
        ["`scripts/demo`, CPU seconds", rounded(ours), rounded(theirs), f"{ours / theirs:.2f}", verdict],
    )
