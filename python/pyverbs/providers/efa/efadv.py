"""Direct verbs of EFA: scalable reliable datagrams (SRD), the CQs for them, and queries.

On a device of another vendor, or with a libefa that is too old for it, a call fails with EOPNOTSUPP.
"""

from __future__ import annotations

from collections.abc import Mapping

from pyverbs._arguments import expect, whole
from pyverbs._binding import field, native
from pyverbs.addr import AH, GID
from pyverbs.base import PyverbsObject, Resource, Struct
from pyverbs.comp_cntr import CompCntr, CompCntrInitAttr
from pyverbs.cq import CQEX, BaseCQ, CompChannel, CqInitAttrEx
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.providers.efa import efa_enums as dv
from pyverbs.pyverbs_error import PyverbsUserError
from pyverbs.qp import QP, QPEx, QPInitAttr, QPInitAttrEx
from pyverbs.srq import SRQ


def bitmask_to_str(bits: int, values: Mapping[int, str]) -> str:
    """Return the names that `values` has for the bits, any other bits, and the number in hexadecimal."""
    names = [values[bit] for bit in sorted(values) if bits & bit]
    if unknown := bits & ~sum(values):
        names.append(f"??({unknown:x})")
    return f"{', '.join(names) or 'None'} ({bits:x})"


def dev_cap_to_str(flags: int) -> str:
    """Name the bits of `EfaDVDeviceAttr.device_caps`."""
    return bitmask_to_str(
        flags,
        {
            dv.EFADV_DEVICE_ATTR_CAPS_RDMA_READ: "RDMA Read",
            dv.EFADV_DEVICE_ATTR_CAPS_RNR_RETRY: "RNR Retry",
            dv.EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID: "CQ entries with source GID",
            dv.EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE: "RDMA Write",
            dv.EFADV_DEVICE_ATTR_CAPS_UNSOLICITED_WRITE_RECV: "Unsolicited RDMA Write receive",
            dv.EFADV_DEVICE_ATTR_CAPS_CQ_WITH_EXT_MEM_DMABUF: "CQ with external memory",
            dv.EFADV_DEVICE_ATTR_CAPS_COMP_CNTR: "Completion Counters",
        },
    )


class EfaDVDeviceAttr(Struct, c_type="verbsmith::efa::DeviceAttributes"):
    """EFA's own limits and features. An older libefa leaves at 0 what it does not know."""

    __slots__ = ()
    comp_mask = field(doc="0.")
    max_sq_wr = field(doc="Requests in a send queue.")
    max_rq_wr = field(doc="SGEs in a receive queue, over all of its requests.")
    max_sq_sge = field(doc="SGEs in a send.")
    max_rq_sge = field(doc="SGEs in a receive.")
    inline_buf_size = field(doc="Inline bytes in an entry of the usual size.")
    inline_buf_size_ex = field(doc="Inline bytes in the largest entry.")
    device_caps = field(show=dev_cap_to_str, doc="EFADV_DEVICE_ATTR_CAPS bits.")
    max_rdma_size = field(doc="Bytes in a read or a write.")


class EfaContext(Context):
    """A context with EFA's query. It serves wherever a Context does."""

    def __init__(self, name: str | bytes = "") -> None:
        super().__init__(name=name)

    @native(failure="Failed to query efa device")
    def query_efa_device(self) -> EfaDVDeviceAttr:
        """Return EFA's own limits and features."""


class EfaDVAHAttr(Struct, c_type="verbsmith::efa::RouteAttributes"):
    """What `EfaAH.query_efa_ah` returns."""

    __slots__ = ()
    comp_mask = field(doc="0.")
    ahn = field(doc="The device's number for the route, which a receive's `slid` gives back.")


class EfaAH(AH):
    """An address handle with EFA's query."""

    @native(failure="Failed to query efa ah")
    def query_efa_ah(self) -> EfaDVAHAttr:
        """Return the device's number for it."""


class EfaDVMRAttr(Struct, c_type="verbsmith::efa::RegionAttributes"):
    """The PCIe paths by which the device reaches a region."""

    __slots__ = ()
    comp_mask = field(doc="0.")
    ic_id_validity = field(doc="EFADV_MR_ATTR_VALIDITY bits, which say which of the other three are set.")
    recv_ic_id = field(doc="For received sends.")
    rdma_read_ic_id = field(doc="For the answers to reads.")
    rdma_recv_ic_id = field(doc="For a peer's writes.")


class EfaMR(MR):
    """A memory region with EFA's query."""

    @native(failure="Failed to query EFA MR")
    def query(self) -> EfaDVMRAttr:
        """Return the paths by which the device reaches it."""


class EfaQPInitAttr(Struct, c_type="verbsmith::efa::QpInitAttr"):
    """What EFA adds to a QPInitAttrEx. Release 44 of libefa takes only zeros."""

    __slots__ = ()
    comp_mask = field(doc="Must be 0.")
    driver_qp_type = field(doc="Must be EFADV_QP_DRIVER_TYPE_SRD, which is 0.")
    flags = field(doc="EFADV_QP_FLAGS bits.")
    sl = field(doc="The service level.")
    wr_flags = field(doc="EFADV_WR_EX_WITH_PROCESSING_HINTS, or 0.")


class EfaDVSQDepthAttr(Struct, c_type="verbsmith::efa::SendShape"):
    """The requests that a send queue is to hold."""

    __slots__ = ()
    comp_mask = field(doc="Must be 0.")
    flags = field(doc="EFADV_SQ_DEPTH_ATTR_INLINE_WRITE, or 0.")
    max_send_sge = field(doc="SGEs in a send.")
    max_rdma_sge = field(doc="SGEs in a read or a write.")
    max_inline_data = field(doc="Bytes in an inline request.")

    @native(failure="Failed to get the max SQ depth")
    def max_depth(self, ctx: Context) -> int:
        """Return the largest `max_send_wr` of a QP for such requests."""


class EfaDVRQDepthAttr(Struct, c_type="verbsmith::efa::ReceiveShape"):
    """The requests that a receive queue is to hold."""

    __slots__ = ()
    comp_mask = field(doc="Must be 0.")
    max_recv_sge = field(doc="SGEs in a receive.")

    @native(failure="Failed to get the max RQ depth")
    def max_depth(self, ctx: Context) -> int:
        """Return the largest `max_recv_wr` of a QP for such requests."""


class SRDQP(QP, quick=("post_send", "post_recv")):
    """An SRD QP that sends. It is brought up and addressed as a UD QP is, but a receive gets no GRH."""

    def __init__(self, pd: PD, init_attr: QPInitAttr) -> None:
        """Create it. The `qp_type` of `init_attr` must be IBV_QPT_DRIVER."""
        expect(pd, PD, "SRDQP: pd")
        super().__init__(pd, init_attr)

    @native(failure="Failed to create SRD QP")
    def _create_(
        self,
        creator: Resource,
        init_attr: QPInitAttr,
        scq: BaseCQ | None,
        rcq: BaseCQ | None,
        srq: SRQ | None,
    ) -> None: ...


class SRDQPEx(QPEx, quick=("post_send", "post_recv")):
    """An SRD QP that also reads and writes. Each request of a batch needs `wr_set_ud_addr`."""

    def __init__(self, ctx: Context, attr_ex: QPInitAttrEx, efa_init_attr: EfaQPInitAttr) -> None:
        """Create it. The `qp_type` of `attr_ex` must be IBV_QPT_DRIVER."""
        expect(attr_ex, QPInitAttrEx, "SRDQPEx: attr_ex")
        self._create_srd_(
            ctx, attr_ex, efa_init_attr, attr_ex.send_cq, attr_ex.recv_cq, attr_ex.srq, attr_ex.pd
        )
        self._depend_on_(attr_ex.pd)
        self._keep_queues_(ctx, attr_ex)

    @native
    def wr_set_processing_hints(self, hints: int) -> None:
        """Give the request EFADV_WR_PROCESSING_HINT bits. The QP needs EFADV_WR_EX_WITH_PROCESSING_HINTS."""

    @native(failure="Failed to create SRD QPEx")
    def _create_srd_(
        self,
        ctx: Context,
        attr_ex: QPInitAttrEx,
        efa_init_attr: EfaQPInitAttr,
        scq: BaseCQ | None,
        rcq: BaseCQ | None,
        srq: SRQ | None,
        pd: PD | None,
    ) -> None: ...


class EfaDVCQInitAttr(PyverbsObject):
    """What EFA adds to a CqInitAttrEx."""

    def __init__(self, wc_flags: int = 0) -> None:
        self.wc_flags = wc_flags

    @property
    def comp_mask(self) -> int:
        """Always 0."""
        return 0

    @property
    def wc_flags(self) -> int:
        """EFADV_WC_EX_WITH bits: the fields that the entries will have."""
        return self._wc_flags_

    @wc_flags.setter
    def wc_flags(self, flags: int) -> None:
        self._wc_flags_ = whole(flags, "EfaDVCQInitAttr.wc_flags")


class EfaCQ(CQEX, quick=("req_notify", "ack_events")):
    """An extended CQ with EFA's fields, which describe the entry found last, also after `end_poll`."""

    def __init__(
        self, ctx: Context, attr_ex: CqInitAttrEx, efa_init_attr: EfaDVCQInitAttr | None = None
    ) -> None:
        expect(attr_ex, CqInitAttrEx, "EfaCQ: attr_ex")
        expect(efa_init_attr, EfaDVCQInitAttr, "EfaCQ: efa_init_attr", or_none=True)
        fields = efa_init_attr.wc_flags if efa_init_attr else 0
        self._create_efa_(ctx, attr_ex, attr_ex.comp_channel, attr_ex.parent_domain, fields)
        self._channel_, self.cq_context = attr_ex.comp_channel, attr_ex.cq_context
        self._depend_on_(ctx, attr_ex.comp_channel, attr_ex.parent_domain)

    @native
    def read_sgid(self) -> GID | None:
        """Return who sent the received message, or None if this side has an address handle for the sender."""

    @native
    def is_unsolicited(self) -> bool:
        """Return whether the entry is that of a write with immediate data which consumed no receive."""

    @native(failure="Failed to create EFA CQ")
    def _create_efa_(
        self,
        ctx: Context,
        attr_ex: CqInitAttrEx,
        channel: CompChannel | None,
        parent_domain: PD | None,
        wc_flags: int,
    ) -> None: ...


class EfaCompCntrInitAttr(PyverbsObject):
    """Where the device keeps the counts of an EfaCompCntr: 8 bytes at each address, which must outlive it."""

    _completions_ = _errors_ = 0

    def __init__(self, comp_ext_mem_ptr: int | None = None, err_ext_mem_ptr: int | None = None) -> None:
        """libefa finds a place for a count that has no address."""
        if comp_ext_mem_ptr is not None:
            self.set_comp_ext_mem_va(comp_ext_mem_ptr)
        if err_ext_mem_ptr is not None:
            self.set_err_ext_mem_va(err_ext_mem_ptr)

    def set_comp_ext_mem_va(self, ptr: int) -> None:
        """Set the address of the count of successes."""
        self._completions_ = _address_of_count(ptr)

    def set_err_ext_mem_va(self, ptr: int) -> None:
        """Set the address of the count of failures."""
        self._errors_ = _address_of_count(ptr)


def _address_of_count(ptr: int) -> int:
    address = whole(ptr, "The address of a count")
    if address == 0 or address % 8:
        raise PyverbsUserError(
            f"The address of a count must be a multiple of 8 other than 0, not {address:#x}"
        )
    return address


class EfaCompCntr(CompCntr):
    """A completion counter whose counts may lie in the program's own memory."""

    def __init__(
        self, ctx: Context, attr: CompCntrInitAttr, efa_attr: EfaCompCntrInitAttr | None = None
    ) -> None:
        expect(attr, CompCntrInitAttr, "EfaCompCntr: attr")
        expect(efa_attr, EfaCompCntrInitAttr, "EfaCompCntr: efa_attr", or_none=True)
        memory = efa_attr or EfaCompCntrInitAttr()
        self._create_efa_(
            ctx, attr.comp_mask, attr.cntr_type, attr.flags, memory._completions_, memory._errors_
        )
        self._depend_on_(ctx)

    @native(failure="Failed to create EFA comp_cntr")
    def _create_efa_(
        self, ctx: Context, comp_mask: int, cntr_type: int, flags: int, completions: int, errors: int
    ) -> None: ...
