"""Verbsmith's own tests, with the system driver on the mlx5 card: the real libmlx5 carries their traffic."""

import re
import sys

import pytest
from launch import BUILD

ON_THE_CARD = {"flags": ["--card", "mlx5"], "env": {"VERBSMITH_DRIVER": "system"}, "cwd": BUILD.parent}


# The other programs test the soft device, or no device. Tests skip where they need one of the features that
# docs/cards.md lists as not offered, a newer rdma-core, Soft-RoCE, or the library's own soft device.
@pytest.mark.parametrize(
    ("program", "most_skips", "founding_tests"),
    [
        ("verbs", 13, ["ExtendedCq.", "Xrc"]),
        ("cm", 4, ["Connection."]),
        ("ethernet", 0, ["Tso."]),
        ("mlx5", 4, ["Mlx5Card."]),
        ("asio", 0, []),
        ("driver", 4, []),
        ("threads", 4, []),
    ],
)
def test_cpp(launcher, program, most_skips, founding_tests):
    output = launcher.run(BUILD / f"tests/{program}_tests", **ON_THE_CARD)
    passed = re.findall(r"^\[       OK \] (\S+)", output, re.MULTILINE)
    skipped = re.findall(r"^\[  SKIPPED \] (\S+) \(", output, re.MULTILINE)
    assert passed and len(skipped) <= most_skips, skipped
    for name in founding_tests:
        assert any(name in test for test in passed), name


@pytest.mark.parametrize(
    ("folder", "fewest_passes"),
    [
        ("python", 967),
        ("cli", 24),
        ("ethernet", 16),
        ("examples", 23),
        ("mlx5", 18),
        ("plugin", 2),
        ("verbs", 3),
    ],
)
def test_python(launcher, folder, fewest_passes):
    output = launcher.run(sys.executable, "-m", "pytest", "-q", f"tests/{folder}", **ON_THE_CARD)
    assert int(re.search(r"(\d+) passed", output)[1]) >= fewest_passes
