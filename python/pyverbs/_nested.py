"""Makes `attr.ah_attr.port_num = 1` change `attr`.

In pyverbs, reading a struct within a struct gives a copy, and programs rely on that: they change the copy and
use it elsewhere. But an assignment to a copy that nothing names can only be meant for the original. Such a
copy is known by dying within the very instruction that assigned to it.
"""

from __future__ import annotations

import dataclasses
import functools
import sys
import weakref
from collections.abc import Callable
from typing import Any


def _running_instruction() -> tuple[int, int] | None:
    """Identify what the caller's caller is executing. There is none while the interpreter shuts down."""
    frame = sys._getframe(1).f_back
    return (id(frame), frame.f_lasti) if frame else None


@dataclasses.dataclass(slots=True)
class _Copy:
    """What is known of a living copy, and its bytes after the latest assignment."""

    watch: weakref.ref[Any]
    assigned_at: tuple[int, int] | None = None
    raw: bytes = b""


@functools.cache
def _copies_of(kind: Any) -> dict[int, _Copy]:
    """Return the living copies of this class by their ids, and have it note assignments to them.

    The class itself gets the hook, since a program may compare `type(copy)` with it. That waits for the first
    copy, since it slows every assignment down.
    """
    copies: dict[int, _Copy] = {}
    assign = kind.__setattr__

    def note_assignment(self: Any, name: str, value: object) -> None:
        assign(self, name, value)
        if copy := copies.get(id(self)):
            copy.assigned_at, copy.raw = _running_instruction(), self._raw_()

    kind.__setattr__ = note_assignment
    return copies


def read_member(kind: Any, raw: bytes, write_back: Callable[[bytes], None]) -> Any:
    """Return a copy of a nested struct. `write_back` stores new bytes in the original."""
    member = kind.__new__(kind)
    member._load_(raw)
    copies, key = _copies_of(kind), id(member)

    def on_death(_: object) -> None:
        copy = copies.pop(key)
        if copy.assigned_at and copy.assigned_at == _running_instruction():
            write_back(copy.raw)

    copies[key] = _Copy(weakref.ref(member, on_death))
    return member
