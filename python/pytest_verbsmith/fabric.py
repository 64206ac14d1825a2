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
from pyverbs import libibverbs_enums as e
from pyverbs.addr import AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context, get_device_list
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr

_PATIENCE = 60  # seconds
_DEPTH = 128


@dataclasses.dataclass(frozen=True)
class Endpoint:
    """One end of `rdma_qp_pair`. Its sends and its receives complete on `cq`."""

    context: Context
    pd: PD
    cq: CQ
    qp: QP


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

    def qp_pair(self) -> tuple[Endpoint, Endpoint]:
        """Return the ends of a new RC connection, 128 requests deep, that allows all remote access."""
        first, second = self._endpoint(), self._endpoint()
        _connect(first, second)
        _connect(second, first)
        return first, second

    def _endpoint(self) -> Endpoint:
        context = Context(name=self.device)
        limits = context.query_device()
        depth, entries = min(_DEPTH, limits.max_qp_wr), min(4, limits.max_sge)
        pd, cq = PD(context), CQ(context, 2 * depth)
        shape = QPInitAttr(e.IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap(depth, depth, entries, entries, 64))
        return Endpoint(context, pd, cq, QP(pd, shape))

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


def _connect(end: Endpoint, peer: Endpoint) -> None:
    port, gid = end.context.query_port(1), end.context.pick_gid()
    route = GlobalRoute(dgid=end.context.query_gid(1, gid.gid_index), sgid_index=gid.gid_index)
    attr = QPAttr()
    attr.ah_attr = AHAttr(dlid=port.lid, is_global=1, gr=route)
    attr.dest_qp_num, attr.path_mtu = peer.qp.qp_num, port.active_mtu
    attr.qp_access_flags = e.IBV_ACCESS_REMOTE_WRITE | e.IBV_ACCESS_REMOTE_READ
    if end.context.query_device().atomic_caps != e.IBV_ATOMIC_NONE:
        attr.qp_access_flags |= e.IBV_ACCESS_REMOTE_ATOMIC
    attr.max_rd_atomic = attr.max_dest_rd_atomic = 1
    attr.timeout, attr.retry_cnt, attr.rnr_retry, attr.min_rnr_timer = 14, 7, 7, 12
    end.qp.to_rts(attr)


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
