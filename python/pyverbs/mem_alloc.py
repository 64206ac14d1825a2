"""Raw memory, by address. Releasing memory first closes the MRs over it, unless they are on demand."""

from __future__ import annotations

import ctypes
import mmap as _mmap
import os
import sys
import weakref
from typing import TYPE_CHECKING

from pyverbs._arguments import padded, whole
from pyverbs._binding import Buffer, native
from pyverbs.pyverbs_error import PyverbsRDMAError, PyverbsUserError

if TYPE_CHECKING:
    from pyverbs.mr import MR

PROT_EXEC_ = _mmap.PROT_EXEC
PROT_READ_ = _mmap.PROT_READ
PROT_WRITE_ = _mmap.PROT_WRITE
PROT_NONE_ = 0
MAP_PRIVATE_ = _mmap.MAP_PRIVATE
MAP_SHARED_ = _mmap.MAP_SHARED
MAP_ANONYMOUS_ = _mmap.MAP_ANONYMOUS
MAP_POPULATE_ = _mmap.MAP_POPULATE
# Python's mmap module lacks these. They are the values of x86, Arm and RISC-V.
MAP_FIXED_ = 0x10
MAP_GROWSDOWN_ = 0x100
MAP_LOCKED_ = 0x2000
MAP_NORESERVE_ = 0x4000
MAP_STACK_ = 0x20000
MAP_HUGETLB_ = 0x40000

_libc = ctypes.CDLL(None, use_errno=True)
_libc.mmap.restype = _libc.malloc.restype = ctypes.c_void_p
_MAP_FAILED = ctypes.c_void_p(-1).value
_block_sizes: dict[int, int] = {}
_regions_by_address: weakref.WeakSet[MR] = weakref.WeakSet()


@native
def _check_mapped(addr: int, length: int) -> None: ...


def _close_regions(addr: int, length: int) -> None:
    for region in list(_regions_by_address):
        if region._is_open_ and region._relies_on_(addr, length):
            region.close()


def _word(value: int, name: str) -> ctypes.c_size_t:
    return ctypes.c_size_t(whole(value, name))


def _int(value: int, name: str) -> ctypes.c_int:
    return ctypes.c_int(whole(value, name, 31))


def _at(addr: int, length: int, offset: int) -> int:
    if not whole(addr, "addr"):
        raise PyverbsUserError("The address is 0")
    start = int(addr) + whole(offset, "offset")
    _check_mapped(start, whole(length, "length", 63))
    return start


def mmap(
    addr: int = 0,
    length: int = 100,
    prot: int = PROT_READ_ | PROT_WRITE_,
    flags: int = MAP_PRIVATE_ | MAP_ANONYMOUS_,
    fd: int = 0,
    offset: int = 0,
) -> int:
    """Map memory as mmap(2) does, and return its address."""
    descriptor = ctypes.c_int(-1) if fd == -1 else _int(fd, "fd")
    place = _word(addr, "addr"), _word(length, "length")
    address: int | None = _libc.mmap(
        *place, _int(prot, "prot"), _int(flags, "flags"), descriptor, _word(offset, "offset")
    )
    if address == _MAP_FAILED:
        raise MemoryError(f"Failed to mmap {length} bytes: {os.strerror(ctypes.get_errno())}")
    return address or 0


def munmap(addr: int, length: int) -> None:
    """Unmap memory."""
    start, size = _word(addr, "addr"), _word(length, "length")
    if start.value % _mmap.PAGESIZE == 0:
        _close_regions(start.value, size.value + -size.value % _mmap.PAGESIZE)
    if _libc.munmap(start, size):
        raise MemoryError(f"Failed to munmap {length} bytes: {os.strerror(ctypes.get_errno())}")


def madvise(addr: int, length: int, flags: int = _mmap.MADV_DONTNEED) -> None:
    """Advise the kernel about memory; by default, to drop its pages."""
    if _libc.madvise(_word(addr, "addr"), _word(length, "length"), _int(flags, "flags")):
        raise PyverbsRDMAError("Failed to madvise memory", ctypes.get_errno())


def malloc(size: int) -> int:
    """Allocate memory for `free` to release."""
    address: int | None = _libc.malloc(_word(size, "size"))
    if not address:
        raise MemoryError(f"Failed to allocate {size} bytes")
    _block_sizes[address] = int(size)
    return address


def posix_memalign(size: int, alignment: int = 8) -> int:
    """Allocate zeroed and aligned memory for `free` to release."""
    pointer = ctypes.c_void_p()
    if code := _libc.posix_memalign(
        ctypes.byref(pointer), _word(alignment, "alignment"), _word(size, "size")
    ):
        raise MemoryError(f"Failed to allocate {size} bytes aligned to {alignment}: {os.strerror(code)}")
    ctypes.memset(pointer, 0, int(size))
    _block_sizes[pointer.value or 0] = int(size)
    return pointer.value or 0


def free(ptr: int) -> None:
    """Release what `malloc` or `posix_memalign` returned."""
    address = whole(ptr, "ptr")
    size = _block_sizes.pop(address, None)
    if size is not None:
        _close_regions(address, size)
        _libc.free(ctypes.c_void_p(address))
    elif address != 0:
        raise PyverbsUserError(f"{address:#x} is not from malloc or posix_memalign, or was freed already")


def write(addr: int, data: str | Buffer, length: int, offset: int = 0) -> None:
    """Write `length` bytes. Shorter data is filled up with zeros."""
    ctypes.memmove(_at(addr, length, offset), padded(data, int(length)), int(length))


def read(addr: int, length: int, offset: int = 0) -> bytes:
    """Return a copy of `length` bytes."""
    start = _at(addr, length, offset)
    return bytes((ctypes.c_char * int(length)).from_address(start))


def writebe32(addr: int, val: int, offset: int = 0) -> None:
    """Write 32 bits in network byte order. `offset` counts such words."""
    write(addr, whole(val, "val", 32).to_bytes(4, "big"), 4, 4 * offset)


def writebe64(addr: int, val: int, offset: int = 0) -> None:
    """Write 64 bits in network byte order. `offset` counts such words."""
    write(addr, whole(val, "val").to_bytes(8, "big"), 8, 8 * offset)


def read32(addr: int, offset: int = 0) -> int:
    """Read 32 bits in host byte order. `offset` counts such words."""
    return int.from_bytes(read(addr, 4, 4 * offset), sys.byteorder)


def read64(addr: int, offset: int = 0) -> int:
    """Read 64 bits in host byte order. `offset` counts such words."""
    return int.from_bytes(read(addr, 8, 8 * offset), sys.byteorder)
