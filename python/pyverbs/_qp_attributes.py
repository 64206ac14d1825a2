"""What a QP is made of, and what can be changed in it. `pyverbs.qp` offers these classes."""

from __future__ import annotations

from pyverbs import libibverbs_enums as e
from pyverbs._arguments import whole
from pyverbs._binding import converted, field, link
from pyverbs._codecs import Nested, bits_of, one_of
from pyverbs.addr import AHAttr
from pyverbs.base import PyverbsCM, PyverbsObject, Struct
from pyverbs.cq import BaseCQ, flags_to_str
from pyverbs.pd import PD
from pyverbs.srq import SRQ
from pyverbs.wq import RwqIndTable, RxHashConf
from pyverbs.xrcd import XRCD

_MASK_BITS: dict[int, str] = {
    e.IBV_QP_INIT_ATTR_PD: "PD",
    e.IBV_QP_INIT_ATTR_XRCD: "XRCD",
    e.IBV_QP_INIT_ATTR_CREATE_FLAGS: "Create Flags",
    e.IBV_QP_INIT_ATTR_MAX_TSO_HEADER: "Max TSO header",
    e.IBV_QP_INIT_ATTR_IND_TABLE: "Indirection Table",
    e.IBV_QP_INIT_ATTR_RX_HASH: "RX hash",
    e.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS: "Send ops flags",
}
_CREATE_BITS: dict[int, str] = {
    e.IBV_QP_CREATE_BLOCK_SELF_MCAST_LB: "Block self mcast loopback",
    e.IBV_QP_CREATE_SCATTER_FCS: "Scatter FCS",
    e.IBV_QP_CREATE_CVLAN_STRIPPING: "CVLAN stripping",
    e.IBV_QP_CREATE_SOURCE_QPN: "Source QPN",
    e.IBV_QP_CREATE_PCI_WRITE_END_PADDING: "PCI write end padding",
}


class QPCap(Struct, c_type="ibv_qp_cap"):
    """The capacity of a QP."""

    __slots__ = ()
    max_send_wr = field()
    max_recv_wr = field()
    max_send_sge = field()
    max_recv_sge = field()
    max_inline_data = field()

    def __init__(
        self,
        max_send_wr: int = 1,
        max_recv_wr: int = 10,
        max_send_sge: int = 1,
        max_recv_sge: int = 1,
        max_inline_data: int = 0,
    ) -> None:
        self.max_send_wr, self.max_recv_wr = max_send_wr, max_recv_wr
        self.max_send_sge, self.max_recv_sge, self.max_inline_data = (
            max_send_sge,
            max_recv_sge,
            max_inline_data,
        )


class _InitAttr(Struct, c_type="ibv_qp_init_attr"):
    """What the two creation structs share. They begin alike, so the offsets of one serve the other."""

    __slots__ = ("_links_",)
    qp_type = field(show=one_of(e.ibv_qp_type))
    sq_sig_all = field()
    cap = converted(Nested(QPCap))
    max_send_wr = field("cap.max_send_wr", show=None)
    max_recv_wr = field("cap.max_recv_wr", show=None)
    max_send_sge = field("cap.max_send_sge", show=None)
    max_recv_sge = field("cap.max_recv_sge", show=None)
    max_inline_data = field("cap.max_inline_data", show=None)
    send_cq = link(BaseCQ, doc="The CQ of the send queue.")
    recv_cq = link(BaseCQ, doc="The CQ of the receive queue.")
    srq = link(SRQ, doc="The SRQ that takes the place of the receive queue.")
    qp_context = link(object, doc="Anything, for the program's own use.")


class QPInitAttr(_InitAttr, c_type="ibv_qp_init_attr"):
    """What a QP is made of. Creating one writes back the capacity that the device granted."""

    __slots__ = ()

    def __init__(
        self,
        qp_type: int = e.IBV_QPT_UD,
        qp_context: object = None,
        scq: BaseCQ | None = None,
        rcq: BaseCQ | None = None,
        srq: SRQ | None = None,
        cap: QPCap | None = None,
        sq_sig_all: int = 1,
    ) -> None:
        self.qp_type, self.qp_context, self.sq_sig_all = qp_type, qp_context, sq_sig_all
        self.send_cq, self.recv_cq, self.srq = scq, rcq, srq
        if cap is not None:
            self.cap = cap


class QPInitAttrEx(_InitAttr, c_type="ibv_qp_init_attr_ex"):
    """What a QP of any kind is made of. `comp_mask` says which of the newer attributes count."""

    __slots__ = ()
    comp_mask = field(show=bits_of(e.ibv_qp_init_attr_mask))
    create_flags = field(show=bits_of(e.ibv_qp_create_flags))
    max_tso_header = field()
    source_qpn = field()
    send_ops_flags = field(show=bits_of(e.ibv_qp_create_send_ops_flags))
    pd = link(PD, doc="The protection domain.")
    xrcd = link(XRCD, doc="The domain of an XRC receive QP.")
    ind_table = link(RwqIndTable, doc="The table of an RSS QP.")
    hash_conf = link(RxHashConf, doc="The hash of an RSS QP.")

    def __init__(
        self,
        qp_type: int = e.IBV_QPT_UD,
        qp_context: object = None,
        scq: BaseCQ | None = None,
        rcq: BaseCQ | None = None,
        srq: SRQ | None = None,
        cap: QPCap | None = None,
        sq_sig_all: int = 0,
        comp_mask: int = 0,
        pd: PD | None = None,
        xrcd: XRCD | None = None,
        create_flags: int = 0,
        max_tso_header: int = 0,
        source_qpn: int = 0,
        hash_conf: RxHashConf | None = None,
        ind_table: RwqIndTable | None = None,
        send_ops_flags: int = 0,
    ) -> None:
        self.qp_type, self.qp_context, self.sq_sig_all = qp_type, qp_context, sq_sig_all
        self.send_cq, self.recv_cq, self.srq, self.pd, self.xrcd = scq, rcq, srq, pd, xrcd
        self.comp_mask, self.create_flags, self.send_ops_flags = comp_mask, create_flags, send_ops_flags
        self.max_tso_header, self.source_qpn = max_tso_header, source_qpn
        self.hash_conf, self.ind_table = hash_conf, ind_table
        if cap is not None:
            self.cap = cap

    def mask_to_str(self, mask: int) -> str:
        """Name the bits of `ibv_qp_init_attr_mask`."""
        return flags_to_str(mask, _MASK_BITS)

    def flags_to_str(self, flags: int) -> str:
        """Name the bits of `ibv_qp_create_flags`."""
        return flags_to_str(flags, _CREATE_BITS)


class QPAttr(Struct, c_type="ibv_qp_attr"):
    """The attributes of a QP. A mask says which of them a call changes or reports."""

    __slots__ = ()
    qp_state = field(show=one_of(e.ibv_qp_state))
    cur_qp_state = field(show=one_of(e.ibv_qp_state))
    path_mtu = field(show=one_of(e.ibv_mtu))
    path_mig_state = field(show=one_of(e.ibv_mig_state))
    qkey = field(show=hex)
    rq_psn = field()
    sq_psn = field()
    dest_qp_num = field()
    qp_access_flags = field(show=bits_of(e.ibv_access_flags))
    cap = converted(Nested(QPCap))
    ah_attr = converted(Nested(AHAttr))
    alt_ah_attr = converted(Nested(AHAttr))
    pkey_index = field()
    alt_pkey_index = field()
    en_sqd_async_notify = field()
    sq_draining = field()
    max_rd_atomic = field()
    max_dest_rd_atomic = field()
    min_rnr_timer = field()
    port_num = field()
    timeout = field()
    retry_cnt = field()
    rnr_retry = field()
    alt_port_num = field()
    alt_timeout = field()
    rate_limit = field()

    def __init__(
        self,
        qp_state: int = e.IBV_QPS_INIT,
        cur_qp_state: int = e.IBV_QPS_RESET,
        port_num: int = 1,
        path_mtu: int = e.IBV_MTU_1024,
    ) -> None:
        self.qp_state, self.cur_qp_state, self.port_num, self.path_mtu = (
            qp_state,
            cur_qp_state,
            port_num,
            path_mtu,
        )


class QPRateLimitAttr(Struct, c_type="ibv_qp_rate_limit_attr"):
    """How fast a QP may send. A size of 0 leaves the choice to the device."""

    __slots__ = ()
    rate_limit = field(doc="In kbit/s; 0 for no limit.")
    max_burst_sz = field(doc="The most bytes to send back to back.")
    typical_pkt_sz = field(doc="The usual size of a packet, in bytes.")
    comp_mask = field()

    def __init__(
        self, rate_limit: int = 0, max_burst_sz: int = 0, typical_pkt_sz: int = 0, comp_mask: int = 0
    ) -> None:
        self.rate_limit, self.max_burst_sz = rate_limit, max_burst_sz
        self.typical_pkt_sz, self.comp_mask = typical_pkt_sz, comp_mask


class QPAttachCompCntrAttr(PyverbsObject):
    """Which operations of a QP a completion counter counts."""

    __slots__ = ("_op_mask_",)

    def __init__(self, op_mask: int = 0) -> None:
        self._op_mask_ = whole(op_mask, "QPAttachCompCntrAttr: op_mask", 32)

    @property
    def op_mask(self) -> int:
        """The bits of `ibv_qp_attach_comp_cntr_op`."""
        return self._op_mask_


class ECE(Struct, PyverbsCM, c_type="ibv_ece"):
    """A vendor's options for enhanced connection establishment."""

    __slots__ = ()
    vendor_id = field(show=hex)
    options = field(show=hex)
    comp_mask = field()

    def __init__(self, vendor_id: int = 0, options: int = 0, comp_mask: int = 0) -> None:
        self.vendor_id, self.options, self.comp_mask = vendor_id, options, comp_mask
