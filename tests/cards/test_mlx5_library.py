"""Verbsmith's own direct verbs on the mlx5 card, in C++ and Python, with the oldest and newest libmlx5."""

import pathlib
import re
import sys

import pytest
from launch import BUILD

ON_MLX5 = ["--card", "mlx5", "--require-traffic"]
CASES = pathlib.Path(__file__).with_name("mlx5_verbs")


@pytest.fixture
def with_libmlx5(rdma_core):
    """The options with which Verbsmith runs on the card, and loads that installation."""
    newest = {"LD_LIBRARY_PATH": f"{rdma_core}/lib", "LIBMLX5_IS_NEWEST": "1"}
    return {
        "flags": ON_MLX5,
        "env": {"VERBSMITH_DRIVER": "system"} | (newest if rdma_core.name != "usr" else {}),
    }


def test_cpp(launcher, with_libmlx5):
    assert "[  PASSED  ] 25 tests" in launcher.run(BUILD / "tests/cards/mlx5_verbs_tests", **with_libmlx5)


def test_python(launcher, with_libmlx5):
    output = launcher.run(sys.executable, "-m", "pytest", "-q", *CASES.glob("*_cases.py"), **with_libmlx5)
    assert re.search(r"^65 passed in", output, re.MULTILINE), output


@pytest.mark.parametrize("profile", [None, "ib"])
def test_one_initiator_writes_to_100_targets(launcher, profile):
    output = launcher.run(BUILD / "bin/dc-fan-out", flags=ON_MLX5, profile=profile)
    assert "100 of 100 mailboxes hold the right value" in output


def test_a_key_gathers_a_column(launcher):
    output = launcher.run(BUILD / "bin/strided-gather", flags=ON_MLX5)
    assert output.split(":")[1].split() == [str(100 * row + 3) for row in range(12)]


def test_every_call_on_another_vendors_card_says_so(launcher):
    refusals = BUILD.parent / "tests/mlx5/test_refusals.py"
    options = {"flags": ["--card", "efa"], "env": {"VERBSMITH_DRIVER": "system"}}
    assert "1 passed" in launcher.run(sys.executable, "-m", "pytest", "-q", refusals, **options)
