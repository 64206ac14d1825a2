"""How members of C structs look in Python, and in print."""

from __future__ import annotations

import enum
import ipaddress
import re
import sys
from collections.abc import Iterable
from typing import Generic, TypeVar

from pyverbs._arguments import expect, whole
from pyverbs._binding import Show
from pyverbs.base import Struct
from pyverbs.pyverbs_error import PyverbsUserError

S = TypeVar("S", bound=Struct)


class Nested(Generic[S]):
    """A struct within a struct. As in pyverbs, reading it gives a copy; but see `_nested`."""

    def __init__(self, kind: type[S]) -> None:
        self.nested_class = kind

    def decode(self, raw: bytes) -> S:
        value = self.nested_class.__new__(self.nested_class)
        value._load_(raw)
        return value

    def encode(self, value: S) -> bytes:
        expect(value, self.nested_class, "The value")
        return value._raw_()


class BigEndian:
    """An integer that C keeps in network byte order."""

    def __init__(self, size: int) -> None:
        self.size = size

    def decode(self, raw: int) -> int:
        return int.from_bytes(raw.to_bytes(self.size, sys.byteorder), "big")

    def encode(self, value: int) -> int:
        return self.decode(whole(value, "The value", 8 * self.size))


class Text:
    """A char array of that size."""

    def __init__(self, size: int) -> None:
        self.size = size

    def decode(self, raw: bytes) -> str:
        return raw.partition(b"\0")[0].decode(errors="replace")

    def encode(self, value: str) -> bytes:
        expect(value, str, "The value")
        return value.encode().ljust(self.size, b"\0")


def printable(text: str) -> str:
    """Spell out the characters with which a device's text could steer a terminal or forge a line."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


class Mac:
    """An Ethernet address, as in "02:00:00:00:00:01"."""

    def decode(self, raw: bytes) -> str:
        return raw.hex(":")

    def encode(self, value: str) -> bytes:
        expect(value, str, "A MAC address")
        if not re.fullmatch(r"[0-9a-f]{1,2}(:[0-9a-f]{1,2}){5}", value, re.IGNORECASE):
            raise PyverbsUserError(f"Invalid MAC address ({value})")
        return bytes(int(part, 16) for part in value.split(":"))


class Ipv4:
    """An IPv4 address in a 32-bit member."""

    def decode(self, raw: int) -> str:
        return str(ipaddress.IPv4Address(raw.to_bytes(4, sys.byteorder)))

    def encode(self, value: str) -> int:
        return int.from_bytes(_parse_address(ipaddress.IPv4Address, value, "IPv4 address"), sys.byteorder)


class Ipv6:
    """An IPv6 address."""

    def decode(self, raw: bytes) -> str:
        return str(ipaddress.IPv6Address(raw))

    def encode(self, value: str) -> bytes:
        return _parse_address(ipaddress.IPv6Address, value, "IPv6 address")


class GidText:
    """A GID as eight groups of four digits. Any IPv6 notation, or a GID object, may be assigned."""

    def decode(self, raw: bytes) -> str:
        return raw.hex(":", 2)

    def encode(self, value: str) -> bytes:
        return _parse_address(ipaddress.IPv6Address, getattr(value, "gid", value), "GID value")


def _parse_address(kind: type[ipaddress.IPv4Address | ipaddress.IPv6Address], text: str, what: str) -> bytes:
    expect(text, str, f"The {what}")
    try:
        return kind(text).packed
    except ValueError:
        raise PyverbsUserError(f"Invalid {what} ({text})") from None


def set_members(flags: int, members: Iterable[enum.IntEnum]) -> list[str]:
    """Return the names of the members whose bit is set."""
    return [member.name for member in members if flags & member]


def one_of(kind: type[enum.IntEnum]) -> Show:
    """Print a value with its name in the enum."""
    return lambda value: f"{next((member.name for member in kind if member == value), 'unknown')} ({value})"


def bits_of(kind: type[enum.IntEnum]) -> Show:
    """Print a mask with the names of its bits."""
    return lambda value: f"{' | '.join(set_members(value, kind))} ({value:#x})".lstrip()
