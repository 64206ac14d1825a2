"""What `rdma_cluster` hands to a test."""

from __future__ import annotations

import contextlib
import dataclasses
import itertools
import os
import subprocess
import time
from collections.abc import Callable
from typing import Any

import pytest

from verbsmith import cluster

__all__ = ["Cluster", "Host"]

_PATIENCE = 60  # seconds

Start = Callable[..., subprocess.Popen[Any]]


@dataclasses.dataclass(frozen=True)
class Host:
    """One host of a `Cluster`. It exists for the others while it has a process with an open device."""

    address: str
    _start: Start = dataclasses.field(repr=False, compare=False)

    def run(self, *command: object, **options: Any) -> subprocess.Popen[Any]:
        """Start a program on this host, as `rdma_run` does."""
        environment = options.pop("env", None)
        environment = dict(os.environ if environment is None else environment)
        return self._start(*command, env=environment | {"VERBSMITH_ADDRESS": self.address}, **options)

    def processes(self) -> list[dict[str, Any]]:
        """Return this host's part of what `verbsmith ps --json` prints."""
        return [process for process in cluster.status()["processes"] if self.address in process["addresses"]]

    def wait_for_listener(self, port: int | None = None, timeout: float = _PATIENCE) -> int:
        """Wait until the host listens with the connection manager, and return the port."""
        deadline = time.monotonic() + timeout
        while time.monotonic() < deadline:
            for process in self.processes():
                for listener in process["listeners"]:
                    if port in (None, listener["port"]):
                        return int(listener["port"])
            time.sleep(0.01)
        where = self.address if port is None else f"port {port} of {self.address}"
        pytest.fail(f"Nobody listens at {where} after {timeout} s", pytrace=False)

    def add_faults(self, rules: str, seed: int = 0) -> None:
        """Put fault rules in force in the host's running processes."""
        cluster.add_faults(rules, host=self.address, seed=seed)

    def lift_faults(self, rules: str = "") -> None:
        """Lift those rules, or else all."""
        cluster.lift_faults(rules, host=self.address)


class Cluster:
    """Hosts on the test's fabric, which need no namespace and no root."""

    def __init__(self, start: Start) -> None:
        self._start = start
        self._addresses: set[str] = set()

    def host(self, address: str | None = None) -> Host:
        """Return the host with that IP address, or else a new one in 198.18.0.0/15."""
        if address is None:
            candidates = (f"198.18.{number // 250}.{number % 250 + 1}" for number in itertools.count())
            address = next(each for each in candidates if each not in self._addresses)
        self._addresses.add(address)
        return Host(address, self._start)

    def hosts(self, count: int) -> list[Host]:
        """Return so many new hosts."""
        return [self.host() for _ in range(count)]

    def partition(self, one: Host | str, other: Host | str) -> contextlib.ExitStack:
        """Let nothing pass between two hosts. In a `with` statement, that lasts until its end."""
        sides = _address_of(one), _address_of(other)
        cluster.partition(*sides, in_advance=True)
        stack = contextlib.ExitStack()
        stack.callback(_heal_if_there, *sides)
        return stack

    def heal(self) -> None:
        """End all partitions."""
        cluster.heal()

    def status(self) -> dict[str, Any]:
        """Return what `verbsmith ps --json` prints."""
        return cluster.status()


def _address_of(host: Host | str) -> str:
    return host.address if isinstance(host, Host) else host


def _heal_if_there(one: str, other: str) -> None:
    if any(set(sides) == {one, other} for sides in cluster.status()["partitions"]):
        cluster.heal(one, other)
