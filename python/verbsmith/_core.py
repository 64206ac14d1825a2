"""The C++ library's Peer, Server and Operation, and what the blocking and the asyncio classes share."""

from __future__ import annotations

import errno
import ipaddress
import math
import operator
import time
import warnings
from collections.abc import Iterable
from typing import Any, NoReturn, cast

from pyverbs import libibverbs_enums as e
from pyverbs._binding import Memory, native
from pyverbs._cm_attributes import _look_up
from pyverbs.base import Resource
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR, DmaBufMR, _view_of
from pyverbs.pd import PD
from pyverbs.qp import QP
from verbsmith._dmabuf import DmaBufLike, part_of
from verbsmith._remote import RemoteSlice

Address = tuple[str, int]
#: An array of integers, any other sequence of them, or one integer for all rows.
Column = int | Memory | Iterable[int]
Pairs = Iterable[tuple[Memory, RemoteSlice]]

BUFFER_SIZE = 128 << 10
MAX_MESSAGE_SIZE = 1 << 30
LINGER = 5.0


@native
def _fork_epoch() -> int: ...


class PeerClosedError(BrokenPipeError, EOFError):
    """The peer has closed the connection in good order, and all that it sent has been received."""

    __module__ = "verbsmith"


class Operation(Resource):
    """A call that has begun. Releasing it cancels it."""

    @native
    def poll(self) -> bool: ...

    @native
    def spin(self) -> bool: ...

    @native
    def done(self) -> bool: ...

    @native
    def wait(self, timeout: float | None) -> Any: ...


class Link(Resource):
    """Holds a Peer. Each `start_` opens the operation that it is given, and returns it."""

    @native
    def start_connect(self, operation: Operation) -> Operation: ...

    @native
    def start_send(self, operation: Operation, data: Memory) -> Operation: ...

    @native
    def start_recv(self, operation: Operation) -> Operation: ...

    @native
    def start_recv_into(self, operation: Operation, buffer: Memory) -> Operation: ...

    @native
    def start_write_many(
        self,
        operation: Operation,
        region: Memory | Pairs,
        remote: RemoteSlice | None,
        local_offsets: Column | None,
        remote_offsets: Column | None,
        lengths: Column | None,
        notice: Memory | None,
    ) -> Operation: ...

    @native
    def start_read_many(
        self,
        operation: Operation,
        region: Memory | Pairs,
        remote: RemoteSlice | None,
        local_offsets: Column | None,
        remote_offsets: Column | None,
        lengths: Column | None,
        notice: Memory | None,
    ) -> Operation: ...

    @native
    def start_write(self, operation: Operation, data: Memory, remote: RemoteSlice) -> Operation: ...

    @native
    def start_read(self, operation: Operation, remote: RemoteSlice) -> Operation: ...

    @native
    def start_read_into(self, operation: Operation, buffer: Memory, remote: RemoteSlice) -> Operation: ...

    @native
    def start_fetch_add(self, operation: Operation, remote: RemoteSlice, addend: int) -> Operation: ...

    @native
    def start_compare_swap(
        self, operation: Operation, remote: RemoteSlice, expected: int, desired: int
    ) -> Operation: ...

    @native
    def start_close(self, operation: Operation) -> Operation: ...

    @native
    def forget(self) -> None: ...

    @native
    def expose(self, buffer: Memory, writable: bool | None) -> tuple[int, int, int]: ...

    @native
    def expose_dmabuf(
        self, descriptor: int, offset: int, length: int | None, writable: bool
    ) -> tuple[int, int, int]: ...

    @native
    def register_dmabuf(
        self, mr: MR, descriptor: int, offset: int, length: int | None, writable: bool
    ) -> None: ...

    @native
    def add_region(self, mr: MR, access: int) -> None: ...

    @native
    def withdraw(self, remote: RemoteSlice) -> None: ...

    @native
    def addresses(self) -> tuple[Address, Address]: ...

    @native
    def fileno(self) -> int: ...

    @native
    def progress_fd(self) -> int: ...

    @native
    def view_domain(self, context: Context, pd: PD) -> None: ...

    @native
    def view_queues(self, qp: QP, send_cq: CQ, recv_cq: CQ) -> None: ...


class Listener(Resource):
    """Holds a Server."""

    @native
    def accept(self, link: Link, timeout: float | None) -> None: ...

    @native
    def share(self, copy: Listener) -> Listener: ...

    @native
    def stop(self) -> None: ...

    @native
    def fileno(self) -> int: ...


@native
def connect(
    link: Link,
    host: str,
    port: int,
    source: str | None,
    pd: PD | None,
    buffer_size: int,
    max_message_size: int,
    device: str | None,
    traffic_class: int | None,
    service_level: int | None,
    ack_timeout: int | None,
) -> None:
    """Open `link`, and begin to connect it."""


@native
def listen(
    listener: Listener,
    host: str,
    port: int,
    backlog: int,
    pd: PD | None,
    buffer_size: int,
    max_message_size: int,
    device: str | None,
    traffic_class: int | None,
    service_level: int | None,
    ack_timeout: int | None,
) -> Address:
    """Open `listener`, and return its address."""


@native
def look_up(host: str, source: str | None) -> str:
    """Return the address of a host, in the family of `source`."""


def is_name(host: str | None) -> bool:
    """Whether using it would ask the resolver, which may block."""
    if not isinstance(host, str) or not host:
        return False
    try:
        ipaddress.ip_address(host)
    except ValueError:
        return True
    return False


def resolve(host: str, source: str | None, timeout: float | None) -> tuple[str, str | None, float | None]:
    """Return both hosts as addresses, and what is left of the timeout."""
    start = time.monotonic()

    def ask() -> None:
        nonlocal host, source
        source = source and look_up(source, None)
        host = look_up(host, source)

    if is_name(host) or is_name(source):
        _look_up(ask, timeout)
    return host, source, None if timeout is None else timeout - (time.monotonic() - start)


def seconds(timeout: float | None) -> float | None:
    """Check a timeout, which has to happen before its operation starts."""
    if timeout is not None and math.isnan(timeout):
        raise ValueError("timeout must be a number of seconds, not nan")
    return None if timeout is None else float(timeout)


def word(number: int) -> int:
    """Return a signed or an unsigned number as the 64 bits of an atomic."""
    value = operator.index(number)
    if not -(1 << 63) <= value < 1 << 64:
        raise OverflowError(f"An atomic works on 64 bits, which cannot hold {value}")
    return value % (1 << 64)


def _spelled(address: Address) -> str:
    host, port = address
    return f"[{host}]:{port}" if ":" in host else f"{host}:{port}"


class _Local:
    """What serves only the process that made it."""

    def __reduce__(self) -> NoReturn:
        raise TypeError(
            f"{self!r} cannot be pickled or copied: connect or listen in the process that uses it"
        )


class BasePeer(_Local):
    """The calls of a connection that never wait."""

    def __init__(self, link: Link) -> None:
        self._link = link
        self._addresses = link.addresses()
        self._closed = False
        self._epoch = _fork_epoch()
        self._domain: tuple[Context, PD] | None = None

    def expose(
        self,
        buffer: Memory | DmaBufLike,
        *,
        writable: bool | None = None,
        offset: int = 0,
        length: int | None = None,
    ) -> RemoteSlice:
        """Let the peer reach a buffer in place, which is kept alive until `withdraw` or `close`.

        By default the peer may write to it, and do atomics on it, unless the buffer is read-only. It also
        takes a dma-buf, as `register` does.
        """
        if part := part_of(buffer, offset, length):
            access = part.writable if writable is None else writable
            return RemoteSlice(*self._link.expose_dmabuf(part.descriptor, part.offset, part.length, access))
        return RemoteSlice(*self._link.expose(cast(Memory, buffer), writable))

    def withdraw(self, remote: RemoteSlice) -> None:
        """End the peer's access to what `expose` returned."""
        self._link.withdraw(remote)

    def register(self, buffer: Memory | DmaBufLike, *, offset: int = 0, length: int | None = None) -> MR:
        """Return an MR over a buffer. While you keep it, any view into that buffer moves without a copy.

        The peer cannot reach it: that takes `expose`. It also takes a dma-buf, as a descriptor, a file or
        a DmaBuf, of which `offset` and `length` pick a part.
        """
        if part := part_of(buffer, offset, length):
            region = DmaBufMR._blank_()
            self._link.register_dmabuf(region, part.descriptor, part.offset, part.length, part.writable)
            region._remember_(self.pd, part.source, part.offset)
            return region
        view = _view_of(cast(Memory, buffer))
        access = 0 if view.readonly else e.IBV_ACCESS_LOCAL_WRITE
        mr = MR(self.pd, access=access, address=view)
        self._link.add_region(mr, access)
        return mr

    def fileno(self) -> int:
        """Return a descriptor for `select`. When it is readable, try `recv(timeout=0)`."""
        return self._link.fileno()

    @property
    def local_address(self) -> Address:
        """The host and the port of this side."""
        return self._addresses[0]

    @property
    def peer_address(self) -> Address:
        """The host and the port of the other side."""
        return self._addresses[1]

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._closed

    @property
    def context(self) -> Context:
        """A view of its device's context."""
        return self._view_domain()[0]

    @property
    def pd(self) -> PD:
        """A view of its PD. MRs that are made in it outlive the connection."""
        return self._view_domain()[1]

    @property
    def qp(self) -> QP:
        """A view of its QP. The connection takes the receives and the completions for itself."""
        return self._view_queues()[0]

    @property
    def send_cq(self) -> CQ:
        """A view of the CQ of the QP's send queue."""
        return self._view_queues()[1]

    @property
    def recv_cq(self) -> CQ:
        """A view of the CQ of the QP's receive queue."""
        return self._view_queues()[2]

    def __repr__(self) -> str:
        return f"<{'closed ' if self._closed else ''}Peer {_spelled(self.peer_address)}>"

    def _ends_iteration(self, error: ConnectionError) -> bool:
        """Whether either side closed the connection, rather than that it broke."""
        return self._closed or isinstance(error, PeerClosedError)

    def _start_close(self, operation: Operation) -> Operation | None:
        """Return None if there is nothing to wait for. A forked child leaves the connection to its parent."""
        was_closed, self._closed = self._closed, True
        if was_closed:
            return None
        try:
            return self._link.start_close(operation) if self._epoch == _fork_epoch() else None
        finally:
            self._link.forget()

    def _view_domain(self) -> tuple[Context, PD]:
        if self._domain is None or not self._domain[1]._is_open_:
            context = Context._blank_()
            pd = PD._blank_(context)
            self._link.view_domain(context, pd)
            self._domain = context, pd
        return self._domain

    def _view_queues(self) -> tuple[QP, CQ, CQ]:
        qp, send_cq, recv_cq = QP._blank_(), CQ._blank_(), CQ._blank_()
        self._link.view_queues(qp, send_cq, recv_cq)
        qp._send_cq_, qp._recv_cq_ = send_cq, recv_cq
        return qp, send_cq, recv_cq


class BaseServer(_Local):
    """The calls of a server that never wait."""

    def __init__(self, listener: Listener, address: Address) -> None:
        self._listener = listener
        self._address = address
        self._closed = False

    def close(self) -> None:
        """Free the port, and end the calls of `accept` that wait. Its peers stay connected."""
        self._closed = True
        self._listener.stop()

    def fileno(self) -> int:
        """Return a descriptor for `select`. When it is readable, try `accept(timeout=0)`."""
        return self._listener.fileno()

    @property
    def address(self) -> Address:
        """The host and the port that it listens on."""
        return self._address

    @property
    def port(self) -> int:
        """The port that it listens on."""
        return self._address[1]

    @property
    def closed(self) -> bool:
        """Whether `close` has been called."""
        return self._closed

    def __repr__(self) -> str:
        return f"<{'closed ' if self._closed else ''}Server {_spelled(self._address)}>"

    def _pause_after(self, error: OSError) -> float:
        """Return when to accept again, or raise. One client too many must not end the service of the rest."""
        if error.errno not in (errno.EMFILE, errno.ENFILE, errno.ENOMEM):
            raise error
        warnings.warn(f"{self!r} turned a client away: {error}", RuntimeWarning, stacklevel=3)
        return 0.01
