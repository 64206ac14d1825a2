"""The direct data path of mlx5 cards, which pyverbs lacks. No physical card has run it.

Verbsmith itself writes and reads the queues that complete in a DirectCQ, in place of libmlx5. All calls stay
as they are, and the array calls gain the most: `post_send_many`, `post_recv_many` and `poll_into`.
"""

from __future__ import annotations

from pyverbs._arguments import at_least, expect
from pyverbs._binding import native
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.pd import PD
from pyverbs.srq import SRQ, SrqInitAttr


class DirectCQ(CQ):
    """A CQ for RC QPs, DC initiators and DirectSRQs, which puts their queues on the direct data path.

    It has no channel, and cannot be resized. Such QPs have no `wr_*` calls, and cannot bind windows.
    """

    def __init__(self, context: Context, cqe: int = 1023) -> None:
        """Create a CQ of at least `cqe` entries, which must cover the depths of all its queues together."""
        self._create_direct_(context, at_least(cqe))
        self._channel_, self.cq_context = None, None
        self._depend_on_(context)

    @native(failure="Failed to create a direct CQ")
    def _create_direct_(self, context: Context, cqe: int) -> None: ...


class DirectSRQ(SRQ):
    """An SRQ on the direct data path, for RC QPs and DC targets whose receives complete in one DirectCQ."""

    def __init__(self, pd: PD, cq: DirectCQ, attr: SrqInitAttr) -> None:
        """Create it with the `max_wr` and `max_sge` of `attr`, which gets what was granted."""
        expect(cq, DirectCQ, "DirectSRQ: cq")
        self._create_direct_(pd, cq, attr)
        self._depend_on_(pd, cq)

    @native(failure="Failed to create a direct SRQ")
    def _create_direct_(self, pd: PD, cq: CQ, attr: SrqInitAttr) -> None: ...
