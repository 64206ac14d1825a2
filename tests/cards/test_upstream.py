"""rdma-core's own suite, with Debian's pyverbs, on the mlx5 card."""

import os

import pytest
from launch import BUILD, LOOPBACK

SUITE = ["/usr/bin/python3", BUILD.parent / "scripts/upstream-suite", "--quiet", "--dev", "mlx5_0"]
ON_ROCE = ["--gid", 3, "--ip", LOOPBACK]

pytestmark = pytest.mark.skipif(os.geteuid() != 0, reason="for other users the suite skips raw Ethernet")


def test_vendor_neutral(launcher):
    launcher.run(*SUITE, *ON_ROCE, "--at-least", 148, flags=["--card", "mlx5"])


def test_mlx5(launcher):
    """The suite's helpers import each other in a circle, unless a vendor-neutral test is loaded first."""
    launcher.run(
        *SUITE,
        *ON_ROCE,
        "--at-least",
        1 + 48,
        "test_addr.AHTest.test_create_ah_roce",
        "test_mlx5",
        flags=["--card", "mlx5"],
    )
