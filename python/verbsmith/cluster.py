"""Looks at and steers the running processes of this process's fabric, as `verbsmith ps` and `fault` do."""

from __future__ import annotations

import json
from typing import Any, NamedTuple

from pyverbs._binding import native

__all__ = ["Outcome", "add_faults", "heal", "lift_faults", "partition", "status"]

_Fields = tuple[int, int, list[int], str]


class Outcome(NamedTuple):
    """What has come of a change. It is in force in each process that has answered."""

    processes: int
    """How many have answered."""
    changes: int
    """Rules or partitions that were added or lifted, over all of those."""
    unreached: list[int]
    """The pids of the others. One that is stopped follows when it goes on."""
    absent_host: str
    """A side of a partition that has no process at present, or ""."""


def status() -> dict[str, Any]:
    """Return what `verbsmith ps --json` prints: the lists `hosts`, `partitions` and `processes`."""
    result: dict[str, Any] = json.loads(_status_as_json())
    return result


def partition(one: str, other: str, *, in_advance: bool = False) -> Outcome:
    """Let nothing pass between the hosts with these IP addresses.

    At least one must have a process. With `in_advance`, any process of the fabric will do to keep it.
    """
    return Outcome(*_partition(one, other, in_advance))


def heal(one: str | None = None, other: str | None = None) -> Outcome:
    """End the partition between two hosts, or with no argument all partitions."""
    if one is None and other is None:
        return Outcome(*_heal_all())
    if one is None or other is None:
        raise TypeError("heal() takes two hosts, or none")
    return Outcome(*_heal(one, other))


def add_faults(rules: str, *, host: str = "", pid: int = 0, seed: int = 0) -> Outcome:
    """Put fault rules in force in the running processes: all, or those of a host, or one."""
    return Outcome(*_add_faults(host, pid, rules, seed))


def lift_faults(rules: str = "", *, host: str = "", pid: int = 0) -> Outcome:
    """Lift the rules that were given in the same words, or else all, from the running processes."""
    return Outcome(*_lift_faults(host, pid, rules))


@native
def _status_as_json() -> str: ...


@native
def _partition(one: str, other: str, in_advance: bool) -> _Fields: ...


@native
def _heal_all() -> _Fields: ...


@native
def _heal(one: str, other: str) -> _Fields: ...


@native
def _add_faults(host: str, pid: int, rules: str, seed: int) -> _Fields: ...


@native
def _lift_faults(host: str, pid: int, rules: str) -> _Fields: ...
