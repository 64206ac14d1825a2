"""QPs and CQs with mlx5's own attributes, DC, and mlx5's own requests."""

from __future__ import annotations

import functools
from collections.abc import Mapping, Sequence
from types import MethodDescriptorType

from pyverbs import libibverbs_enums as e
from pyverbs._arguments import expect
from pyverbs._binding import Attribute, field, native
from pyverbs._codecs import bits_of
from pyverbs.addr import AH
from pyverbs.base import Struct
from pyverbs.cq import CQEX, BaseCQ, CompChannel, CqInitAttrEx
from pyverbs.device import Context
from pyverbs.pd import PD
from pyverbs.providers.mlx5 import mlx5_enums as dv
from pyverbs.providers.mlx5._entries import Wqe
from pyverbs.providers.mlx5._words import (
    dc_type_to_str,
    qp_comp_mask_to_str,
    qp_create_flags_to_str,
    send_ops_flags_to_str,
)
from pyverbs.providers.mlx5.mlx5dv_crypto import Mlx5CryptoAttr, Mlx5DEK
from pyverbs.providers.mlx5.mlx5dv_mkey import Mlx5Mkey, Mlx5MkeyConfAttr, Mlx5MrInterleaved, Mlx5SigBlockAttr
from pyverbs.providers.mlx5.mlx5dv_sched import Mlx5dvSchedLeaf
from pyverbs.pyverbs_error import PyverbsUserError
from pyverbs.qp import QP, QPEx, QPInitAttrEx
from pyverbs.srq import SRQ
from pyverbs.wq import RwqIndTable, RxHashConf
from pyverbs.wr import SGE
from pyverbs.xrcd import XRCD


class Mlx5DCIStreamInitAttr(Struct, c_type="mlx5dv_dci_streams"):
    """The streams of a DC initiator, as logarithms. A failed request takes only its own stream with it."""

    __slots__ = ()
    log_num_concurent = field(doc="Of the streams that run side by side.")
    log_num_errored = field(doc="Of the failed streams at which the initiator fails.")

    def __init__(self, log_num_concurent: int = 0, log_num_errored: int = 0) -> None:
        self.log_num_concurent, self.log_num_errored = log_num_concurent, log_num_errored


class _WithStreams(Struct):
    """Attributes in which an initiator's streams share their place with a target's key."""

    __slots__ = ()
    _log_streams_: Attribute[int]
    _log_failed_: Attribute[int]

    @property
    def dci_streams(self) -> dict[str, int]:
        """The streams, keyed by the C field names. An Mlx5DCIStreamInitAttr may be assigned too."""
        return {"log_num_concurent": self._log_streams_, "log_num_errored": self._log_failed_}

    @dci_streams.setter
    def dci_streams(self, streams: Mlx5DCIStreamInitAttr | Mapping[str, int]) -> None:
        expect(streams, (Mlx5DCIStreamInitAttr, Mapping), "dci_streams")
        given = Mlx5DCIStreamInitAttr(**streams) if isinstance(streams, Mapping) else streams
        self._log_streams_, self._log_failed_ = given.log_num_concurent, given.log_num_errored


class Mlx5DVDCInitAttr(_WithStreams, c_type="mlx5dv_dc_init_attr"):
    """Makes a QP a DC initiator (DCI), perhaps with streams, or a DC target (DCT) with its key."""

    __slots__ = ()
    dc_type = field(show=dc_type_to_str)
    dct_access_key = field(show=hex, doc="What initiators must present to a target.")
    _log_streams_ = field("dci_streams.log_num_concurent", show=None)
    _log_failed_ = field("dci_streams.log_num_errored", show=None)

    def __init__(
        self,
        dc_type: int = dv.MLX5DV_DCTYPE_DCI,
        dct_access_key: int = 0,
        dci_streams: Mlx5DCIStreamInitAttr | None = None,
    ) -> None:
        self.dc_type, self.dct_access_key = dc_type, dct_access_key
        if dci_streams is not None:
            self.dci_streams = dci_streams


class Mlx5DVQPInitAttr(_WithStreams, c_type="mlx5dv_qp_init_attr"):
    """What mlx5 adds to a QPInitAttrEx. `comp_mask` says which parts count."""

    __slots__ = ()
    comp_mask = field(show=qp_comp_mask_to_str)
    create_flags = field(show=qp_create_flags_to_str)
    send_ops_flags = field(show=send_ops_flags_to_str)
    dc_type = field("dc_init_attr.dc_type", show=dc_type_to_str)
    dct_access_key = field("dc_init_attr.dct_access_key", show=hex)
    _log_streams_ = field("dc_init_attr.dci_streams.log_num_concurent", show=None)
    _log_failed_ = field("dc_init_attr.dci_streams.log_num_errored", show=None)

    def __init__(
        self,
        comp_mask: int = 0,
        create_flags: int = 0,
        dc_init_attr: Mlx5DVDCInitAttr | None = None,
        send_ops_flags: int = 0,
    ) -> None:
        expect(dc_init_attr, Mlx5DVDCInitAttr, "Mlx5DVQPInitAttr: dc_init_attr", or_none=True)
        self.comp_mask, self.create_flags, self.send_ops_flags = comp_mask, create_flags, send_ops_flags
        if dc_init_attr is not None:
            self.dc_type, self.dct_access_key = dc_init_attr.dc_type, dc_init_attr.dct_access_key


def _native_methods(kind: type) -> tuple[str, ...]:
    """Name the public ones, which a subclass needs as its own to be as quick."""
    members = vars(kind).items()
    return tuple(
        name for name, member in members if isinstance(member, MethodDescriptorType) and name[0] != "_"
    )


class Mlx5QP(QPEx, quick=_native_methods(QPEx)):
    """A QP that libmlx5 has made, with mlx5's own requests.

    `to_init`, `to_rtr` and `to_rts` know what a DC QP needs. A target ends in RTR, and has its number only
    then. An initiator takes only batches, in which each request needs `wr_set_dc_addr`.
    """

    _dc_type_ = 0

    def __init__(
        self, context: Context, init_attr: QPInitAttrEx, dv_init_attr: Mlx5DVQPInitAttr | None
    ) -> None:
        expect(context, Context, "Mlx5QP: context")
        expect(init_attr, QPInitAttrEx, "Mlx5QP: init_attr")
        self._open_extended_(functools.partial(self._create_mlx5_, dv_init_attr), context, init_attr)
        if dv_init_attr is not None and self.qp_type == e.IBV_QPT_DRIVER:
            self._dc_type_ = dv_init_attr.dc_type

    @native
    def wr_set_dc_addr(self, ah: AH, remote_dctn: int, remote_dc_key: int) -> None:
        """Name the request's target: the route to its port, its number and its key."""

    @native
    def wr_set_dc_addr_stream(self, ah: AH, remote_dctn: int, remote_dc_key: int, stream_id: int) -> None:
        """Name the request's target, and the stream that it runs in."""

    @native
    def wr_raw_wqe(self, wqe: Wqe) -> None:
        """Add an entry that the program has built. libmlx5 fills in its index."""

    @native
    def wr_memcpy(self, dest_lkey: int, dest_addr: int, src_lkey: int, src_addr: int, length: int) -> None:
        """Add a copy by the card, within this process's memory."""

    @native
    def wr_mr_list(self, mkey: Mlx5Mkey, access_flags: int, sge_list: Sequence[SGE]) -> None:
        """Add a request that gives a key these rights and pieces. `wr_flags` needs IBV_SEND_INLINE."""

    @native
    def wr_mr_interleaved(
        self,
        mkey: Mlx5Mkey,
        access_flags: int,
        repeat_count: int,
        mr_interleaved_lst: Sequence[Mlx5MrInterleaved],
    ) -> None:
        """The same with a layout that takes from each source in turn, `repeat_count` times."""

    @native
    def wr_mkey_configure(self, mkey: Mlx5Mkey, num_setters: int, mkey_config: Mlx5MkeyConfAttr) -> None:
        """Add a change of a key, which exactly `num_setters` calls of `wr_set_mkey_*` must follow.

        `wr_flags` needs IBV_SEND_INLINE.
        """

    @native
    def wr_set_mkey_access_flags(self, access_flags: int) -> None:
        """Set the key's rights."""

    @native
    def wr_set_mkey_layout_list(self, sge_list: Sequence[SGE]) -> None:
        """Give the key these pieces, one after the other."""

    @native
    def wr_set_mkey_layout_interleaved(
        self, repeat_count: int, mr_interleaved_lst: Sequence[Mlx5MrInterleaved]
    ) -> None:
        """Give the key a layout that takes from each source in turn, `repeat_count` times."""

    @native
    def wr_set_mkey_sig_block(self, block_attr: Mlx5SigBlockAttr) -> None:
        """Have the key add, check or strip a signature for each block."""

    def wr_set_mkey_crypto(self, attr: Mlx5CryptoAttr) -> None:
        """Have the key encrypt or decrypt. The DEK must stay open for as long as the key uses it."""
        expect(attr, Mlx5CryptoAttr, "Mlx5QP.wr_set_mkey_crypto(): attr")
        self._set_crypto_(attr, attr.dek)

    @native
    def _set_crypto_(self, attr: Mlx5CryptoAttr, dek: Mlx5DEK | None) -> None: ...

    @native(failure="Failed to cancel send WRs")
    def cancel_posted_send_wrs(self, wr_id: int) -> int:
        """Turn the posted sends with that id into no-ops, and return their number. The QP must be in SQD."""

    @staticmethod
    def query_lag_port(qp: QP) -> tuple[int, int]:
        """Return the port of a bond that any QP of mlx5 was given, and the one that it sends by now."""
        return _mlx5_query_lag_port(qp)

    @staticmethod
    def modify_lag_port(qp: QP, port_num: int) -> None:
        """Have a QP in RTS send by that port of a bond."""
        _mlx5_set_lag_port(qp, port_num)

    @staticmethod
    def modify_qp_sched_elem(
        qp: QP, req_sched_leaf: Mlx5dvSchedLeaf | None = None, resp_sched_leaf: Mlx5dvSchedLeaf | None = None
    ) -> None:
        """Hang a QP's requests from one leaf, and on RC its answers from another. None takes them out."""
        _mlx5_schedule(qp, req_sched_leaf, resp_sched_leaf)

    @staticmethod
    def modify_udp_sport(qp: QP, udp_sport: int) -> None:
        """Set the UDP source port of an RC or UC QP in RTS, and with it the path that switches pick."""
        _mlx5_set_udp_sport(qp, udp_sport)

    @staticmethod
    def map_ah_to_qp(ah: AH, qp_num: int) -> None:
        """Have all that is sent by `ah` share the congestion control of that QP."""
        _mlx5_map_ah(ah, qp_num)

    @staticmethod
    def modify_dci_stream_channel_id(qp: QP, stream_id: int) -> None:
        """Let a DC initiator's stream whose request has failed take requests again."""
        _mlx5_reset_stream(qp, stream_id)

    def _required_mask_(self, source: int, target: int) -> int:
        if not self._dc_type_:
            return super()._required_mask_(source, target)
        if mask := _mlx5_dc_mask(self._dc_type_, target):
            return mask
        raise PyverbsUserError("A DC target has no RTS: it is ready in RTR")

    @native(failure="Failed to create MLX5 QP")
    def _create_mlx5_(
        self,
        dv_init_attr: Mlx5DVQPInitAttr | None,
        context: Context,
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


class Mlx5DVCQInitAttr(Struct, c_type="mlx5dv_cq_init_attr"):
    """What mlx5 adds to a CqInitAttrEx. `comp_mask` says which parts count."""

    __slots__ = ()
    comp_mask = field(show=bits_of(dv.mlx5dv_cq_init_attr_mask))
    cqe_comp_res_format = field(show=bits_of(dv.mlx5dv_cqe_comp_res_format))
    flags = field(show=bits_of(dv.mlx5dv_cq_init_attr_flags))
    cqe_size = field(doc="64 or 128 bytes.")

    def __init__(
        self, comp_mask: int = 0, cqe_comp_res_format: int = 0, flags: int = 0, cqe_size: int = 0
    ) -> None:
        self.comp_mask, self.cqe_comp_res_format = comp_mask, cqe_comp_res_format
        self.flags, self.cqe_size = flags, cqe_size


class Mlx5CQ(CQEX, quick=_native_methods(CQEX)):
    """An extended CQ that libmlx5 has made."""

    def __init__(
        self, context: Context, init_attr: CqInitAttrEx, dv_init_attr: Mlx5DVCQInitAttr | None
    ) -> None:
        expect(init_attr, CqInitAttrEx, "Mlx5CQ: init_attr")
        self._create_mlx5_(context, init_attr, dv_init_attr, init_attr.comp_channel, init_attr.parent_domain)
        self._channel_, self.cq_context = init_attr.comp_channel, init_attr.cq_context
        self._depend_on_(context, init_attr.comp_channel, init_attr.parent_domain)

    @native(failure="Failed to create MLX5 CQ")
    def _create_mlx5_(
        self,
        context: Context,
        init_attr: CqInitAttrEx,
        dv_init_attr: Mlx5DVCQInitAttr | None,
        channel: CompChannel | None,
        parent_domain: PD | None,
    ) -> None: ...


@native
def _mlx5_dc_mask(dc_type: int, state: int) -> int: ...


@native(failure="Failed to query the LAG port")
def _mlx5_query_lag_port(qp: QP) -> tuple[int, int]: ...


@native(failure="Failed to modify the LAG port")
def _mlx5_set_lag_port(qp: QP, port_num: int) -> None: ...


@native(failure="Failed to modify the sched element")
def _mlx5_schedule(
    qp: QP, req_sched_leaf: Mlx5dvSchedLeaf | None, resp_sched_leaf: Mlx5dvSchedLeaf | None
) -> None: ...


@native(failure="Failed to modify UDP source port")
def _mlx5_set_udp_sport(qp: QP, udp_sport: int) -> None: ...


@native(failure="Failed to map AH to QP")
def _mlx5_map_ah(ah: AH, qp_num: int) -> None: ...


@native(failure="Failed to reset stream_id")
def _mlx5_reset_stream(qp: QP, stream_id: int) -> None: ...
