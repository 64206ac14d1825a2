"""What a context allocates on the card: doorbell pages, rates, and atomic views of device memory."""

from __future__ import annotations

from pyverbs._binding import Attribute, Buffer, accessor, field, native
from pyverbs.base import Resource
from pyverbs.device import DM, Context
from pyverbs.providers.mlx5._devx import _mlx5_export_sizes, _Shareable
from pyverbs.providers.mlx5._packed import Packed, packed


class Mlx5UAR(Resource, c_type="mlx5dv_devx_uar"):
    """A user access region: the doorbells of QPs and CQs that DevX makes."""

    reg_addr = field(show=hex, doc="The register that takes the first 8 bytes of a send entry.")
    base_addr = field(show=hex, doc="The start of the page.")
    page_id = field(doc="What commands name it by.")
    mmap_off = field(show=hex)
    comp_mask = field()

    def __init__(self, context: Context, flags: int = 0) -> None:
        """Map one of the type `flags`: MLX5DV_UAR_ALLOC_TYPE_BF, or MLX5DV_UAR_ALLOC_TYPE_NC."""
        self._create_(context, flags)
        self._depend_on_(context)

    @property
    def uar(self) -> int:
        """The address of the `mlx5dv_devx_uar`."""
        return self._address_()

    @native(failure="Failed to export dmabuf FD for UAR")
    def export_dmabuf_fd(self) -> int:
        """Return a new dma-buf descriptor for the page, which the caller closes."""

    @native(failure="Failed to allocate UAR")
    def _create_(self, context: Context, flags: int) -> None: ...


class Mlx5VAR(_Shareable, c_type="mlx5dv_var"):
    """A virtio access region: `length` bytes to map from the context's `cmd_fd` at `mmap_off`."""

    page_id = field(doc="What commands name it by.")
    length = field()
    mmap_off = field(show=hex)
    comp_mask = field()

    def __init__(self, context: Context, flags: int = 0) -> None:
        self._create_(context, flags)
        self._depend_on_(context)

    def free(self) -> None:
        """Close a VAR that was not imported."""
        self._end_(imported=False)

    def unimport_var(self) -> None:
        """Close an imported VAR, leaving the original as it is."""
        self._end_(imported=True)

    @native(failure="Failed to export VAR")
    def export(self) -> bytes:
        """Return what `import_var` takes."""

    @staticmethod
    def get_export_size() -> int:
        """Return the length of what `export` gives."""
        return _mlx5_export_sizes()[0]

    @staticmethod
    def import_var(context: Context, data: bytes) -> Mlx5VAR:
        """Return the exported VAR, in a context that shares the exporter's `cmd_fd`."""
        return Mlx5VAR._from_export_(context, data)

    @native(failure="Failed to allocate VAR")
    def _create_(self, context: Context, flags: int) -> None: ...

    @native(failure="Failed to import VAR")
    def _import_(self, context: Context, data: bytes) -> None: ...


class Mlx5PP(Resource, c_type="mlx5dv_pp"):
    """An entry of the card's table of rates, for send queues that DevX makes."""

    index = field(doc="What commands name it by.")

    def __init__(self, context: Context, pp_context: Packed, flags: int = 0) -> None:
        """Make it from the firmware's `set_pp_rate_limit_context`."""
        self._create_(context, packed(pp_context, "pp_context"), flags)
        self._depend_on_(context)

    @native(failure="Failed to allocate packet pacing entry")
    def _create_(self, context: Context, pp_context: bytes, flags: int) -> None: ...


class Mlx5DmOpAddr(Resource):
    """A second mapping of device memory, in which each read or write of 1, 2, 4 or 8 bytes is an atomic."""

    addr: Attribute[int] = accessor("int", doc="Where it is mapped.", show=hex)

    def __init__(self, dm: DM, op: int = 0) -> None:
        """Map the operation `op`: 0 adds what is written, and 1 sets a word to 1 when it is read."""
        self._map_(dm, op)
        self._depend_on_(dm)

    @native
    def write(self, data: Buffer) -> None:
        """Store `data` at the start, in one access."""

    @native
    def read(self, length: int) -> bytes:
        """Load `length` bytes from the start, in one access."""

    def unmap(self, length: int) -> None:
        """Close it. The whole mapping goes, whatever the `length`."""
        self.close()

    @native(failure="Failed to get DM operation address")
    def _map_(self, dm: DM, op: int) -> None: ...
