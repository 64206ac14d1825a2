"""Work requests."""

from __future__ import annotations

from collections.abc import Sequence

from pyverbs import _native
from pyverbs import libibverbs_enums as e
from pyverbs._arguments import expect, whole
from pyverbs._binding import Attribute, Buffer, accessor, field, native
from pyverbs._codecs import bits_of, one_of, set_members
from pyverbs.addr import AH
from pyverbs.base import PyverbsCM, Struct
from pyverbs.mr import MR, MW, MWBindInfo
from pyverbs.pyverbs_error import PyverbsUserError


class SGE(Struct, PyverbsCM, c_type="ibv_sge"):
    """Bytes of a local MR, as a work request names them."""

    __slots__ = ()
    addr = field(show=hex)
    length = field()
    lkey = field()

    @native
    def __init__(self, addr: int, length: int, lkey: int) -> None: ...

    @native
    def read(self, length: int, offset: int = 0) -> bytes:
        """Return a copy of `length` bytes. The memory at `addr` must still exist."""


class RecvWR(_native.Request, Struct, PyverbsCM, c_type="ibv_recv_wr"):
    """A request to receive. It copies its SGEs, and keeps the rest of its chain alive."""

    __slots__ = ()
    wr_id = field()
    num_sge = field()
    sg_list: Attribute[list[SGE]] = accessor("a list of SGE", doc="Copies of the SGEs.", show=str)
    next_wr: Attribute[RecvWR | None] = accessor("RecvWR | None", doc="The next request of the chain.")

    @native
    def __init__(
        self, wr_id: int = 0, num_sge: int = 0, sg: Sequence[SGE] | None = None, next_wr: RecvWR | None = None
    ) -> None:
        """Take the first `num_sge` entries of `sg`, or all of them for 0."""


class TSO(PyverbsCM):
    """The packet header that the device puts before each frame of a segmented send."""

    def __init__(self, data: str | Buffer, length: int, mss: int) -> None:
        """Copy `length` bytes of header. Each frame will carry at most `mss` bytes of payload."""
        self._mss_ = whole(mss, "TSO: mss", 16)
        if self._mss_ == 0:
            raise PyverbsUserError("The MSS must not be 0")
        self.alloc_buf(data, length)

    def alloc_buf(self, data: str | Buffer, length: int) -> None:
        """Replace the header. A request keeps the one that it was given by `set_tso`."""
        length = whole(length, "TSO: length", 16)
        raw = data.encode() if isinstance(data, str) else memoryview(data).tobytes()
        if len(raw) < length:
            raise PyverbsUserError(f"The header has {len(raw)} bytes, fewer than its length of {length}")
        self._header_: bytes | None = raw[:length]

    def close(self) -> None:
        """Drop the header."""
        self._header_ = None

    @property
    def data(self) -> bytes:
        """The header."""
        if self._header_ is None:
            raise PyverbsUserError("The TSO is closed")
        return self._header_

    @property
    def buf(self) -> object:
        """A capsule that points to a copy of the header."""
        return _capsule_of(self.data)

    @property
    def length(self) -> int:
        """The size of the header."""
        return len(self.data)

    @property
    def mss(self) -> int:
        """The most payload in one frame."""
        return self._mss_

    def __str__(self) -> str:
        if self._header_ is None:
            return "<closed TSO>"
        return f"MSS    : {self.mss}\nLength : {self.length}\nData   : {self.data!r}\n"


@native
def _capsule_of(data: bytes) -> object: ...


class SendWR(_native.Request, Struct, PyverbsCM, c_type="ibv_send_wr"):
    """A request of the send queue. It copies its SGEs, and keeps alive all that it points to."""

    __slots__ = ()
    wr_id = field()
    opcode = field(show=one_of(e.ibv_wr_opcode))
    send_flags = field(show=bits_of(e.ibv_send_flags))
    imm_data = field(doc="Immediate data in network byte order, or the key to invalidate.")
    num_sge = field()
    rkey = field("bind_mw.rkey", show=None, doc="The key under which `set_bind_wr` binds its window.")
    rdma_remote_addr = field("wr.rdma.remote_addr", show=None, doc="The address that `set_wr_rdma` named.")
    rdma_rkey = field("wr.rdma.rkey", show=None, doc="The key that `set_wr_rdma` named.")
    sg_list: Attribute[list[SGE]] = accessor("a list of SGE", doc="Copies of the SGEs.", show=str)
    next_wr: Attribute[SendWR | None] = accessor("SendWR | None", doc="The next request of the chain.")

    @native
    def __init__(
        self,
        wr_id: int = 0,
        opcode: int = e.IBV_WR_SEND,
        num_sge: int = 0,
        imm_data: int = 0,
        sg: Sequence[SGE] | None = None,
        send_flags: int = e.IBV_SEND_SIGNALED,
        next_wr: SendWR | None = None,
    ) -> None:
        """Take the first `num_sge` entries of `sg`, or all of them for 0.

        The order of pyverbs before release 31, which had no `imm_data`, is accepted too.
        """

    @native
    def set_wr_ud(self, ah: AH, rqpn: int, rqkey: int) -> None:
        """Address a datagram."""

    @native
    def set_wr_rdma(self, rkey: int, addr: int) -> None:
        """Name the remote memory of a read or a write."""

    @native
    def set_wr_atomic(self, rkey: int, addr: int, compare_add: int, swap: int = 0) -> None:
        """Name the remote word of an atomic, and its operands."""

    @native
    def set_qp_type_xrc(self, remote_srqn: int) -> None:
        """Name the remote SRQ of an XRC request."""

    def set_bind_wr(self, mw: MW, bind_info: MWBindInfo) -> None:
        """Name the window of type 2 that IBV_WR_BIND_MW binds. `rkey` then gives its new key."""
        expect(bind_info, MWBindInfo, "SendWR.set_bind_wr(): bind_info")
        self._set_binding_(mw, bind_info, bind_info.mr)

    def set_tso(self, tso: TSO) -> None:
        """Give IBV_WR_TSO its header and MSS."""
        expect(tso, TSO, "SendWR.set_tso(): tso")
        self._set_header_(tso.data, tso.mss)

    @native
    def _set_binding_(self, mw: MW, bind_info: MWBindInfo, mr: MR | None) -> None: ...

    @native
    def _set_header_(self, data: bytes, mss: int) -> None: ...


def send_flags_to_str(flags: int) -> str:
    """Name the bits of `ibv_send_flags`."""
    return "".join(f"{name} " for name in set_members(flags, e.ibv_send_flags))
