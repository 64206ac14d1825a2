"""Connections whose calls block. They release the GIL, and any number of threads may share one."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any, cast

from pyverbs._binding import Memory
from pyverbs.pd import PD
from verbsmith import _core
from verbsmith._core import (
    BUFFER_SIZE,
    LINGER,
    MAX_MESSAGE_SIZE,
    BasePeer,
    BaseServer,
    Column,
    Link,
    Listener,
    Operation,
    Pairs,
    resolve,
    seconds,
    word,
)
from verbsmith._remote import RemoteSlice


def _run(timeout: float | None, start: Callable[..., Operation | None], *arguments: object) -> Any:
    """It starts within the `try`, or the traceback of a Ctrl-C could keep it going."""
    limit, operation = seconds(timeout), Operation()
    try:
        return None if start(operation, *arguments) is None else operation.wait(limit)
    finally:
        operation._release_()


class Peer(BasePeer):
    """The other end of a connection. Iterating over it gives its messages, until either side closes it."""

    def send(self, data: Memory, *, timeout: float | None = None) -> None:
        """Send one message. If it times out, the peer gets no part of it."""
        _run(timeout, self._link.start_send, data)

    def recv(self, *, timeout: float | None = None) -> bytes:
        """Return the next message. After the last, raise PeerClosedError."""
        message: bytes = _run(timeout, self._link.start_recv)
        return message  # not through cast(), where a Ctrl-C could strike and drop it

    def recv_into(self, buffer: Memory, *, timeout: float | None = None) -> int:
        """Put the next message at the start of `buffer`, and return its length. One too long stays."""
        size: int = _run(timeout, self._link.start_recv_into, buffer)
        return size

    def write(self, data: Memory, remote: RemoteSlice, *, timeout: float | None = None) -> None:
        """Put `data` at the start of `remote`, and return once it is there."""
        _run(timeout, self._link.start_write, data, remote)

    def read(self, remote: RemoteSlice, *, timeout: float | None = None) -> bytes:
        """Return all bytes of `remote`."""
        return cast(bytes, _run(timeout, self._link.start_read, remote))

    def read_into(self, buffer: Memory, remote: RemoteSlice, *, timeout: float | None = None) -> None:
        """Fill `buffer` from the start of `remote`."""
        _run(timeout, self._link.start_read_into, buffer, remote)

    def write_many(
        self,
        region: Memory | Pairs,
        remote: RemoteSlice | None = None,
        local_offsets: Column | None = None,
        remote_offsets: Column | None = None,
        lengths: Column | None = None,
        notice: Memory | None = None,
        *,
        timeout: float | None = None,
    ) -> None:
        """Write rows of `lengths` bytes from `local_offsets` in `region` to `remote_offsets` in `remote`.

        A column is an array of integers, or one integer for all rows. A list of (buffer, remote) pairs may
        take the place of all five. Once every row is in place, it sends the message `notice`.
        """
        rows = region, remote, local_offsets, remote_offsets, lengths
        _run(timeout, self._link.start_write_many, *rows, notice)

    def read_many(
        self,
        region: Memory | Pairs,
        remote: RemoteSlice | None = None,
        local_offsets: Column | None = None,
        remote_offsets: Column | None = None,
        lengths: Column | None = None,
        notice: Memory | None = None,
        *,
        timeout: float | None = None,
    ) -> None:
        """Like `write_many`, but fill the rows of `region`. The notice says that all have been read."""
        rows = region, remote, local_offsets, remote_offsets, lengths
        _run(timeout, self._link.start_read_many, *rows, notice)

    def fetch_add(self, remote: RemoteSlice, addend: int, *, timeout: float | None = None) -> int:
        """Add to the first 8 bytes of `remote` atomically, and return their old value, unsigned."""
        return cast(int, _run(timeout, self._link.start_fetch_add, remote, word(addend)))

    def compare_swap(
        self, remote: RemoteSlice, expected: int, desired: int, *, timeout: float | None = None
    ) -> int:
        """Set those bytes to `desired` if they hold `expected`, and return their old value, unsigned."""
        return cast(int, _run(timeout, self._link.start_compare_swap, remote, word(expected), word(desired)))

    def close(self, *, timeout: float | None = LINGER) -> None:
        """End the calls that wait, deliver what has been sent, and disconnect. It may be repeated."""
        _run(timeout, self._start_close)

    def __iter__(self) -> Iterator[bytes]:
        return self

    def __next__(self) -> bytes:
        try:
            return self.recv()
        except ConnectionError as error:
            if self._ends_iteration(error):
                raise StopIteration from None
            raise

    def __enter__(self) -> Peer:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


class Server(BaseServer):
    """What `listen` returns. Iterating over it gives its clients, until it is closed."""

    def accept(self, *, timeout: float | None = None) -> Peer:
        """Return the next client."""
        link = Link()
        self._listener.accept(link, timeout)
        return Peer(link)

    def __iter__(self) -> Iterator[Peer]:
        return self

    def __next__(self) -> Peer:
        while True:
            try:
                return self.accept()
            except OSError as error:
                if self._closed:
                    raise StopIteration from None
                pause = self._pause_after(error)
            time.sleep(pause)

    def __enter__(self) -> Server:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def connect(
    host: str,
    port: int,
    *,
    timeout: float | None = None,
    source: str | None = None,
    pd: PD | None = None,
    buffer_size: int = BUFFER_SIZE,
    max_message_size: int = MAX_MESSAGE_SIZE,
    device: str | None = None,
    traffic_class: int | None = None,
    service_level: int | None = None,
    ack_timeout: int | None = None,
) -> Peer:
    """Connect to a server of `listen`, and return once it has accepted.

    `source` is the local host. `buffer_size` is how many bytes can be on their way in each direction, and
    `max_message_size` the longest message that the peer may send.

    `device` names the RDMA device to use. `traffic_class` (0 to 255; on RoCE the DSCP times 4) and
    `service_level` mark the packets that this side sends. It waits 4.096 microseconds times
    `2 ** ack_timeout` for an acknowledgement, or with 0 for ever.
    """
    host, source, limit = resolve(host, source, seconds(timeout))
    link = Link()
    path = device, traffic_class, service_level, ack_timeout
    _core.connect(link, host, port, source, pd, buffer_size, max_message_size, *path)
    try:
        _run(limit, link.start_connect)
        return Peer(link)
    except BaseException:
        link.close()
        raise


def listen(
    host: str,
    port: int = 0,
    *,
    backlog: int = 0,
    pd: PD | None = None,
    buffer_size: int = BUFFER_SIZE,
    max_message_size: int = MAX_MESSAGE_SIZE,
    device: str | None = None,
    traffic_class: int | None = None,
    service_level: int | None = None,
    ack_timeout: int | None = None,
) -> Server:
    """Listen for clients of `connect`. An empty host means every address, and port 0 picks a free port.

    With `device` it serves only the clients that come to that device. Where `traffic_class` is left out, each
    connection has its client's. See `connect` for the other options.
    """
    listener = Listener()
    path = device, traffic_class, service_level, ack_timeout
    address = _core.listen(listener, host, port, backlog, pd, buffer_size, max_message_size, *path)
    return Server(listener, address)
