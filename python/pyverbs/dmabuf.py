"""Memory of a GPU, exported as a dma-buf."""

from __future__ import annotations

import ctypes
import errno
import fcntl
import mmap
import os
import struct
import weakref

from pyverbs._arguments import whole
from pyverbs.base import Resource
from pyverbs.pyverbs_error import PyverbsRDMAError, PyverbsUserError

# Request numbers and argument layouts of the kernel's drm.h, amdgpu_drm.h and i915_drm.h.
_VERSION = 0x00, "iiiNPNPNP"
_PRIME_HANDLE_TO_FD = 0x2D, "IIi"
_AMDGPU_GEM_CREATE = 0x40, "QQQQ"
_AMDGPU_GEM_MMAP = 0x41, "Q"
_I915_GEM_CREATE = 0x5B, "QII"
_I915_GEM_MMAP_GTT = 0x64, "IIQ"
_AMDGPU_DOMAIN_GTT, _AMDGPU_DOMAIN_VRAM, _AMDGPU_CPU_ACCESS = 2, 4, 1


def _ioctl(descriptor: int, request: tuple[int, str], *values: int) -> tuple[int, ...]:
    number, layout = request
    argument = bytearray(struct.pack(layout, *values))
    fcntl.ioctl(descriptor, 3 << 30 | len(argument) << 16 | ord("d") << 8 | number, argument)
    return struct.unpack(layout, argument)


def _allocate(descriptor: int, size: int, in_system_memory: bool) -> tuple[int, int]:
    """Return the handle of a new buffer, and the offset at which to map it."""
    name = ctypes.create_string_buffer(32)
    _ioctl(descriptor, _VERSION, 0, 0, 0, len(name) - 1, ctypes.addressof(name), 0, 0, 0, 0)
    if name.value == b"amdgpu":
        domain = _AMDGPU_DOMAIN_GTT if in_system_memory else _AMDGPU_DOMAIN_VRAM
        handle = _ioctl(descriptor, _AMDGPU_GEM_CREATE, size, mmap.PAGESIZE, domain, _AMDGPU_CPU_ACCESS)[0]
        return handle, _ioctl(descriptor, _AMDGPU_GEM_MMAP, handle)[0]
    if name.value == b"i915":
        handle = _ioctl(descriptor, _I915_GEM_CREATE, size, 0, 0)[1]
        return handle, _ioctl(descriptor, _I915_GEM_MMAP_GTT, handle, 0, 0)[2]
    raise OSError(errno.EOPNOTSUPP, "only amdgpu and i915 are supported")


def _close_all(descriptors: list[int]) -> None:
    for descriptor in descriptors:
        os.close(descriptor)


class DmaBuf(Resource):
    """A buffer on the GPU /dev/dri/renderD(128 + gpu); with `gtt`, in system memory that the GPU maps."""

    def __init__(self, size: int, gpu: int = 0, gtt: int = 0) -> None:
        self._size_ = whole(size, "DmaBuf: size", 63)
        path = f"/dev/dri/renderD{128 + whole(gpu, 'DmaBuf: gpu', 16)}"
        descriptors: list[int] = []
        self._closer_ = weakref.finalize(self, _close_all, descriptors)
        try:
            descriptors.append(os.open(path, os.O_RDWR))
            pages = -(-self._size_ // mmap.PAGESIZE)
            handle, map_offset = _allocate(descriptors[0], pages * mmap.PAGESIZE, bool(gtt))
            descriptors.append(
                _ioctl(descriptors[0], _PRIME_HANDLE_TO_FD, handle, os.O_RDWR | os.O_CLOEXEC, 0)[2]
            )
        except OSError as error:
            self._closer_()
            message = f"Failed to allocate dmabuf of size {size} on {path}"
            raise PyverbsRDMAError(message, error.errno or errno.EIO) from None
        self._numbers_ = {
            "drm_fd": descriptors[0],
            "fd": descriptors[1],
            "handle": handle,
            "map_offset": map_offset,
        }

    def close(self) -> None:
        """Close the MRs of the buffer, and free it."""
        super().close()
        if hasattr(self, "_closer_"):
            self._closer_()

    @property
    def size(self) -> int:
        """In bytes."""
        return self._size_

    @property
    def fd(self) -> int:
        """The descriptor of the dma-buf."""
        return self._number_("fd")

    @property
    def drm_fd(self) -> int:
        """The descriptor of the GPU."""
        return self._number_("drm_fd")

    @property
    def handle(self) -> int:
        """The GPU driver's handle of the buffer."""
        return self._number_("handle")

    @property
    def map_offset(self) -> int:
        """The offset at which to map `drm_fd`."""
        return self._number_("map_offset")

    def _number_(self, name: str) -> int:
        if not self._closer_.alive:
            raise PyverbsUserError("The DmaBuf is closed")
        return self._numbers_[name]
