"""Addresses and address handles."""

from __future__ import annotations

from typing import TYPE_CHECKING

from pyverbs import mem_alloc
from pyverbs._arguments import address_or_memory, expect
from pyverbs._binding import Buffer, converted, field, native
from pyverbs._codecs import GidText, Nested
from pyverbs.base import Resource, Struct
from pyverbs.pyverbs_error import PyverbsUserError

if TYPE_CHECKING:
    from pyverbs.cq import WC
    from pyverbs.pd import PD


class GID(Struct, c_type="ibv_gid"):
    """A port's global identifier. On RoCE it is an IP address."""

    __slots__ = ()
    gid = converted(GidText(), "raw")

    def __init__(self, val: str | None = None) -> None:
        if val is not None:
            self.gid = val

    def __str__(self) -> str:
        return self.gid

    def __eq__(self, other: object) -> bool:
        return self.gid == other.gid if isinstance(other, GID) else NotImplemented

    def __hash__(self) -> int:
        return hash(self.gid)


def _text(gid: GID | str | None) -> str:
    return "::" if gid is None else gid.gid if isinstance(gid, GID) else gid


class GRH(Struct, c_type="ibv_grh"):
    """The global route header before a datagram. Its fields are in network byte order."""

    __slots__ = ()
    dgid = converted(GidText())
    sgid = converted(GidText())
    version_tclass_flow = field()
    paylen = field()
    next_hdr = field()
    hop_limit = field()

    def __init__(
        self,
        sgid: GID | str | None = None,
        dgid: GID | str | None = None,
        version_tclass_flow: int = 0,
        paylen: int = 0,
        next_hdr: int = 0,
        hop_limit: int = 1,
    ) -> None:
        self.sgid, self.dgid = _text(sgid), _text(dgid)
        self.version_tclass_flow, self.paylen = version_tclass_flow, paylen
        self.next_hdr, self.hop_limit = next_hdr, hop_limit


class GlobalRoute(Struct, c_type="ibv_global_route"):
    """The part of an address that RoCE and routed InfiniBand need."""

    __slots__ = ()
    dgid = converted(GidText())
    flow_label = field()
    sgid_index = field()
    hop_limit = field()
    traffic_class = field()

    def __init__(
        self,
        dgid: GID | str | None = None,
        flow_label: int = 0,
        sgid_index: int = 0,
        hop_limit: int = 1,
        traffic_class: int = 0,
    ) -> None:
        self.dgid, self.flow_label, self.sgid_index = _text(dgid), flow_label, sgid_index
        self.hop_limit, self.traffic_class = hop_limit, traffic_class


class AHAttr(Struct, c_type="ibv_ah_attr"):
    """The way to a remote port."""

    __slots__ = ()
    port_num = field()
    sl = field()
    src_path_bits = field()
    dlid = field()
    static_rate = field()
    is_global = field()
    dgid = converted(GidText(), "grh.dgid")
    flow_label = field("grh.flow_label")
    sgid_index = field("grh.sgid_index")
    hop_limit = field("grh.hop_limit")
    traffic_class = field("grh.traffic_class")
    _route_ = converted(Nested(GlobalRoute), "grh", show=None)

    def __init__(
        self,
        dlid: int = 0,
        sl: int = 0,
        src_path_bits: int = 0,
        static_rate: int = 0,
        is_global: int = 0,
        port_num: int = 1,
        gr: GlobalRoute | None = None,
    ) -> None:
        self.dlid, self.sl, self.src_path_bits = dlid, sl, src_path_bits
        self.static_rate, self.is_global, self.port_num = static_rate, is_global, port_num
        expect(gr, GlobalRoute, "AHAttr: gr", or_none=True)
        if gr is not None:
            self._route_ = gr
        elif is_global:
            raise PyverbsUserError("A global AHAttr needs a GlobalRoute: pass gr")


def _header_bytes(grh: GRH | Buffer | int) -> Buffer:
    if isinstance(grh, GRH):
        return grh._raw_()
    source = address_or_memory(grh)
    return mem_alloc.read(source, len(GRH()._raw_())) if isinstance(source, int) else memoryview(source)


class AH(Resource):
    """An address handle: where a datagram goes."""

    def __init__(
        self,
        pd: PD,
        attr: AHAttr | None = None,
        *,
        wc: WC | None = None,
        grh: GRH | Buffer | int = b"",
        port_num: int = 1,
        **ignored: object,
    ) -> None:
        """Lead along `attr`, or back to the sender of `wc`, whose header is `grh` or at that address."""
        if attr is not None:
            self._create_(pd, attr)
        elif wc is not None:
            self._create_from_wc_(pd, wc, _header_bytes(grh), port_num)
        else:
            raise PyverbsUserError("An AH needs attr, or else wc, grh and port_num")
        self._depend_on_(pd)

    @native(failure="Failed to create AH")
    def _create_(self, pd: PD, attr: AHAttr) -> None: ...

    @native(failure="Failed to create AH")
    def _create_from_wc_(self, pd: PD, wc: WC, grh: Buffer, port_num: int) -> None: ...
