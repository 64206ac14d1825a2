"""Memory regions and memory windows."""

from __future__ import annotations

import errno
import mmap
import os
from typing import TYPE_CHECKING, cast

from pyverbs import _native
from pyverbs import libibverbs_enums as e
from pyverbs._arguments import address_or_memory, expect, padded, whole
from pyverbs._binding import Attribute, Buffer, Memory, accessor, converted, field, link, native
from pyverbs._codecs import Nested, bits_of, one_of
from pyverbs._registration import Buf as Buf
from pyverbs._registration import DMAHandle as DMAHandle
from pyverbs._registration import DmaHandleInitAttr as DmaHandleInitAttr
from pyverbs.base import Importable, PyverbsCM, Resource, Struct
from pyverbs.device import DM
from pyverbs.dmabuf import DmaBuf
from pyverbs.mem_alloc import MAP_HUGETLB_, _regions_by_address
from pyverbs.pd import PD, _pd_of_endpoint
from pyverbs.pyverbs_error import PyverbsRDMAError, PyverbsUserError

if TYPE_CHECKING:
    from pyverbs.cmid import CMID

HUGE_PAGE_SIZE = 2 * 1024 * 1024


def _allocate(length: int, access: int) -> memoryview:
    """Return zeroed pages. Python owns them, so that a view of an MR stays good after the MR is closed."""
    is_huge = access & e.IBV_ACCESS_HUGETLB
    size = -(-length // HUGE_PAGE_SIZE) * HUGE_PAGE_SIZE if is_huge else length
    try:
        pages = mmap.mmap(-1, max(size, 1), mmap.MAP_PRIVATE | (MAP_HUGETLB_ if is_huge else 0))
        return memoryview(pages)[:length]
    except OSError as error:
        what = f"{length} bytes of huge pages" if is_huge else f"{length} bytes"
        raise PyverbsRDMAError(f"Failed to allocate {what} for an MR", error.errno or errno.ENOMEM) from None


class MR(_native.Region, Importable, c_type="ibv_mr"):
    """Memory that the device may use. It is also a buffer: `memoryview(mr)` shows its bytes."""

    buf: Attribute[int] = accessor(
        "int", doc="The address of the memory, or 0 if the host has none.", show=hex
    )
    length = field()
    lkey = field()
    rkey = field()
    handle = field()

    def __init__(
        self,
        creator: PD | CMID | None = None,
        length: int = 0,
        access: int = 0,
        address: int | Memory | None = None,
        implicit: bool = False,
        *,
        pd: PD | None = None,
        handle: int | None = None,
        iova: int | None = None,
        **ignored: object,
    ) -> None:
        """Register new memory, or that at `address`, or import the MR with `handle`.

        `address` may be any contiguous buffer or CPU DLPack tensor. It is not copied but kept alive, and
        registered whole if `length` is 0. With `implicit`, the keys cover the whole address space. `pd` is
        the older name of `creator`.
        """
        creator = pd if creator is None else creator
        if not isinstance(length, int) and hasattr(length, "__len__") and getattr(length, "ndim", 1):
            raise TypeError("MR: length must be a whole number; to register memory, pass it as address=")
        length, access = whole(length, "MR: length", 63), whole(access, "MR: access", 32)
        expect(creator, Resource, "MR: creator")
        if isinstance(creator, PD):
            pd = creator
        else:
            pd = _pd_of_endpoint(creator, "MR")
            access |= e.IBV_ACCESS_LOCAL_WRITE
        memory = 0 if address is None else address_or_memory(address)
        if handle is not None:
            self._import_(pd, handle, memory)
            self._imported_ = True
        else:
            if is_own := isinstance(memory, int) and memory == 0:
                memory = _allocate(length, access)
            self._register_(pd, memory, is_own, length, access, implicit, iova)
        self._pd_ = pd
        self._depend_on_(pd)
        if isinstance(memory, int):
            _regions_by_address.add(self)

    @native
    def write(self, data: str | Buffer, length: int | None = None, offset: int = 0) -> None:
        """Write `length` bytes, or else all of `data`. Shorter data is filled up with zeros."""

    @native
    def read(self, length: int, offset: int = 0) -> bytes:
        """Return a copy of `length` bytes."""

    def rereg(
        self, flags: int, pd: PD | None = None, addr: int | Memory = 0, length: int = 0, access: int = 0
    ) -> None:
        """Change the PD, the memory or the access, as `ibv_rereg_mr_flags` say. The keys may change."""
        moves = whole(flags, "MR.rereg(): flags") & e.IBV_REREG_MR_CHANGE_PD
        if moves and pd is None:
            raise PyverbsUserError("IBV_REREG_MR_CHANGE_PD needs a pd")
        self._reregister_(flags, pd, address_or_memory(addr), length, access)
        _regions_by_address.add(self)
        if moves and pd is not None:
            self._leave_(self._pd_)
            self._depend_on_(pd)
            self._pd_ = pd

    @native(failure="Failed to register a MR")
    def _register_(
        self,
        pd: PD,
        address: int | Memory,
        is_own: bool,
        length: int,
        access: int,
        implicit: bool,
        iova: int | None,
    ) -> None: ...

    @native
    def _relies_on_(self, address: int, length: int) -> bool: ...

    @native
    def _is_local_only_(self) -> bool: ...

    @native
    def _hold_(self, source: Memory) -> None: ...

    @native(failure="Failed to import MR")
    def _import_(self, pd: PD, handle: int, address: int | Memory) -> None: ...

    @native(failure="Failed to rereg MR")
    def _reregister_(
        self, flags: int, pd: PD | None, addr: int | Memory, length: int, access: int
    ) -> None: ...


def _view_of(source: Memory) -> memoryview:
    """Return a flat view of the bytes that an MR would hold, or raise the reason why it would not."""
    if type(source) in (bytes, bytearray):
        return memoryview(cast(Buffer, source))
    holder = MR._blank_()
    holder._hold_(source)
    return memoryview(holder)


class MREx(MR):
    """A region that `ibv_reg_mr_ex` registers: of any kind of memory, with or without a DMA handle."""

    def __init__(
        self,
        pd: PD,
        length: int = 0,
        access: int = 0,
        address: int | Memory | None = None,
        iova: int | None = None,
        fd: int | None = None,
        fd_offset: int = 0,
        dmah: DMAHandle | None = None,
        implicit: bool = False,
        buf: Buf | None = None,
        **ignored: object,
    ) -> None:
        """Register new memory, or that at `address` as `MR` does, or part of the dma-buf `fd` or of `buf`.

        A dma-buf needs an `iova`. In `buf`, the region begins at `address`, or else at the start.
        """
        length, access = whole(length, "MREx: length", 63), whole(access, "MREx: access", 32)
        expect(buf, Buf, "MREx: buf", or_none=True)
        memory = 0 if address is None else address_or_memory(address)
        if buf is not None and address is None:
            memory = buf.addr
        if is_own := isinstance(memory, int) and memory == 0 and fd is None and buf is None:
            memory = _allocate(length, access)
        self._register_ex_(pd, memory, is_own, length, access, implicit, iova, fd, fd_offset, dmah, buf)
        self._pd_ = pd
        self._depend_on_(pd, dmah, buf)
        if isinstance(memory, int):
            _regions_by_address.add(self)

    @native(failure="Failed to register MR using extended API")
    def _register_ex_(
        self,
        pd: PD,
        address: int | Memory,
        is_own: bool,
        length: int,
        access: int,
        implicit: bool,
        iova: int | None,
        fd: int | None,
        fd_offset: int,
        dmah: DMAHandle | None,
        buf: Buf | None,
    ) -> None: ...


class BufMR(MR):
    """A region of a `Buf`, from `offset` on. `pd` must be the one that the buffer was allocated in."""

    def __init__(self, pd: PD, buf: Buf, length: int = 0, access: int = 0, offset: int = 0) -> None:
        self._register_buf_(pd, buf, length, access, offset)
        self._pd_ = pd
        self._depend_on_(pd, buf)

    @native(failure="Failed to register a buf MR")
    def _register_buf_(self, pd: PD, buf: Buf, length: int, access: int, offset: int) -> None: ...


class DMMR(MR):
    """A region of device memory. Work requests address it from 0."""

    def __init__(self, pd: PD, length: int, access: int, dm: DM, offset: int) -> None:
        self._register_dm_(pd, length, access, dm, offset)
        self._pd_, self._dm_, self._offset_ = pd, dm, offset
        self._depend_on_(pd, dm)

    def write(self, data: str | Buffer, length: int | None = None, offset: int = 0) -> None:
        """Copy to the device."""
        length = _length_of(data, length)
        start = self._locate_(length, offset, "to")
        self._dm_.copy_to_dm(start, data, length)

    def read(self, length: int, offset: int = 0) -> bytes:
        """Copy from the device."""
        start = self._locate_(length, offset, "from")
        return self._dm_.copy_from_dm(start, length)

    def _locate_(self, length: int, offset: int, direction: str) -> int:
        if whole(offset, "offset") + whole(length, "length") > self.length:
            fault = f"{length} bytes at offset {offset} do not lie within the MR's {self.length}"
            raise PyverbsRDMAError(f"Failed to copy {direction} dm: {fault}", errno.EFAULT)
        return self._offset_ + offset

    @native(failure="Failed to register a device MR")
    def _register_dm_(self, pd: PD, length: int, access: int, dm: DM, offset: int) -> None: ...


def _length_of(data: str | Buffer, length: int | None) -> int:
    if length is not None:
        return whole(length, "length")
    return len(data.encode()) if isinstance(data, str) else memoryview(data).nbytes


class DmaBufMR(MR):
    """A region of a dma-buf, such as a GPU's memory. Work requests address it from `offset`."""

    def __init__(
        self,
        pd: PD,
        length: int,
        access: int,
        dmabuf: DmaBuf | int | None = None,
        offset: int = 0,
        gpu: int = 0,
        gtt: int = 0,
    ) -> None:
        """Register part of a DmaBuf or of a dma-buf's descriptor; with neither, allocate one on `gpu`."""
        expect(pd, PD, "DmaBufMR: pd")
        source = DmaBuf(length + offset, gpu, gtt) if dmabuf is None else dmabuf
        descriptor = source.fd if isinstance(source, DmaBuf) else source
        self._register_dmabuf_(pd, length, access, descriptor, offset)
        self._remember_(pd, source, offset)

    def _remember_(self, pd: PD, source: DmaBuf | int, offset: int) -> None:
        self._pd_, self._dmabuf_, self._offset_ = pd, source, offset
        self._file_ = None if isinstance(source, DmaBuf) else os.fstat(source)
        self._depend_on_(pd, source if isinstance(source, DmaBuf) else None)

    def _has_its_source_(self) -> bool:
        """A descriptor may be closed once it is registered, and its number then given to another file."""
        source = self.dmabuf
        if isinstance(source, DmaBuf) or self._file_ is None:
            return True
        try:
            return os.path.samestat(self._file_, os.fstat(source))
        except OSError:
            return False

    @property
    def offset(self) -> int:
        """Where the region begins in the dma-buf."""
        self._check_open_()
        return self._offset_

    @property
    def dmabuf(self) -> DmaBuf | int:
        """What was registered."""
        self._check_open_()
        return self._dmabuf_

    def write(self, data: str | Buffer, length: int | None = None, offset: int = 0) -> None:
        """Write through a mapping of the dma-buf."""
        length = _length_of(data, length)
        with self._map_(length, offset) as mapping:
            mapping.write(padded(data, length))

    def read(self, length: int, offset: int = 0) -> bytes:
        """Read through a mapping of the dma-buf."""
        with self._map_(length, offset) as mapping:
            return mapping.read(int(length))

    def _map_(self, length: int, offset: int) -> mmap.mmap:
        if whole(offset, "offset") + whole(length, "length") > self.length:
            raise PyverbsUserError(
                f"{length} bytes at offset {offset} do not lie within the MR's {self.length}"
            )
        if not self._has_its_source_():
            raise PyverbsUserError("The MR cannot be mapped, since its descriptor has been closed")
        source = self._dmabuf_
        descriptor, start = (source.drm_fd, source.map_offset) if isinstance(source, DmaBuf) else (source, 0)
        mapping = mmap.mmap(descriptor, self._offset_ + self.length, offset=start)
        mapping.seek(int(self._offset_ + offset))
        return mapping

    @native(failure="Failed to register a dma-buf MR")
    def _register_dmabuf_(
        self, pd: PD, length: int, access: int, dmabuf: DmaBuf | int, offset: int
    ) -> None: ...


class MWBindInfo(Struct, PyverbsCM, c_type="ibv_mw_bind_info"):
    """The part of a region that a window opens."""

    __slots__ = ("_links_",)
    addr = field(show=hex)
    length = field()
    mw_access_flags = field(show=bits_of(e.ibv_access_flags))
    mr = link(MR, doc="The region, which needs IBV_ACCESS_MW_BIND.")

    def __init__(self, mr: MR, addr: int, length: int, mw_access_flags: int) -> None:
        expect(mr, MR, "MWBindInfo: mr")
        self.mr, self.addr, self.length, self.mw_access_flags = mr, addr, length, mw_access_flags


class MWBind(Struct, PyverbsCM, c_type="ibv_mw_bind"):
    """The request that binds a window of type 1."""

    __slots__ = ("_links_",)
    wr_id = field()
    send_flags = field(show=bits_of(e.ibv_send_flags))
    bind_info = converted(Nested(MWBindInfo))
    mr = link(MR, doc="The region.")

    def __init__(self, info: MWBindInfo, send_flags: int, wr_id: int = 0) -> None:
        self.bind_info = info
        self.mr, self.send_flags, self.wr_id = info.mr, send_flags, wr_id


class MW(Resource, c_type="ibv_mw"):
    """Remote access to part of a region, which work requests grant and withdraw."""

    handle = field()
    rkey = field()
    type = field(show=one_of(e.ibv_mw_type))

    def __init__(self, pd: PD, mw_type: int) -> None:
        self._create_(pd, mw_type)
        self._depend_on_(pd)

    @native(failure="Failed to allocate MW")
    def _create_(self, pd: PD, mw_type: int) -> None: ...


def mwtype2str(mw_type: int) -> str:
    """Name an `ibv_mw_type`."""
    return next((kind.name for kind in e.ibv_mw_type if kind == mw_type), f"Unknown MW type ({mw_type})")
