"""Makes `attr.ah_attr.port_num = 1` change `attr`.

In pyverbs, reading a struct within a struct gives a copy, and programs rely on that: they change the copy and
use it elsewhere. But an assignment to a copy that nothing names can only be meant for the original. Such a
copy is known by dying within the very instruction that assigned to it.
"""

from __future__ import annotations

import dataclasses
import functools
import sys
from collections.abc import Callable
from typing import Any


def _running_instruction() -> tuple[int, int] | None:
    """Identify what the caller's caller is executing. There is none while the interpreter shuts down."""
    frame = sys._getframe(1).f_back
    return (id(frame), frame.f_lasti) if frame else None


@dataclasses.dataclass(slots=True)
class _Origin:
    write_back: Callable[[bytes], None]
    assigned_at: tuple[int, int] | None = None


@functools.cache
def _origins_of(kind: Any) -> dict[int, _Origin]:
    """Return where the living copies of this class came from, by their ids, and have the class keep that true.

    The class itself gets the hooks, since a program may compare `type(copy)` with it. They come with the first
    copy, since they slow every assignment down.
    """
    origins: dict[int, _Origin] = {}
    assign = kind.__setattr__

    def note_assignment(self: Any, name: str, value: object) -> None:
        assign(self, name, value)
        if origin := origins.get(id(self)):
            origin.assigned_at = _running_instruction()

    def finalise(self: Any) -> None:
        origin = origins.pop(id(self), None)
        if origin and origin.assigned_at and origin.assigned_at == _running_instruction():
            origin.write_back(self._raw_())

    kind.__setattr__, kind.__del__ = note_assignment, finalise
    return origins


def read_member(kind: Any, raw: bytes, write_back: Callable[[bytes], None]) -> Any:
    """Return a copy of a nested struct. `write_back` stores new bytes in the original."""
    member = kind.__new__(kind)
    member._load_(raw)
    _origins_of(kind)[id(member)] = _Origin(write_back)
    return member
