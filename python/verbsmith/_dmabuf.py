"""Tells a dma-buf from the other memory that `register` and `expose` take."""

from __future__ import annotations

import fcntl
import io
import numbers
import operator
import os
from typing import NamedTuple

from pyverbs.dmabuf import DmaBuf
from pyverbs.mr import DmaBufMR

DmaBufLike = int | io.IOBase | DmaBuf | DmaBufMR


class Part(NamedTuple):
    source: DmaBuf | int
    descriptor: int
    offset: int
    length: int | None
    writable: bool


def part_of(memory: object, offset: int, length: int | None) -> Part | None:
    """Return None for any other memory."""
    # An integer of NumPy is a buffer too, but nobody means its own few read-only bytes.
    if isinstance(memory, numbers.Integral) and not isinstance(memory, bool):
        memory = int(memory)
    if isinstance(memory, bool) or not isinstance(memory, DmaBufLike):
        if offset != 0 or length is not None:
            raise TypeError("offset and length are for a dma-buf: slice any other buffer instead")
        return None
    for name, value in ("offset", offset), ("length", length):
        if value is not None and operator.index(value) < 0:
            raise ValueError(f"The {name} must not be negative, but is {value}")
    if isinstance(memory, DmaBufMR):
        if not memory._has_its_source_():
            raise ValueError("The MR cannot be registered anew, since its descriptor has been closed")
        if offset + (length or 0) > memory.length:
            raise ValueError(f"That part does not lie within the MR's {memory.length} bytes")
        length = memory.length - offset if length is None else length
        return part_of(memory.dmabuf, memory.offset + offset, length)
    source = memory.fileno() if isinstance(memory, io.IOBase) else memory
    descriptor = source.fd if isinstance(source, DmaBuf) else source
    try:
        mode = fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE
    except (OSError, ValueError, OverflowError):
        raise ValueError(f"{descriptor} is not the open descriptor of a dma-buf") from None
    return Part(source, descriptor, offset, length, mode != os.O_RDONLY)
