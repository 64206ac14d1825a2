"""rdma-core's own suite on each card: our pyverbs passes whatever Debian's does."""

import json
import os
import pathlib
import re
import subprocess
import sys

import pytest
from launch import BUILD, LOOPBACK

SCRIPT = BUILD.parent / "scripts/upstream-suite"
DEVICES = {"mlx5": ["--dev", "mlx5_0", "--gid", 3, "--ip", LOOPBACK], "efa": ["--dev", "efa_0"]}
# For other users than root, the suite skips its tests of raw Ethernet.
FEWEST_PASSES = {"mlx5": 196 if os.geteuid() == 0 else 180, "efa": 60}


@pytest.mark.parametrize("card", DEVICES)
def test_ours_passes_what_debians_does(launcher, tmp_path, card):
    def start(name, python):
        options = ["--quiet", "--vendors", "--at-least", FEWEST_PASSES[card], "--json", tmp_path / name]
        fabric = launcher.fabric + name
        return launcher.start(python, SCRIPT, *DEVICES[card], *options, flags=["--card", card], fabric=fabric)

    def passes(name):
        outcomes = json.loads((tmp_path / name).read_text())
        return {test for test, result in outcomes.items() if result["outcome"] == "pass"}

    theirs, ours = start("theirs", "/usr/bin/python3"), start("ours", sys.executable)
    assert "under test: /usr/lib/" in theirs.succeed()
    assert f"under test: {BUILD}/" in ours.succeed()
    assert passes("theirs") - passes("ours") == set()


def test_run_tests_py_runs_on_ours_as_it_is(launcher, tmp_path):
    subprocess.run([sys.executable, SCRIPT, "--unpack", tmp_path / "tests"], check=True)
    run_tests = [sys.executable, tmp_path / "tests/run_tests.py"]
    output = launcher.run(*run_tests, *DEVICES["efa"], flags=["--card", "efa"], cwd=tmp_path)
    ran, skipped = map(int, re.search(r"Ran (\d+) tests.*OK \(skipped=(\d+)\)", output, re.DOTALL).groups())
    assert ran - skipped >= FEWEST_PASSES["efa"] - 5  # a few tests skip by chance


@pytest.mark.parametrize("card", DEVICES if "RDMA_CORE_TESTS" in os.environ else [])
def test_a_newer_suite_with_the_newest_libraries(launcher, conda, card):
    suite = pathlib.Path(os.environ["RDMA_CORE_TESTS"]).resolve()
    options = ["--quiet", "--vendors", "--at-least", FEWEST_PASSES[card], "--suite", suite]
    newest = {"LD_LIBRARY_PATH": f"{conda}/lib"}
    launcher.run(sys.executable, SCRIPT, *DEVICES[card], *options, flags=["--card", card], env=newest)
