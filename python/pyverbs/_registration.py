"""What a registration can name: provider buffers and DMA handles. `pyverbs.mr` offers them."""

from __future__ import annotations

from pyverbs import libibverbs_enums as e
from pyverbs._arguments import expect
from pyverbs._binding import Attribute, accessor, field, native
from pyverbs._codecs import bits_of, one_of
from pyverbs.base import Resource, Struct
from pyverbs.device import Context
from pyverbs.pd import PD


class Buf(Resource):
    """Memory of the kind that the device's provider chooses. `BufMR` and `MREx` register it."""

    addr: Attribute[int] = accessor("int", doc="The address of the memory, which begins a page.", show=hex)
    size: Attribute[int] = accessor("int", doc="In bytes.", show=str)

    def __init__(self, pd: PD, size: int) -> None:
        self._allocate_(pd, size)
        self._depend_on_(pd)

    @native(failure="Failed to export dmabuf FD for Buf")
    def export_dmabuf_fd(self) -> int:
        """Return a new descriptor, which the caller closes. Memory that is no dma-buf raises ENODATA."""

    @native(failure="Failed to allocate ibv_buf")
    def _allocate_(self, pd: PD, size: int) -> None: ...


class DmaHandleInitAttr(Struct, c_type="verbsmith::newer::DmahInitAttr"):
    """PCIe processing hints. `comp_mask` says which of them count."""

    __slots__ = ()
    comp_mask = field(show=bits_of(e.ibv_dmah_init_attr_mask), doc="Bits of `ibv_dmah_init_attr_mask`.")
    cpu_id = field(doc="The CPU whose cache the data is steered to.")
    ph = field(doc="PCIe's PH field, 0 to 3.")
    tph_mem_type = field(show=one_of(e.ibv_tph_mem_type), doc="An `ibv_tph_mem_type`.")

    def __init__(self, comp_mask: int = 0, cpu_id: int = 0, ph: int = 0, tph_mem_type: int = 0) -> None:
        self.comp_mask, self.cpu_id, self.ph, self.tph_mem_type = comp_mask, cpu_id, ph, tph_mem_type


class DMAHandle(Resource):
    """Hints on how the device should reach the regions that `MREx` registers with it."""

    def __init__(self, ctx: Context, init_attr: DmaHandleInitAttr) -> None:
        expect(init_attr, DmaHandleInitAttr, "DMAHandle: init_attr")
        self._create_(ctx, init_attr.comp_mask, init_attr.cpu_id, init_attr.ph, init_attr.tph_mem_type)
        self._depend_on_(ctx)

    @native(failure="Failed to create DMA Handle")
    def _create_(self, ctx: Context, comp_mask: int, cpu_id: int, ph: int, tph_mem_type: int) -> None: ...
