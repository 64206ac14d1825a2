"""Completion queues and their channels."""

from __future__ import annotations

import contextlib
from collections.abc import Generator, Iterator, Mapping
from typing import Any

from pyverbs import libibverbs_enums as e
from pyverbs._arguments import at_least, expect
from pyverbs._binding import Buffer, field, link, native
from pyverbs._codecs import bits_of, one_of
from pyverbs.base import Resource, Struct
from pyverbs.device import Context
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsCompletionError

#: `struct ibv_wc` as numpy wants it: `numpy.empty(64, WC_DTYPE)` is an array for `CQ.poll_into`.
WC_DTYPE: Any = {
    "names": [
        *("wr_id", "status", "opcode", "vendor_err", "byte_len", "imm_data", "qp_num", "src_qp", "wc_flags"),
        *("pkey_index", "slid", "sl", "dlid_path_bits"),
    ],
    "formats": ["u8", *["u4"] * 8, "u2", "u2", "u1", "u1"],
    "aligned": True,
}

_OPCODES: dict[int, str] = {
    e.IBV_WC_SEND: "Send",
    e.IBV_WC_RDMA_WRITE: "RDMA write",
    e.IBV_WC_RDMA_READ: "RDMA read",
    e.IBV_WC_COMP_SWAP: "Compare and swap",
    e.IBV_WC_FETCH_ADD: "Fetch and add",
    e.IBV_WC_BIND_MW: "Bind Memory window",
    e.IBV_WC_LOCAL_INV: "Local invalidate",
    e.IBV_WC_TSO: "TSO",
    e.IBV_WC_FLUSH: "Flush",
    e.IBV_WC_ATOMIC_WRITE: "Atomic write",
    e.IBV_WC_RECV: "Receive",
    e.IBV_WC_RECV_RDMA_WITH_IMM: "Receive RDMA with immediate",
    e.IBV_WC_TM_ADD: "Tag matching - add",
    e.IBV_WC_TM_DEL: "Tag matching - delete",
    e.IBV_WC_TM_SYNC: "Tag matching - sync",
    e.IBV_WC_TM_RECV: "Tag matching - receive",
    e.IBV_WC_TM_NO_TAG: "Tag matching - no tag",
    e.IBV_WC_DRIVER1: "Driver WR",
}
_FLAGS: dict[int, str] = {
    e.IBV_WC_GRH: "GRH",
    e.IBV_WC_WITH_IMM: "With immediate",
    e.IBV_WC_IP_CSUM_OK: "IP csum OK",
    e.IBV_WC_WITH_INV: "With invalidate",
    e.IBV_WC_TM_SYNC_REQ: "TM sync request",
    e.IBV_WC_TM_MATCH: "TM match",
    e.IBV_WC_TM_DATA_VALID: "TM data valid",
}


@native
def cqe_status_to_str(status: int) -> str:
    """Say what an `ibv_wc_status` means."""


def cqe_opcode_to_str(opcode: int) -> str:
    """Name an `ibv_wc_opcode`."""
    return _OPCODES.get(opcode, f"Unknown CQE opcode {opcode}")


def flags_to_str(flags: int, dictionary: Mapping[int, str]) -> str:
    """Name the bits that are set."""
    return "".join(f"{name} " for bit, name in dictionary.items() if flags & bit)


def cqe_flags_to_str(flags: int) -> str:
    """Name the bits of `ibv_wc_flags`."""
    return flags_to_str(flags, _FLAGS)


def create_wc_flags_to_str(flags: int) -> str:
    """Name the bits of `ibv_create_cq_wc_flags`."""
    return flags_to_str(flags, {bit: bit.name for bit in e.ibv_create_cq_wc_flags})


class WC(Struct, c_type="ibv_wc"):
    """The result of a work request. If it failed, only the id, status, QP and vendor error mean anything."""

    __slots__ = ()
    wr_id = field()
    status = field(show=cqe_status_to_str)
    opcode = field(show=cqe_opcode_to_str)
    vendor_err = field()
    byte_len = field()
    qp_num = field()
    src_qp = field()
    wc_flags = field(show=bits_of(e.ibv_wc_flags))
    pkey_index = field()
    slid = field()
    sl = field()
    imm_data = field(doc="Immediate data in network byte order, or the key that was invalidated.")
    dlid_path_bits = field()

    @native
    def __init__(
        self,
        wr_id: int = 0,
        status: int = 0,
        opcode: int = 0,
        vendor_err: int = 0,
        byte_len: int = 0,
        qp_num: int = 0,
        src_qp: int = 0,
        imm_data: int = 0,
        wc_flags: int = 0,
        pkey_index: int = 0,
        slid: int = 0,
        sl: int = 0,
        dlid_path_bits: int = 0,
    ) -> None: ...

    def check(self) -> WC:
        """Return this completion if it is a success, or else raise PyverbsCompletionError."""
        self._check_()
        return self

    def __str__(self) -> str:
        try:
            self._check_()
        except PyverbsCompletionError as failure:
            return f"{super().__str__()}{failure}\n"
        return super().__str__()

    def __reduce__(self) -> tuple[type[WC], tuple[()], bytes]:
        return WC, (), self._raw_()

    def __setstate__(self, raw: bytes) -> None:
        self._load_(raw)

    @native
    def _check_(self) -> None: ...


class CompChannel(Resource, c_type="ibv_comp_channel"):
    """The descriptor on which CQs announce new entries. Closing it closes those CQs."""

    fd = field()

    def __init__(self, context: Context) -> None:
        self._create_(context)
        self._depend_on_(context)

    def fileno(self) -> int:
        """Return the descriptor, which is readable while an event waits."""
        return self.fd

    @native(failure="Failed to get CQ event")
    def get_cq_event(self, expected_cq: CQ | CQEX, timeout: float | None = None) -> None:
        """Wait for the event that `expected_cq.req_notify()` asked for."""

    @native(failure="Failed to create a completion channel")
    def _create_(self, context: Context) -> None: ...


class BaseCQ(Resource, c_type="ibv_cq"):
    """What `CQ` and `CQEX` share. Closing either closes the queues that complete to it."""

    _channel_: CompChannel | None = None
    cqe = field(doc="The capacity.")

    @property
    def comp_channel(self) -> CompChannel | None:
        """The channel that takes this CQ's events."""
        return self._channel_

    @property
    def cq(self) -> int:
        """The address of the `ibv_cq`."""
        return self._address_()

    @native(failure="Request notify CQ returned an error")
    def req_notify(self, solicited_only: bool = False) -> None:
        """Ask for one event, at the next entry; or at the next solicited or failed one."""

    @native
    def _is_at_(self, address: int) -> bool: ...

    @native
    def ack_events(self, num_events: int) -> None:
        """Do nothing: an event is acknowledged as it is taken, so that a forgotten one blocks no close()."""


class CQ(BaseCQ, quick=("req_notify", "ack_events")):
    """The queue in which work requests end."""

    def __init__(
        self,
        context: Context,
        cqe: float,
        cq_context: object = None,
        channel: CompChannel | None = None,
        comp_vector: int = 0,
    ) -> None:
        """Create a CQ of at least `cqe` entries."""
        self._create_(context, at_least(cqe), channel, comp_vector)
        self._channel_, self.cq_context = channel, cq_context
        self._depend_on_(context, channel)

    @native(failure="Failed to poll CQ")
    def poll(self, num_entries: int = 1) -> tuple[int, list[WC]]:
        """Take up to `num_entries` without waiting, and return their number and their list."""

    @native(failure="Failed to poll CQ")
    def poll_into(self, entries: Buffer) -> int:
        """Fill the start of an array of `WC_DTYPE` without waiting, and return how many entries came."""

    def resize(self, cqe: float) -> None:
        """Change the capacity to at least `cqe`."""
        self._resize_(at_least(cqe))

    @native(failure="Failed to create a CQ")
    def _create_(self, context: Context, cqe: int, channel: CompChannel | None, comp_vector: int) -> None: ...

    @native(failure="Failed to resize CQ")
    def _resize_(self, cqe: int) -> None: ...


class CqInitAttrEx(Struct, c_type="ibv_cq_init_attr_ex"):
    """What an extended CQ is made of. `wc_flags` names the fields that its entries will have."""

    __slots__ = ("_links_",)
    cqe = field()
    comp_vector = field()
    wc_flags = field(show=bits_of(e.ibv_create_cq_wc_flags))
    comp_mask = field(show=bits_of(e.ibv_cq_init_attr_mask))
    flags = field(show=bits_of(e.ibv_create_cq_attr_flags))
    comp_channel = link(CompChannel, doc="The channel that takes its events.")
    parent_domain = link(PD, doc="The parent domain whose allocator it uses.")
    cq_context = link(object, doc="Anything, for the program's own use.")

    def __init__(
        self,
        cqe: float = 100,
        channel: CompChannel | None = None,
        comp_vector: int = 0,
        wc_flags: int = 0,
        comp_mask: int = 0,
        flags: int = 0,
        parent_domain: PD | None = None,
    ) -> None:
        self.cqe, self.comp_channel, self.comp_vector = at_least(cqe), channel, comp_vector
        self.wc_flags, self.comp_mask, self.flags, self.parent_domain = (
            wc_flags,
            comp_mask,
            flags,
            parent_domain,
        )


class PollCqAttr(Struct, c_type="ibv_poll_cq_attr"):
    """The input of `CQEX.start_poll`."""

    __slots__ = ()
    comp_mask = field()


class WcTmInfo(Struct, c_type="ibv_wc_tm_info"):
    """The tag matching header of a received message."""

    __slots__ = ()
    tag = field()
    priv = field()


class CQEX(BaseCQ, c_type="ibv_cq_ex", quick=("req_notify", "ack_events")):
    """A CQ whose entries are read in place, field by field. It serves wherever a CQ does.

    The `read_*` calls describe the entry that `start_poll` or `poll_next` found last; without one they raise.
    On a NIC, the last entry of a batch stays readable after `end_poll`.
    """

    status = field(show=one_of(e.ibv_wc_status), doc="The status of the current entry.", writable=True)
    wr_id = field(doc="The id of the current entry.", writable=True)

    def __init__(self, context: Context, init_attr: CqInitAttrEx | None = None) -> None:
        init_attr = CqInitAttrEx() if init_attr is None else init_attr
        expect(init_attr, CqInitAttrEx, "CQEX: init_attr")
        self._create_(context, init_attr, init_attr.comp_channel, init_attr.parent_domain)
        self._channel_, self.cq_context = init_attr.comp_channel, init_attr.cq_context
        self._depend_on_(context, init_attr.comp_channel, init_attr.parent_domain)

    def batch(self, attr: PollCqAttr | None = None) -> contextlib.AbstractContextManager[Iterator[CQEX]]:
        """Give a `with` block the entries that are there, and end the batch however the block is left.

        Each step of the iterator yields this CQ, standing at the next entry.
        """
        self._check_open_()
        expect(attr, PollCqAttr, "CQEX.batch(): attr", or_none=True)
        return self._scope_(attr)

    @contextlib.contextmanager
    def _scope_(self, attr: PollCqAttr | None) -> Iterator[Iterator[CQEX]]:
        try:
            with contextlib.closing(self._entries_(attr)) as entries:
                yield entries
        finally:
            if self._is_open_:
                self.end_poll()

    def _entries_(self, attr: PollCqAttr | None) -> Generator[CQEX, None, None]:
        found = self.start_poll(attr) == 0
        while found:
            yield self
            found = self._is_open_ and self.poll_next() == 0

    @native
    def start_poll(self, attr: PollCqAttr | None = None) -> int:
        """Begin a batch at the first entry and return 0, or return ENOENT if there is none."""

    @native
    def poll_next(self) -> int:
        """Move to the next entry and return 0, or return ENOENT. It may be called again after that."""

    @native
    def end_poll(self) -> None:
        """End the batch, if one has begun."""

    @native
    def check(self) -> None:
        """Raise PyverbsCompletionError unless the current entry is a success."""

    @native
    def read_opcode(self) -> int:
        """Return the `ibv_wc_opcode`."""

    @native
    def read_vendor_err(self) -> int:
        """Return the vendor's error code."""

    @native
    def read_byte_len(self) -> int:
        """Return the number of bytes transferred."""

    @native
    def read_imm_data(self) -> int:
        """Return the immediate data, in network byte order."""

    @native
    def read_qp_num(self) -> int:
        """Return the number of the local QP."""

    @native
    def read_src_qp(self) -> int:
        """Return the number of a datagram's source QP."""

    @native
    def read_wc_flags(self) -> int:
        """Return the `ibv_wc_flags`."""

    @native
    def read_slid(self) -> int:
        """Return the source LID."""

    @native
    def read_sl(self) -> int:
        """Return the service level."""

    @native
    def read_dlid_path_bits(self) -> int:
        """Return the path bits of the destination LID."""

    @native
    def read_timestamp(self) -> int:
        """Return the time of completion, in ticks of the device's clock."""

    @native
    def read_cvlan(self) -> int:
        """Return the VLAN tag that was stripped."""

    @native
    def read_flow_tag(self) -> int:
        """Return the tag of the flow rule that matched."""

    @native
    def read_tm_info(self) -> WcTmInfo:
        """Return the tag matching header."""

    @native
    def read_completion_wallclock_ns(self) -> int:
        """Return the time of completion, in nanoseconds since the epoch."""

    @native(failure="Failed to create extended CQ")
    def _create_(
        self, context: Context, init_attr: CqInitAttrEx, channel: CompChannel | None, parent_domain: PD | None
    ) -> None: ...
