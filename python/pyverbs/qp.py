"""Queue pairs."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from pyverbs import libibverbs_enums as e
from pyverbs._arguments import expect
from pyverbs._binding import Buffer, Column, field, native
from pyverbs._codecs import one_of
from pyverbs._qp_attributes import (
    ECE,
    QPAttachCompCntrAttr,
    QPAttr,
    QPCap,
    QPInitAttr,
    QPInitAttrEx,
    QPRateLimitAttr,
)
from pyverbs.addr import AH, GID
from pyverbs.base import PyverbsCM, Resource, Struct
from pyverbs.comp_cntr import CompCntr
from pyverbs.cq import BaseCQ
from pyverbs.device import Context
from pyverbs.mr import MR, MW, MWBind, MWBindInfo
from pyverbs.pd import PD
from pyverbs.srq import SRQ
from pyverbs.wq import RwqIndTable, RxHashConf
from pyverbs.wr import SGE, RecvWR, SendWR
from pyverbs.xrcd import XRCD

__all__ = [
    "ECE",
    "QP",
    "DataBuffer",
    "QPAttachCompCntrAttr",
    "QPAttr",
    "QPCap",
    "QPEx",
    "QPInitAttr",
    "QPInitAttrEx",
    "QPRateLimitAttr",
]


class QP(Resource, c_type="ibv_qp"):
    """A send queue and a receive queue."""

    qp_num = field()
    qp_type = field(show=one_of(e.ibv_qp_type))
    qp_state = field("state", show=one_of(e.ibv_qp_state), doc="The state that was last set or queried.")
    _send_cq_: BaseCQ | None = None
    _recv_cq_: BaseCQ | None = None
    _srq_: SRQ | None = None
    _ind_table_: RwqIndTable | None = None

    def __init__(
        self, creator: PD | Context, init_attr: QPInitAttr | QPInitAttrEx, qp_attr: QPAttr | None = None
    ) -> None:
        """Create it from a PD and a QPInitAttr, or from a Context and a QPInitAttrEx.

        With `qp_attr` it moves as far as it can without a peer: UD and raw packet to RTS, others to INIT.
        """
        expect(creator, (PD, Context), "QP: creator")
        expect(init_attr, QPInitAttr if isinstance(creator, PD) else QPInitAttrEx, "QP: init_attr")
        expect(qp_attr, QPAttr, "QP: qp_attr", or_none=True)
        if isinstance(init_attr, QPInitAttrEx):
            self._open_extended_(self._create_extended_, creator, init_attr)
        else:
            self._create_(creator, init_attr, init_attr.send_cq, init_attr.recv_cq, init_attr.srq)
            self._keep_queues_(creator, init_attr)
        if qp_attr is not None:
            needs_no_peer = self.qp_type in (e.IBV_QPT_UD, e.IBV_QPT_RAW_PACKET)
            (self.to_rts if needs_no_peer else self.to_init)(qp_attr)

    @classmethod
    def open(cls, xrcd: XRCD, qp_num: int) -> QP:
        """Return another reference to an XRC receive QP of a domain, as `ibv_open_qp` does."""
        qp = cls._blank_()
        qp._open_existing_(xrcd, qp_num)
        qp._depend_on_(xrcd)
        return qp

    @property
    def qp(self) -> int:
        """The address of the `ibv_qp`."""
        return self._address_()

    def to_init(self, qp_attr: QPAttr) -> None:
        """Move from RESET to INIT, with the attributes that this type of QP needs."""
        self._move_(qp_attr, e.IBV_QPS_RESET, e.IBV_QPS_INIT)

    def to_rtr(self, qp_attr: QPAttr) -> None:
        """Move to RTR, through INIT if need be."""
        if self.qp_state != e.IBV_QPS_INIT:
            self.to_init(qp_attr)
        self._move_(qp_attr, e.IBV_QPS_INIT, e.IBV_QPS_RTR)

    def to_rts(self, qp_attr: QPAttr) -> None:
        """Move to RTS, through INIT and RTR if need be."""
        if self.qp_state != e.IBV_QPS_RTR:
            self.to_rtr(qp_attr)
        self._move_(qp_attr, e.IBV_QPS_RTR, e.IBV_QPS_RTS)

    @native(failure="Failed to modify QP")
    def modify(self, qp_attr: QPAttr, comp_mask: int) -> None:
        """Change the attributes that `comp_mask`, of `ibv_qp_attr_mask`, names."""

    @native(failure="Failed to modify QP rate limit")
    def modify_rate_limit(self, attr: QPRateLimitAttr) -> None:
        """Limit the rate at which a QP in RTS sends."""

    def attach_comp_cntr(self, comp_cntr: CompCntr, attr: QPAttachCompCntrAttr) -> None:
        """Count the operations that `attr` names for as long as the QP lives. It needs RESET or INIT."""
        expect(comp_cntr, CompCntr, "QP.attach_comp_cntr(): comp_cntr")
        expect(attr, QPAttachCompCntrAttr, "QP.attach_comp_cntr(): attr")
        comp_cntr._attach_(self, attr.op_mask)

    def query(self, attr_mask: int) -> tuple[QPAttr, QPInitAttr]:
        """Return at least the attributes that `attr_mask` names, and those that the QP was created with."""
        attr, init_attr = self._query_(attr_mask)
        init_attr.send_cq, init_attr.recv_cq, init_attr.srq = self._send_cq_, self._recv_cq_, self._srq_
        return attr, init_attr

    @native(failure="Failed to post recv")
    def post_recv(self, wr: RecvWR, bad_wr: RecvWR | None = None) -> None:
        """Post a chain of receives. If one is refused, `bad_wr` becomes a copy of it."""

    @native(failure="Failed to post send")
    def post_send(self, wr: SendWR, bad_wr: SendWR | None = None) -> None:
        """Post a chain of requests. If one is refused, `bad_wr` becomes a copy of it."""

    @native(failure="Failed to post recv")
    def try_post_recv(self, wr: RecvWR) -> int:
        """Post as many of a chain as the queue has room for, and return their number."""

    @native(failure="Failed to post send")
    def try_post_send(self, wr: SendWR) -> int:
        """Post as many of a chain as the queue has room for, and return their number."""

    @native(failure="Failed to post recv")
    def post_recv_many(self, addr: Column, length: Column, lkey: Column, *, wr_id: Column = 0) -> int:
        """Post one receive for each row, and return their number. See `QP.post_send_many`."""

    @native(failure="Failed to post send")
    def post_send_many(
        self,
        addr: Column,
        length: Column,
        lkey: Column,
        *,
        wr_id: Column = 0,
        opcode: Column = e.IBV_WR_SEND,
        send_flags: Column = e.IBV_SEND_SIGNALED,
        imm_data: Column = 0,
        remote_addr: Column = 0,
        rkey: Column = 0,
        ah: AH | None = None,
        remote_qpn: Column = 0,
        remote_qkey: Column = 0,
        remote_srqn: Column = 0,
        dc_key: Column = 0,
        dc_stream: Column = 0,
    ) -> int:
        """Post one send, write or read for each row, and return their number.

        Each column is a one-dimensional array of integers, or one integer for all rows. A value that does
        not fit posts nothing. If the device refuses a row, those before it stay posted, and the error's
        `position` names it. A DC initiator needs a DirectCQ, and its rows name their targets by `ah`,
        `remote_qpn`, `dc_key` and `dc_stream`.
        """

    def bind_mw(self, mw: MW, mw_bind: MWBind) -> None:
        """Post the binding of a window of type 1. `mw.rkey` then gives its new key."""
        expect(mw_bind, MWBind, "QP.bind_mw(): mw_bind")
        self._bind_mw_(mw, mw_bind, mw_bind.mr)

    @native(failure="Failed to set ECE")
    def set_ece(self, ece: ECE) -> None:
        """Ask for a vendor's options. `ece` is left with those that the device accepted."""

    @native(failure="Failed to query ECE")
    def query_ece(self) -> ECE:
        """Return the vendor's options."""

    @native
    def query_data_in_order(self, op: int, flags: int = 0) -> int:
        """Return 1 if the bytes of one such request reach memory in order, or else 0.

        With IBV_QUERY_QP_DATA_IN_ORDER_RETURN_CAPS it returns bits of `ibv_query_qp_data_in_order_caps`.
        """

    @native(failure="Failed to attach to a multicast group")
    def attach_mcast(self, gid: GID, lid: int = 0) -> None:
        """Receive the datagrams of a multicast group."""

    @native(failure="Failed to detach from a multicast group")
    def detach_mcast(self, gid: GID, lid: int = 0) -> None:
        """Stop receiving the datagrams of a multicast group."""

    def _open_extended_(
        self, create: Callable[..., None], creator: Resource, init_attr: QPInitAttrEx
    ) -> None:
        queues = init_attr.send_cq, init_attr.recv_cq, init_attr.srq
        scopes = init_attr.pd, init_attr.xrcd, init_attr.ind_table
        key = bytes(init_attr.hash_conf.rx_hash_key if init_attr.hash_conf else ())
        create(creator, init_attr, *queues, *scopes, init_attr.hash_conf, key)
        self._depend_on_(*scopes)
        self._ind_table_ = init_attr.ind_table
        self._keep_queues_(creator, init_attr)

    def _keep_queues_(self, creator: Resource, init_attr: QPInitAttr | QPInitAttrEx) -> None:
        self._send_cq_, self._recv_cq_, self._srq_ = queues = (
            init_attr.send_cq,
            init_attr.recv_cq,
            init_attr.srq,
        )
        self._depend_on_(creator, *queues)

    def _move_(self, qp_attr: QPAttr, source: int, target: int) -> None:
        expect(qp_attr, QPAttr, "QP: qp_attr")
        qp_attr.qp_state = target
        self.modify(qp_attr, self._required_mask_(source, target))

    @native
    def _required_mask_(self, source: int, target: int) -> int: ...

    @native(failure="Failed to create QP")
    def _create_(
        self,
        creator: Resource,
        init_attr: QPInitAttr,
        scq: BaseCQ | None,
        rcq: BaseCQ | None,
        srq: SRQ | None,
    ) -> None: ...

    @native(failure="Failed to create QP")
    def _create_extended_(
        self,
        creator: Resource,
        init_attr: QPInitAttrEx,
        scq: BaseCQ | None,
        rcq: BaseCQ | None,
        srq: SRQ | None,
        pd: PD | None,
        xrcd: XRCD | None,
        ind_table: RwqIndTable | None,
        hash_conf: RxHashConf | None,
        key: bytes,
    ) -> None: ...

    @native(failure="Failed to open QP")
    def _open_existing_(self, xrcd: XRCD, qp_num: int) -> None: ...

    @native(failure="Failed to query QP")
    def _query_(self, attr_mask: int) -> tuple[QPAttr, QPInitAttr]: ...

    @native
    def _is_at_(self, address: int) -> bool: ...

    @native(failure="Failed to bind MW")
    def _bind_mw_(self, mw: MW, mw_bind: MWBind, mr: MR | None) -> None: ...


class DataBuffer(Struct, PyverbsCM, c_type="ibv_data_buf"):
    """Bytes to send inline, by their address."""

    __slots__ = ()
    addr = field(show=hex)
    length = field()

    def __init__(self, addr: int, length: int) -> None:
        self.addr, self.length = addr, length


class QPEx(QP, c_type="ibv_qp_ex", quick=("post_send", "post_recv")):
    """A QP whose requests are built call by call, as ibv_wr_post(3) describes.

    Between `wr_start` and `wr_complete`, each request sets `wr_id` and `wr_flags`, names its operation, and
    then gives its data and destination by the `wr_set_*` calls. A call out of order raises, and so does a
    batch in which a datagram has no address or an XRC request no SRQ. A request without data is an empty one.
    """

    wr_id = field(show=None, doc="The id of the next request.", writable=True)
    wr_flags = field(show=None, doc="The `ibv_send_flags` of the next request.", writable=True)
    comp_mask = field(show=None, writable=True)

    @property
    def ind_table(self) -> RwqIndTable | None:
        """The table of an RSS QP."""
        return self._ind_table_

    @native
    def wr_start(self) -> None:
        """Begin a batch."""

    @native(failure="ibv_wr_complete failed")
    def wr_complete(self) -> None:
        """Post all requests of the batch, or raise and post none."""

    @native
    def wr_abort(self) -> None:
        """Drop the batch, if one has begun."""

    @native
    def wr_send(self) -> None:
        """Add a send."""

    @native
    def wr_send_imm(self, data: int) -> None:
        """Add a send with immediate data, given in host byte order."""

    @native
    def wr_send_inv(self, invalidate_rkey: int) -> None:
        """Add a send that also withdraws one of the peer's keys."""

    @native
    def wr_send_tso(self, hdr: int | Buffer, hdr_sz: int, mss: int) -> None:
        """Add a segmented send, whose header is at the address `hdr` or in that buffer."""

    @native
    def wr_rdma_read(self, rkey: int, remote_addr: int) -> None:
        """Add a read."""

    @native
    def wr_rdma_write(self, rkey: int, remote_addr: int) -> None:
        """Add a write."""

    @native
    def wr_rdma_write_imm(self, rkey: int, remote_addr: int, data: int) -> None:
        """Add a write with immediate data, given in host byte order."""

    @native
    def wr_atomic_cmp_swp(self, rkey: int, remote_addr: int, compare: int, swap: int) -> None:
        """Add an atomic compare and swap."""

    @native
    def wr_atomic_fetch_add(self, rkey: int, remote_addr: int, add: int) -> None:
        """Add an atomic fetch and add."""

    @native
    def wr_atomic_write(self, rkey: int, remote_addr: int, atomic_wr: Buffer) -> None:
        """Add a write of 8 bytes that the peer sees all at once."""

    @native
    def wr_flush(self, rkey: int, remote_addr: int, length: int, ptype: int, level: int) -> None:
        """Add a flush of remote memory. The QP needs IBV_QP_EX_WITH_FLUSH."""

    @native
    def wr_local_inv(self, invalidate_rkey: int) -> None:
        """Add the withdrawal of a local key."""

    def wr_bind_mw(self, mw: MW, rkey: int, bind_info: MWBindInfo) -> None:
        """Add the binding of a window of type 2 under the key `rkey`."""
        expect(bind_info, MWBindInfo, "QPEx.wr_bind_mw(): bind_info")
        self._wr_bind_mw_(mw, rkey, bind_info, bind_info.mr)

    @native
    def wr_set_ud_addr(self, ah: AH, remote_qpn: int, remote_rkey: int) -> None:
        """Address the datagram. Despite its name, `remote_rkey` is the Q_Key."""

    @native
    def wr_set_xrc_srqn(self, remote_srqn: int) -> None:
        """Name the remote SRQ of the XRC request."""

    @native
    def wr_set_sge(self, sge: SGE) -> None:
        """Give the request its memory."""

    @native
    def wr_set_sge_list(self, num_sge: int, sg_list: Sequence[SGE]) -> None:
        """Give the request its memory in several pieces."""

    @native
    def wr_set_inline_data(self, addr: int | Buffer, length: int) -> None:
        """Copy data into the request, from an address or a buffer."""

    @native
    def wr_set_inline_data_list(self, num_buf: int, buf_list: Sequence[DataBuffer]) -> None:
        """Copy several pieces of data into the request."""

    @native
    def _wr_bind_mw_(self, mw: MW, rkey: int, bind_info: MWBindInfo, mr: MR | None) -> None: ...
