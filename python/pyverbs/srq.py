"""Shared receive queues, and tag matching."""

from __future__ import annotations

from collections.abc import Sequence

from pyverbs import _native
from pyverbs import libibverbs_enums as e
from pyverbs._arguments import expect
from pyverbs._binding import Attribute, Column, accessor, converted, field, link, native
from pyverbs._codecs import Nested, bits_of, one_of
from pyverbs.base import PyverbsCM, Resource, Struct
from pyverbs.cq import BaseCQ
from pyverbs.device import Context
from pyverbs.pd import PD
from pyverbs.wr import SGE, RecvWR
from pyverbs.xrcd import XRCD


class SrqAttr(Struct, c_type="ibv_srq_attr"):
    """The capacity of an SRQ, and the level below which it raises an event."""

    __slots__ = ()
    max_wr = field()
    max_sge = field()
    srq_limit = field()

    def __init__(self, max_wr: int = 100, max_sge: int = 1, srq_limit: int = 0) -> None:
        self.max_wr, self.max_sge, self.srq_limit = max_wr, max_sge, srq_limit


class SrqInitAttr(Struct, c_type="ibv_srq_init_attr"):
    """What a plain SRQ is made of."""

    __slots__ = ()
    max_wr = field("attr.max_wr")
    max_sge = field("attr.max_sge")
    srq_limit = field("attr.srq_limit")
    _attr_ = converted(Nested(SrqAttr), "attr", show=None)

    def __init__(self, attr: SrqAttr | None = None) -> None:
        if attr is not None:
            self._attr_ = attr


class SrqInitAttrEx(Struct, c_type="ibv_srq_init_attr_ex"):
    """What an SRQ of any type is made of. `comp_mask` says which attributes count."""

    __slots__ = ("_links_",)
    max_wr = field("attr.max_wr")
    max_sge = field("attr.max_sge")
    srq_limit = field("attr.srq_limit")
    comp_mask = field(show=bits_of(e.ibv_srq_init_attr_mask))
    srq_type = field(show=one_of(e.ibv_srq_type))
    max_num_tags = field("tm_cap.max_num_tags")
    max_ops = field("tm_cap.max_ops")
    pd = link(PD, doc="The protection domain.")
    xrcd = link(XRCD, doc="The domain of an XRC SRQ.")
    cq = link(BaseCQ, doc="The CQ of an XRC or tag matching SRQ.")

    def __init__(self, max_wr: int = 100, max_sge: int = 1, srq_limit: int = 0) -> None:
        self.max_wr, self.max_sge, self.srq_limit = max_wr, max_sge, srq_limit


class OpsWr(_native.Request, Struct, PyverbsCM, c_type="ibv_ops_wr"):
    """A change to the list of tags."""

    __slots__ = ()
    wr_id = field()
    opcode = field(show=one_of(e.ibv_ops_wr_opcode))
    flags = field(show=bits_of(e.ibv_ops_flags))
    unexpected_cnt = field("tm.unexpected_cnt")
    handle = field("tm.handle", doc="Names the tag: the device sets it on adding, and needs it to delete.")
    recv_wr_id = field("tm.add.recv_wr_id")
    tag = field("tm.add.tag", show=hex)
    mask = field("tm.add.mask", show=hex)
    next_wr: Attribute[OpsWr | None] = accessor("OpsWr | None", doc="The next request of the chain.")

    def __init__(
        self,
        wr_id: int = 0,
        opcode: int = e.IBV_WR_TAG_ADD,
        flags: int = e.IBV_OPS_SIGNALED,
        next_wr: OpsWr | None = None,
        unexpected_cnt: int = 0,
        recv_wr_id: int = 0,
        num_sge: int | None = None,
        tag: int = 0,
        mask: int = 0,
        sg_list: Sequence[SGE] | None = None,
    ) -> None:
        self.wr_id, self.opcode, self.flags, self.next_wr = wr_id, opcode, flags, next_wr
        self.unexpected_cnt, self.recv_wr_id, self.tag, self.mask = unexpected_cnt, recv_wr_id, tag, mask
        self._set_entries_(sg_list, 0 if num_sge is None else num_sge)

    @native
    def _set_entries_(self, sg_list: Sequence[SGE] | None, num_sge: int) -> None: ...


class SRQ(Resource):
    """A receive queue that serves many QPs. Closing it closes them."""

    def __init__(self, creator: PD | Context, attr: SrqInitAttr | SrqInitAttrEx) -> None:
        """Create it from a PD and a SrqInitAttr, or from a Context and a SrqInitAttrEx."""
        expect(creator, (PD, Context), "SRQ: creator")
        if isinstance(attr, SrqInitAttrEx):
            self._create_extended_(creator, attr, attr.pd, attr.xrcd, attr.cq)
            self._depend_on_(creator, attr.pd, attr.xrcd, attr.cq)
        else:
            self._create_(creator, attr)
            self._depend_on_(creator)

    @property
    def srq(self) -> int:
        """The address of the `ibv_srq`."""
        return self._address_()

    @native(failure="Failed to retrieve SRQ number")
    def get_srq_num(self) -> int:
        """Return the number by which XRC senders name this SRQ."""

    @native(failure="Failed to modify SRQ")
    def modify(self, attr: SrqAttr, comp_mask: int) -> None:
        """Change the attributes that `comp_mask`, of `ibv_srq_attr_mask`, names."""

    @native(failure="Failed to query SRQ")
    def query(self) -> SrqAttr:
        """Return the capacity and the limit."""

    @native(failure="Failed to post receive to SRQ")
    def post_recv(self, wr: RecvWR, bad_wr: RecvWR | None = None) -> None:
        """Post a chain of receives. If one is refused, `bad_wr` becomes a copy of it."""

    @native(failure="Failed to post receive to SRQ")
    def try_post_recv(self, wr: RecvWR) -> int:
        """Post as many of a chain as the queue has room for, and return their number."""

    @native(failure="Failed to post recv")
    def post_recv_many(self, addr: Column, length: Column, lkey: Column, *, wr_id: Column = 0) -> int:
        """Post one receive for each row, and return their number. See `QP.post_send_many`."""

    @native(failure="Failed to post SRQ ops")
    def post_srq_ops(self, wr: OpsWr, bad_wr: OpsWr | None = None) -> None:
        """Post a chain of changes to the list of tags."""

    @native
    def _is_at_(self, address: int) -> bool: ...

    @native(failure="Failed to create SRQ")
    def _create_(self, creator: Resource, attr: SrqInitAttr) -> None: ...

    @native(failure="Failed to create SRQ")
    def _create_extended_(
        self, creator: Resource, attr: SrqInitAttrEx, pd: PD | None, xrcd: XRCD | None, cq: BaseCQ | None
    ) -> None: ...
