"""What the fixtures hand to a test."""

from __future__ import annotations

import contextlib
import dataclasses
import ipaddress
import os
import pathlib
import shutil
import sysconfig
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pytest

import verbsmith
from pytest_verbsmith.queue_pairs import Endpoint, connected_pair
from pyverbs import libibverbs_enums as e
from pyverbs.device import Context, get_device_list

__all__ = ["Endpoint", "Fabric"]

_PATIENCE = 60  # seconds


@dataclasses.dataclass(frozen=True)
class Fabric:
    """Where a test's traffic goes: `name` is its VERBSMITH_FABRIC, `address` an IP address of `device`."""

    name: str
    device: str
    address: str

    def command(self, *command: object) -> list[str]:
        """Return the arguments that run an unmodified program on this fabric, whatever its environment."""
        if len(command) == 1 and isinstance(command[0], list | tuple):  # as `subprocess` takes it
            command = tuple(command[0])
        words = [str(word) for word in command]
        if verbsmith.driver_name() != "soft":
            return words
        folders = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
        launcher = shutil.which("verbsmith", path=folders)
        if launcher is None:
            pytest.fail("The `verbsmith` command is neither beside this Python nor on PATH", pytrace=False)
        return [launcher, "run", "--fabric", self.name, "--", *words]

    def pair(self, **options: Any) -> tuple[verbsmith.Peer, verbsmith.Peer]:
        """Return the client and the server of a new connection, with the options of `verbsmith.listen`."""
        with ThreadPoolExecutor(1) as pool, verbsmith.listen(self.address, **options) as server:
            accepted = pool.submit(server.accept, timeout=_PATIENCE)
            client = verbsmith.connect(self.address, server.port, timeout=_PATIENCE, **options)
            return client, accepted.result()

    def qp_pair(
        self, qp_type: str | int = "rc", *, extended_cq: bool = False, wc_flags: int = 0
    ) -> tuple[Endpoint, Endpoint]:
        """Return two new ends that lead to each other, 128 requests deep, and allow all remote access.

        `qp_type` is "rc", "uc", "ud" or "xrc", or the IBV_QPT constant of the QP that sends. An extended CQ
        has the standard fields, and those that `wc_flags` adds.
        """
        return connected_pair(self.device, qp_type, extended_cq, wc_flags)

    @classmethod
    def _join(cls, name: str) -> Fabric:
        devices = [device.name.decode() for device in get_device_list()]
        if verbsmith.driver_name() == "soft":
            _check_joined(name)
            return cls(name, devices[0], "127.0.0.1")
        if os.environ.get("VERBSMITH_DRIVER") == "soft":
            _fail_too_late("chose the system's devices", "set VERBSMITH_DRIVER to soft or system")
        for device in devices:
            with Context(name=device) as context:
                for entry in context.query_gid_table(1024):
                    address = ipaddress.IPv6Address(entry.gid_str()).ipv4_mapped
                    if address and context.query_port(entry.port_num).state == e.IBV_PORT_ACTIVE:
                        return cls(name, device, str(address))
        pytest.fail("VERBSMITH_DRIVER is 'system', but no active RDMA device has an IPv4 GID", pytrace=False)


def _check_joined(name: str) -> None:
    """The soft device names its sockets after the fabric that it is really on."""
    verbsmith.Faults("").close()  # the least that makes it join
    with contextlib.suppress(OSError):
        sockets = pathlib.Path("/proc/net/unix").read_text(errors="replace")
        if "@verbsmith/" in sockets and f":{name}/" not in sockets:
            _fail_too_late("joined another fabric", "make queue pairs and listeners in tests or fixtures")


def _fail_too_late(what: str, remedy: str) -> None:
    pytest.fail(
        f"rdma_fabric came too late: this process {what}, perhaps while a module was imported, "
        f"and cannot change that. To mend it, {remedy}.",
        pytrace=False,
    )
