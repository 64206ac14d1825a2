"""Makes `attr.ah_attr.port_num = 1` change `attr`.

In pyverbs, reading a struct within a struct gives a copy, and programs rely on that: they change the copy and
use it elsewhere. But an assignment to a copy that nothing names can only be meant for the original. Such a
copy is known by dying within the very instruction that assigned to it.
"""

from __future__ import annotations

import functools
import sys
from typing import Any


def _running_instruction() -> tuple[int, int] | None:
    """Identify what the caller's caller is executing. There is none while the interpreter shuts down."""
    frame = sys._getframe(1).f_back
    return (id(frame), frame.f_lasti) if frame else None


@functools.cache
def _member_class(kind: type) -> Any:
    class Member(kind):  # type: ignore[misc]
        __slots__ = ("_assigned_at_", "_write_back_")

        def __setattr__(self, name: str, value: object) -> None:
            super().__setattr__(name, value)
            super().__setattr__("_assigned_at_", _running_instruction())

        def __del__(self) -> None:
            assigned_at = getattr(self, "_assigned_at_", None)
            if assigned_at and assigned_at == _running_instruction():
                self._write_back_(self._raw_())

    for label in "__name__", "__qualname__", "__module__", "__doc__":
        setattr(Member, label, getattr(kind, label))
    return Member


def read_member(kind: type, raw: bytes, write_back: functools.partial[None]) -> Any:
    """Return a copy of a nested struct. `write_back` stores new bytes in the original."""
    member_class = _member_class(kind)
    member = member_class.__new__(member_class)
    member._load_(raw)
    member_class._write_back_.__set__(member, write_back)
    return member
