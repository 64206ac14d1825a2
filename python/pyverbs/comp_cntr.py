"""Counts of completed work, which tell of progress without a CQ entry for each request."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyverbs import libibverbs_enums as e
from pyverbs._arguments import expect
from pyverbs._binding import field, native
from pyverbs._codecs import one_of
from pyverbs.base import Resource, Struct
from pyverbs.device import Context

if TYPE_CHECKING:
    from pyverbs.qp import QP


class CompCntrInitAttr(Struct, c_type="verbsmith::newer::CompCntrInitAttr"):
    """What a completion counter adds up: requests, or bytes."""

    __slots__ = ()
    comp_mask = field(doc="Must be 0.")
    cntr_type = field("type", show=one_of(e.ibv_comp_cntr_type), doc="An `ibv_comp_cntr_type`.")
    flags = field(doc="Must be 0.")

    def __init__(self, comp_mask: int = 0, cntr_type: int = 0, flags: int = 0) -> None:
        self.comp_mask, self.cntr_type, self.flags = comp_mask, cntr_type, flags


class CompCntr(Resource, c_type="verbsmith::newer::CompCntr"):
    """Two counts, of what succeeded and of what failed, for the QPs that `attach_comp_cntr` ties to it."""

    handle = field(doc="The device's number for the counter.")

    def __init__(self, ctx: Context, attr: CompCntrInitAttr) -> None:
        expect(attr, CompCntrInitAttr, "CompCntr: attr")
        self._create_(ctx, attr.comp_mask, attr.cntr_type, attr.flags)
        self._depend_on_(ctx)

    @native(failure="Failed to read comp_cntr")
    def read(self) -> int:
        """Return the count of successes."""

    @native(failure="Failed to read_err comp_cntr")
    def read_err(self) -> int:
        """Return the count of failures."""

    @native(failure="Failed to set comp_cntr")
    def set(self, value: int) -> None:
        """Set the count of successes. What completes during the call may go uncounted."""

    @native(failure="Failed to set_err comp_cntr")
    def set_err(self, value: int) -> None:
        """Set the count of failures."""

    @native(failure="Failed to inc comp_cntr")
    def inc(self, amount: int) -> None:
        """Add to the count of successes."""

    @native(failure="Failed to inc_err comp_cntr")
    def inc_err(self, amount: int) -> None:
        """Add to the count of failures."""

    @native(failure="Failed to create comp_cntr")
    def _create_(self, ctx: Context, comp_mask: int, cntr_type: int, flags: int) -> None: ...

    @native(failure="Failed to attach comp cntr to QP")
    def _attach_(self, qp: QP, op_mask: int) -> None: ...
