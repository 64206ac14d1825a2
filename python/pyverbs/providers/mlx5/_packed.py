"""Arguments that are bytes in the format of the card's firmware."""

from __future__ import annotations

import sys
from collections.abc import Iterable, Sequence
from typing import SupportsBytes, TypeVar

from pyverbs._arguments import expect
from pyverbs._binding import Buffer
from pyverbs.pyverbs_error import PyverbsUserError

T = TypeVar("T")

#: Bytes in any form that `bytes()` copies, such as a scapy packet.
Packed = Buffer | SupportsBytes | Sequence[int]
#: The bytes in one command that modifies a header.
ACTION_SIZE = 8


def packed(value: Packed, subject: str) -> bytes:
    """Return the bytes. `bytes()` alone would take a number for a length."""
    try:
        if not hasattr(value, "__index__") or hasattr(value, "__len__"):
            return bytes(value)
    except TypeError:
        pass
    except ValueError:
        raise OverflowError(f"{subject} must hold only numbers from 0 to 255") from None
    raise TypeError(f"{subject} must be bytes, not {type(value).__name__}")


def fitted(value: Packed, size: int, subject: str) -> bytes:
    """Return the bytes, filled up with zeros to `size`."""
    raw = packed(value, subject)
    if len(raw) > size:
        raise PyverbsUserError(f"{subject} has {len(raw)} bytes, but may have at most {size}")
    return raw.ljust(size, b"\0")


def items(values: Iterable[T], kind: type | tuple[type, ...], subject: str) -> tuple[T, ...]:
    """Return a copy of a list whose items must all be of that kind."""
    if not isinstance(values, Iterable) or isinstance(values, str | bytes):
        raise TypeError(f"{subject} must be a list, not {type(values).__name__}")
    copy = tuple(values)
    for item in copy:
        expect(item, kind, f"An item of {subject}")
    return copy


def header_commands(actions: Iterable[Packed], subject: str) -> bytes:
    """Join the commands that modify a header."""
    commands = items(actions, object, subject)
    return b"".join(fitted(command, ACTION_SIZE, f"An item of {subject}") for command in commands)


def be64toh(num: bytes) -> int:
    """Return the integer that has a command's bytes in memory. Despite the name, it swaps none."""
    return int.from_bytes(fitted(num, ACTION_SIZE, "The command"), sys.byteorder)
