"""Checks and converts the arguments of the methods that are written in Python."""

from __future__ import annotations

import ctypes
import math
import operator
import reprlib
from typing import TYPE_CHECKING, TypeVar, cast

if TYPE_CHECKING:
    from pyverbs._binding import Buffer

T = TypeVar("T")


def expect(value: object, kind: type | tuple[type, ...], subject: str, *, or_none: bool = False) -> None:
    """Raise TypeError unless `value` is of that kind."""
    if isinstance(value, kind) or (or_none and value is None):
        return
    if value is None:
        raise TypeError(f"{subject} must not be None")
    names = " or ".join(item.__name__ for item in (kind if isinstance(kind, tuple) else (kind,)))
    raise TypeError(f"{subject} must be {names}, not {type(value).__name__}")


def at_least(capacity: float) -> int:
    """Round a capacity up. Programs compute one as `limit / 2`, and the device may grant more anyway."""
    return (
        math.ceil(capacity)
        if isinstance(capacity, float) and math.isfinite(capacity)
        else cast(int, capacity)
    )


def whole(number: object, subject: str, bits: int = 64) -> int:
    """Return an int or a whole float as an unsigned integer of that width, as native functions do."""
    if isinstance(number, float) and number.is_integer():
        number = int(number)
    try:
        value = operator.index(number)  # type: ignore[arg-type]
    except TypeError:
        raise TypeError(f"{subject} must be a whole number, not {reprlib.repr(number)}") from None
    if not 0 <= value < 1 << bits:
        raise OverflowError(f"{subject} must be from 0 to {(1 << bits) - 1}, not {value}")
    return value


def address_or_memory(source: int | T) -> int | T:
    """Tell an address from a buffer. numpy's integers and `ctypes.c_void_p` are both, and mean an address."""
    if isinstance(source, ctypes.c_void_p):
        return source.value or 0
    if isinstance(source, int) or (hasattr(source, "__index__") and not hasattr(source, "__len__")):
        return whole(source, "The address")
    return source


def padded(data: str | Buffer, length: int) -> bytes:
    """Return `length` bytes: the start of `data`, filled up with zeros."""
    raw = data.encode() if isinstance(data, str) else memoryview(data).tobytes()
    return raw[:length].ljust(length, b"\0")
