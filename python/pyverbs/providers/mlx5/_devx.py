"""DevX: objects that firmware commands make, and their memory. A refused command raises PyverbsDevxError."""

from __future__ import annotations

import mmap
from typing import TYPE_CHECKING

from pyverbs._arguments import address_or_memory, expect, whole
from pyverbs._binding import Attribute, Memory, accessor, field, native
from pyverbs.base import Resource
from pyverbs.device import Context
from pyverbs.providers.mlx5 import mlx5_enums as dv
from pyverbs.providers.mlx5._packed import Packed, packed
from pyverbs.pyverbs_error import PyverbsUserError

if TYPE_CHECKING:
    from typing_extensions import Self


@native(failure="Failed to get the export sizes")
def _mlx5_export_sizes() -> tuple[int, int, int]:
    """Return those of a VAR, a umem and an object."""


class _Shareable(Resource):
    """A resource that is ended in one way by the context that made it, and in another by an importer."""

    _imported_ = False

    @classmethod
    def _from_export_(cls, context: Context, data: bytes) -> Self:
        imported = cls._blank_()
        imported._import_(context, data)
        imported._imported_ = True
        imported._depend_on_(context)
        return imported

    def _import_(self, context: Context, data: bytes) -> None:
        raise NotImplementedError

    def _end_(self, imported: bool) -> None:
        if self._is_open_ and imported != self._imported_:
            raise PyverbsUserError(f"The {type(self).__name__} was {'not ' * imported}imported: use close()")
        self.close()


class Mlx5DevxObj(_Shareable):
    """An object of the firmware's. If another still uses it when it is closed, it goes after that one."""

    obj: Attribute[int] = accessor("int", doc="The address of the `mlx5dv_devx_obj`.")

    def __init__(self, context: Context, in_: Packed, outlen: int) -> None:
        """Create it by the command `in_`, whose answer has `outlen` bytes."""
        self._create_(context, packed(in_, "The command"), outlen)
        self._depend_on_(context)

    @property
    def out_view(self) -> memoryview:
        """The answer to that command, which holds the object's number. Empty if it was imported."""
        return memoryview(self._answer_())

    def query(self, in_: Packed, outlen: int) -> bytes:
        """Send a query about it, and return `outlen` bytes of answer."""
        return self._query_(packed(in_, "The command"), outlen)

    def modify(self, in_: Packed, outlen: int) -> bytes:
        """Send a command that changes it, and return `outlen` bytes of answer."""
        return self._modify_(packed(in_, "The command"), outlen)

    def query_async(self, in_: Packed, outlen: int, wr_id: int, cmd_comp: Mlx5DevxCmdComp) -> None:
        """Start a query, whose answer comes to `cmd_comp` with `wr_id`."""
        self._query_async_(packed(in_, "The command"), outlen, wr_id, cmd_comp)

    def destroy(self) -> None:
        """Close an object that was not imported."""
        self._end_(imported=False)

    def unimport_obj(self) -> None:
        """Close an imported object, leaving the original as it is."""
        self._end_(imported=True)

    @native(failure="Failed to export DevX object")
    def export(self) -> bytes:
        """Return what `import_obj` takes."""

    @staticmethod
    def get_export_size() -> int:
        """Return the length of what `export` gives."""
        return _mlx5_export_sizes()[2]

    @staticmethod
    def import_obj(context: Context, data: bytes) -> Mlx5DevxObj:
        """Return the exported object, in a context that shares the exporter's `cmd_fd`."""
        return Mlx5DevxObj._from_export_(context, data)

    @native(failure="Failed to create DevX object")
    def _create_(self, context: Context, in_: bytes, outlen: int) -> None: ...

    @native(failure="Failed to import DevX object")
    def _import_(self, context: Context, data: bytes) -> None: ...

    @native
    def _answer_(self) -> bytes: ...

    @native(failure="Failed to query DevX object")
    def _query_(self, in_: bytes, outlen: int) -> bytes: ...

    @native(failure="Failed to modify DevX object")
    def _modify_(self, in_: bytes, outlen: int) -> bytes: ...

    @native(failure="Failed to query DevX object")
    def _query_async_(self, in_: bytes, outlen: int, wr_id: int, cmd_comp: Mlx5DevxCmdComp) -> None: ...


class Mlx5UMEM(_Shareable, c_type="mlx5dv_devx_umem"):
    """Memory that commands name by its id. If it is closed while an object uses it, it goes after that."""

    umem_id = field()
    umem_addr: Attribute[int | None] = accessor("int", doc="Its address, or None if it has none.", show=str)

    def __init__(
        self,
        context: Context,
        size: int,
        addr: int | Memory | None = None,
        alignment: int = 64,
        access: int = 0,
        pgsz_bitmap: int = 0,
        comp_mask: int = 0,
        dmabuf_fd: int = 0,
    ) -> None:
        """Register zeroed memory of its own, or that at `addr`, which may be a buffer and is then kept alive.

        With MLX5DV_UMEM_MASK_DMABUF in `comp_mask`, `addr` is an offset into the dma-buf `dmabuf_fd`.
        `pgsz_bitmap` has a bit for each size of page that the card may map it with.
        """
        expect(context, Context, "Mlx5UMEM: context")
        size, alignment = whole(size, "Mlx5UMEM: size", 63), whole(alignment, "Mlx5UMEM: alignment", 31)
        if whole(comp_mask, "Mlx5UMEM: comp_mask") & ~dv.MLX5DV_UMEM_MASK_DMABUF:
            raise PyverbsUserError(f"Mlx5UMEM: comp_mask has unknown bits: {comp_mask:#x}")
        if addr is not None or comp_mask:
            memory, alignment = address_or_memory(addr if addr is not None else 0), 1
        elif alignment.bit_count() != 1:
            raise PyverbsUserError(f"Mlx5UMEM: alignment must be a power of two, not {alignment}")
        else:
            try:
                memory = mmap.mmap(-1, max(size, 1) + max(alignment - mmap.PAGESIZE, 0), mmap.MAP_PRIVATE)
            except (OSError, OverflowError):
                raise MemoryError(f"Failed to allocate {size} bytes") from None
        page_sizes = pgsz_bitmap if pgsz_bitmap or comp_mask else None
        self._register_(
            context, memory, size, alignment, access, page_sizes, dmabuf_fd if comp_mask else None
        )
        self._depend_on_(context)

    def dereg(self) -> None:
        """Close a umem that was not imported."""
        self._end_(imported=False)

    def unimport_umem(self) -> None:
        """Close an imported umem, leaving the original as it is."""
        self._end_(imported=True)

    @native(failure="Failed to export UMEM")
    def export(self) -> bytes:
        """Return what `import_umem` takes."""

    @staticmethod
    def get_export_size() -> int:
        """Return the length of what `export` gives."""
        return _mlx5_export_sizes()[1]

    @staticmethod
    def import_umem(context: Context, data: bytes) -> Mlx5UMEM:
        """Return the exported umem, in a context that shares the exporter's `cmd_fd`."""
        return Mlx5UMEM._from_export_(context, data)

    @native(failure="Failed to register a UMEM")
    def _register_(
        self,
        context: Context,
        addr: int | Memory,
        size: int,
        alignment: int,
        access: int,
        pgsz_bitmap: int | None,
        dmabuf_fd: int | None,
    ) -> None: ...

    @native(failure="Failed to import UMEM")
    def _import_(self, context: Context, data: bytes) -> None: ...


class Mlx5DevxCmdComp(Resource, c_type="mlx5dv_devx_cmd_comp"):
    """Where the answers of `Mlx5DevxObj.query_async` arrive."""

    fd = field(doc="Readable while there is an answer.")

    def __init__(self, context: Context) -> None:
        self._create_(context)
        self._depend_on_(context)

    @native(failure="Failed to get devx async event")
    def get_async_cmd_comp(
        self, cmd_resp_len: int = 1024, *, timeout: float | None = None
    ) -> tuple[int, bytes]:
        """Wait for an answer, and return its `wr_id` and `cmd_resp_len` bytes."""

    @native(failure="Failed to create DevX cmd comp")
    def _create_(self, context: Context) -> None: ...


class Mlx5DevxMsiVector(Resource, c_type="mlx5dv_devx_msi_vector"):
    """An MSI-X interrupt of an Mlx5VfioContext."""

    vector = field(doc="What CREATE_EQ names it by.")
    fd = field(doc="An eventfd that counts its interrupts.")

    def __init__(self, context: Context) -> None:
        self._create_(context)
        self._depend_on_(context)

    @native(failure="Failed to allocate an msi_vector")
    def _create_(self, context: Context) -> None: ...


class Mlx5DevxEq(Resource, c_type="mlx5dv_devx_eq"):
    """An event queue of an Mlx5VfioContext."""

    vaddr = field(show=hex, doc="The address of its ring.")

    def __init__(self, context: Context, in_: Packed, outlen: int) -> None:
        """Create it by the command `in_`, to which libmlx5 adds the memory."""
        self._create_(context, packed(in_, "The command"), outlen)
        self._depend_on_(context)

    @property
    def out_view(self) -> memoryview:
        """The answer to that command, which holds the queue's number."""
        return memoryview(self._answer_())

    @native(failure="Failed to create async EQ object")
    def _create_(self, context: Context, in_: bytes, outlen: int) -> None: ...

    @native
    def _answer_(self) -> bytes: ...
