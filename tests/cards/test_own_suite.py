"""Verbsmith's own tests, with the system driver on the mlx5 card: the real libmlx5 carries their traffic."""

import re
import sys

import pytest
from launch import BUILD

ON_THE_CARD = {"flags": ["--card", "mlx5"], "env": {"VERBSMITH_DRIVER": "system"}, "cwd": BUILD.parent}


# The other programs test the soft device, or no device.
@pytest.mark.parametrize(
    ("program", "founding_tests"),
    [
        ("verbs", ["ExtendedCq.", "Xrc"]),
        ("cm", ["Connection."]),
        ("ethernet", ["Tso."]),
        ("mlx5", ["Mlx5Card."]),
        ("asio", []),
        ("driver", []),
        ("threads", []),
    ],
)
def test_cpp(launcher, program, founding_tests):
    output = launcher.run(BUILD / f"tests/{program}_tests", **ON_THE_CARD)
    passed = re.findall(r"^\[       OK \] (\S+)", output, re.MULTILINE)
    assert passed
    for name in founding_tests:
        assert any(name in test for test in passed), name


@pytest.mark.parametrize("folder", ["python", "cli", "ethernet", "examples", "mlx5", "plugin", "verbs"])
def test_python(launcher, folder):
    output = launcher.run(sys.executable, "-m", "pytest", "-q", f"tests/{folder}", **ON_THE_CARD)
    assert re.search(r"\d+ passed", output)
