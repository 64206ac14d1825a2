"""Ordering and register writes, for programs that drive a device's queues themselves."""

from __future__ import annotations

from pyverbs._binding import native


@native
def udma_to_dev_barrier() -> None:
    """Make the device see earlier writes to memory before later ones."""


@native
def udma_from_dev_barrier() -> None:
    """Make later reads and writes come after earlier reads of what the device wrote."""


@native(failure="Failed to write a register")
def mmio_write32_as_be(addr: int, val: int) -> None:
    """Store 4 bytes in one access. As in pyverbs, `val` is big-endian already, and is not swapped."""


@native(failure="Failed to write a register")
def mmio_write64_as_be(addr: int, val: int) -> None:
    """Store 8 bytes in one access. As in pyverbs, `val` is big-endian already, and is not swapped."""
