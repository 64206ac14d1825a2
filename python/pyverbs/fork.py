"""Registered memory across fork()."""

from __future__ import annotations

from pyverbs._binding import native


@native(failure="Failed to init fork support")
def fork_init() -> None:
    """Make registered memory safe across fork() on old kernels. Call it before registering any."""


@native
def is_fork_initialized() -> int:
    """Return an `ibv_fork_status`."""
