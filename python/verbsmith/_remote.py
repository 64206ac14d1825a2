"""The descriptor of a piece of a peer's memory."""

from __future__ import annotations

import dataclasses
import operator

from pyverbs._binding import Buffer, native
from pyverbs.mr import MR


@dataclasses.dataclass(frozen=True)
class RemoteSlice:
    """What a peer needs to reach some memory. Hand it over as `bytes(remote)`, or pickled."""

    __module__ = "verbsmith"  # pickles name it

    address: int
    size: int
    rkey: int

    def __post_init__(self) -> None:
        for name, bits in (("address", 64), ("size", 63), ("rkey", 32)):
            value = operator.index(getattr(self, name))
            if not 0 <= value < 1 << bits:
                raise ValueError(f"The {name} of a RemoteSlice must be from 0 to 2**{bits} - 1, not {value}")
            object.__setattr__(self, name, value)
        if self.address + self.size > 1 << 64:
            raise ValueError(f"{self.size} bytes at {self.address:#x} end beyond the address space")

    @classmethod
    def of(cls, mr: MR) -> RemoteSlice:
        """Describe a whole MR. The peer may do what its access flags allow, which must be something."""
        remote = cls(*_slice_of(mr))
        # The peer's first request would fail, and end the connection.
        if not mr._imported_ and mr._is_local_only_():
            raise ValueError(
                "The MR allows no remote access: use `peer.expose(buffer)`, "
                "or register it with IBV_ACCESS_REMOTE_READ or IBV_ACCESS_REMOTE_WRITE"
            )
        return remote

    @classmethod
    def from_bytes(cls, data: Buffer) -> RemoteSlice:
        """Read the 20 bytes that `bytes(remote)`, or `to_bytes()` in C++, gave."""
        return cls(*_unpack_slice(data))

    def __bytes__(self) -> bytes:
        return _pack_slice(self)

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, part: slice) -> RemoteSlice:
        """Return some of the bytes. Unlike a list, it raises IndexError for a bound that lies outside."""
        if not isinstance(part, slice) or part.step not in (None, 1):
            raise TypeError(f"A RemoteSlice takes a range of bytes such as [8:16], not {part!r}")
        start, stop = self._offset(part.start, 0), self._offset(part.stop, self.size)
        if not 0 <= start <= stop <= self.size:
            raise IndexError(f"Bytes {start} to {stop} do not lie within the slice's {self.size}")
        return RemoteSlice(self.address + start, stop - start, self.rkey)

    def __reduce__(self) -> tuple[type[RemoteSlice], tuple[int, int, int]]:
        return RemoteSlice, (self.address, self.size, self.rkey)

    def _offset(self, bound: int | None, default: int) -> int:
        offset = default if bound is None else operator.index(bound)
        return offset + self.size if offset < 0 else offset


@native
def _pack_slice(remote: RemoteSlice) -> bytes: ...


@native
def _unpack_slice(data: Buffer) -> tuple[int, int, int]: ...


@native
def _slice_of(mr: MR) -> tuple[int, int, int]: ...
