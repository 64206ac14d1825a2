"""Queue entries that a program builds or reads itself. Integers are in host byte order."""

from __future__ import annotations

from collections.abc import Iterable

from pyverbs._binding import Attribute, accessor, field, native
from pyverbs.base import PyverbsCM, Resource, Struct
from pyverbs.providers.mlx5._packed import Packed


class WqeSeg(Struct, PyverbsCM):
    """The base of the segments of a work queue entry."""

    __slots__ = ()

    @staticmethod
    def sizeof() -> int:
        """Return the size in bytes."""
        return 0


class WqeCtrlSeg(WqeSeg, c_type="mlx5_wqe_ctrl_seg"):
    """The control segment, with which each send entry begins."""

    __slots__ = ()
    opmod_idx_opcode: Attribute[int] = accessor(
        "int", doc="Modifier, index and opcode: 8, 16 and 8 bits.", show=hex
    )
    qpn_ds: Attribute[int] = accessor("int", doc="The QP number, then 8 bits that count segments.", show=hex)
    signature = field()
    fm_ce_se = field(show=hex, doc="The MLX5_WQE_CTRL_* flags.")
    imm: Attribute[int] = accessor("int", doc="The immediate data.", show=hex)
    addr: Attribute[int] = accessor("int", doc="The address of the segment's own bytes.")

    @native
    def __init__(
        self,
        pi: int = 0,
        opcode: int = 0,
        opmod: int = 0,
        qp_num: int = 0,
        fm_ce_se: int = 0,
        ds: int = 0,
        signature: int = 0,
        imm: int = 0,
    ) -> None:
        """Take what `set_ctrl_seg` does."""

    @native
    def set_ctrl_seg(
        self, pi: int, opcode: int, opmod: int, qp_num: int, fm_ce_se: int, ds: int, signature: int, imm: int
    ) -> None:
        """Set every member. The index `pi` wraps at 16 bits, and `imm` is in network byte order, as in C."""

    @staticmethod
    def sizeof() -> int:
        """Return the size in bytes."""
        return 16


class WqeDataSeg(WqeSeg, c_type="mlx5_wqe_data_seg"):
    """A segment that names registered memory."""

    __slots__ = ()
    byte_count: Attribute[int] = accessor("int", doc="The length.", show=str)
    lkey: Attribute[int] = accessor("int", doc="The key of the memory.", show=str)
    addr: Attribute[int] = accessor("int", doc="The address of the memory.", show=hex)

    @native
    def __init__(self, length: int = 0, lkey: int = 0, addr: int = 0) -> None:
        """Take what `set_data_seg` does."""

    @native
    def set_data_seg(self, length: int, lkey: int, addr: int) -> None:
        """Set every member."""

    @staticmethod
    def sizeof() -> int:
        """Return the size in bytes."""
        return 16


class Wqe(Resource):
    """A work queue entry: a copy of its segments, one after the other."""

    address: Attribute[int] = accessor("int", doc="Where it lies.")

    @native
    def __init__(self, segments: Iterable[WqeSeg | Packed], addr: int = 0) -> None:
        """Write the segments to `addr`, such as a place in a ring, or for 0 to memory of its own."""

    def __str__(self) -> str:
        return _dump(self._bytes_()) if self._is_open_ else "<closed Wqe>"

    @native
    def _bytes_(self) -> bytes: ...


class Mlx5Cqe64(Resource, c_type="mlx5_cqe64"):
    """A view of the 64 bytes of a completion entry. Each attribute reads the ring anew."""

    owner: Attribute[int] = accessor("int", doc="The bit that flips with each lap of the ring.", show=str)
    opcode: Attribute[int] = accessor("int", doc="One of MLX5_CQE_*.", show=str)
    se: Attribute[int] = accessor("int", doc="1 for a solicited message.", show=str)
    format: Attribute[int] = accessor("int", doc="Whether it holds data, or is compressed.", show=str)
    imm_inval_pkey: Attribute[int] = accessor(
        "int", doc="The immediate data, or the invalidated key.", show=hex
    )
    wqe_id: Attribute[int] = accessor("int", doc="The receive of a striding queue.", show=str)
    byte_cnt: Attribute[int] = accessor("int", doc="The length of the message.", show=str)
    timestamp: Attribute[int] = accessor("int", doc="By the card's clock.", show=str)
    wqe_counter: Attribute[int] = accessor("int", doc="The index of the request's entry.", show=str)
    signature = field()
    op_own = field(show=hex, doc="The last byte, with `opcode`, `format`, `se` and `owner`.")

    @native
    def __init__(self, addr: int) -> None:
        """Look at the entry at that address."""

    @native
    def is_empty(self) -> bool:
        """Return whether every byte is 0."""

    def dump(self) -> str:
        """Return the bytes in hexadecimal, 16 to a line."""
        return _dump(self._bytes_())

    @native
    def _bytes_(self) -> bytes: ...


def _dump(raw: bytes) -> str:
    return "".join(raw[start : start + 16].hex(" ", -4) + "\n" for start in range(0, len(raw), 16))
