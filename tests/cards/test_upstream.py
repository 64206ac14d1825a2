"""rdma-core's own suite, with Debian's pyverbs, on the mlx5 card."""

import os

from launch import BUILD, LOOPBACK

SUITE = ["/usr/bin/python3", BUILD.parent / "scripts/upstream-suite", "--quiet", "--dev", "mlx5_0"]
ON_ROCE = ["--gid", 3, "--ip", LOOPBACK]

# For other users than root, the suite skips its tests of raw Ethernet.
NEUTRAL_PASSES, MLX5_PASSES = (148, 48) if os.geteuid() == 0 else (137, 43)


def test_vendor_neutral(launcher):
    launcher.run(*SUITE, *ON_ROCE, "--at-least", NEUTRAL_PASSES, flags=["--card", "mlx5"])


def test_mlx5(launcher):
    """The suite's helpers import each other in a circle, unless a vendor-neutral test is loaded first."""
    launcher.run(
        *SUITE,
        *ON_ROCE,
        "--at-least",
        1 + MLX5_PASSES,
        "test_addr.AHTest.test_create_ah_roce",
        "test_mlx5",
        flags=["--card", "mlx5"],
    )
