"""`verbsmith.connect` and `verbsmith.listen` for asyncio. An object serves the tasks of one event loop."""

from __future__ import annotations

import asyncio
from collections.abc import AsyncIterator, Awaitable
from typing import Any, cast

from pyverbs._binding import Memory
from pyverbs.pd import PD
from verbsmith import _core
from verbsmith._core import (
    BUFFER_SIZE,
    LINGER,
    MAX_MESSAGE_SIZE,
    Address,
    BasePeer,
    BaseServer,
    Column,
    Link,
    Listener,
    Operation,
    Pairs,
    is_name,
    look_up,
    resolve,
    seconds,
    word,
)
from verbsmith._remote import RemoteSlice
from verbsmith._watcher import Watcher

__all__ = ["Peer", "Server", "connect", "listen"]


class Peer(BasePeer):
    """The other end of a connection. `async for` gives its messages, until either side closes it."""

    def __init__(self, link: Link) -> None:
        super().__init__(link)
        self._watcher = Watcher(link.progress_fd())

    async def send(self, data: Memory, *, timeout: float | None = None) -> None:
        """Send one message. If it is cancelled, the peer gets all of it or nothing."""
        await self._finish(seconds(timeout), self._link.start_send(Operation(), data))

    async def recv(self, *, timeout: float | None = None) -> bytes:
        """Return the next message, or after the last raise PeerClosedError. Cancelling it loses none."""
        return cast(bytes, await self._finish(seconds(timeout), self._link.start_recv(Operation())))

    async def recv_into(self, buffer: Memory, *, timeout: float | None = None) -> int:
        """Put the next message at the start of `buffer`, and return its length. Cancelling it loses none."""
        return cast(
            int, await self._finish(seconds(timeout), self._link.start_recv_into(Operation(), buffer))
        )

    async def write(self, data: Memory, remote: RemoteSlice, *, timeout: float | None = None) -> None:
        """Put `data` at the start of `remote`, and return once it is there."""
        await self._finish(seconds(timeout), self._link.start_write(Operation(), data, remote))

    async def read(self, remote: RemoteSlice, *, timeout: float | None = None) -> bytes:
        """Return all bytes of `remote`."""
        return cast(bytes, await self._finish(seconds(timeout), self._link.start_read(Operation(), remote)))

    async def read_into(self, buffer: Memory, remote: RemoteSlice, *, timeout: float | None = None) -> None:
        """Fill `buffer` from the start of `remote`."""
        await self._finish(seconds(timeout), self._link.start_read_into(Operation(), buffer, remote))

    async def write_many(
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
        """Write many rows, and then send `notice`. See `verbsmith.Peer.write_many`."""
        rows = region, remote, local_offsets, remote_offsets, lengths
        await self._finish(seconds(timeout), self._link.start_write_many(Operation(), *rows, notice))

    async def read_many(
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
        await self._finish(seconds(timeout), self._link.start_read_many(Operation(), *rows, notice))

    async def fetch_add(self, remote: RemoteSlice, addend: int, *, timeout: float | None = None) -> int:
        """Add to the first 8 bytes of `remote` atomically, and return their old value, unsigned."""
        limit, value = seconds(timeout), word(addend)
        return cast(int, await self._finish(limit, self._link.start_fetch_add(Operation(), remote, value)))

    async def compare_swap(
        self, remote: RemoteSlice, expected: int, desired: int, *, timeout: float | None = None
    ) -> int:
        """Set those bytes to `desired` if they hold `expected`, and return their old value, unsigned."""
        limit, old, new = seconds(timeout), word(expected), word(desired)
        operation = self._link.start_compare_swap(Operation(), remote, old, new)
        return cast(int, await self._finish(limit, operation))

    async def close(self, *, timeout: float | None = LINGER) -> None:
        """End the calls that wait, deliver what has been sent, and disconnect. It may be repeated."""
        limit = seconds(timeout)
        if operation := self._start_close(Operation()):
            await self._finish(limit, operation)

    def __aiter__(self) -> AsyncIterator[bytes]:
        return self

    async def __anext__(self) -> bytes:
        try:
            return await self.recv()
        except ConnectionError as error:
            if self._ends_iteration(error):
                raise StopAsyncIteration from None
            raise

    async def __aenter__(self) -> Peer:
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self.close()

    def _finish(self, timeout: float | None, operation: Operation) -> Awaitable[Any]:
        return self._watcher.finish(operation, timeout)


class Server(BaseServer):
    """What `listen` returns. `async for` gives its clients, until it is closed."""

    def __init__(self, listener: Listener, address: Address) -> None:
        super().__init__(listener, address)
        self._watcher = Watcher(listener.fileno())

    async def accept(self, *, timeout: float | None = None) -> Peer:
        """Return the next client. Cancelling it loses none."""
        loop, limit = asyncio.get_running_loop(), seconds(timeout)
        deadline = None if limit is None else loop.time() + limit
        link = Link()
        # The copy keeps the descriptor open if the server is closed meanwhile.
        with self._listener.share(Listener()) as listener:
            while True:
                try:
                    listener.accept(link, 0)
                    return Peer(link)
                except TimeoutError:
                    if deadline is not None and loop.time() >= deadline:
                        raise
                await self._watcher.sleep(None, None if deadline is None else deadline - loop.time())

    def __aiter__(self) -> AsyncIterator[Peer]:
        return self

    async def __anext__(self) -> Peer:
        while True:
            try:
                return await self.accept()
            except OSError as error:
                if self._closed:
                    raise StopAsyncIteration from None
                pause = self._pause_after(error)
            await asyncio.sleep(pause)

    async def __aenter__(self) -> Server:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()


async def connect(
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
    """Connect to a server, blocking or not, and return once it has accepted. See `verbsmith.connect`."""
    limit = seconds(timeout)
    if is_name(host) or is_name(source):
        host, source, limit = await asyncio.to_thread(resolve, host, source, limit)
    link = Link()
    path = device, traffic_class, service_level, ack_timeout
    _core.connect(link, host, port, source, pd, buffer_size, max_message_size, *path)
    try:
        await Watcher(link.progress_fd()).finish(link.start_connect(Operation()), limit)
        return Peer(link)
    except BaseException:
        link.close()
        raise


async def listen(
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
    """Listen for clients, blocking or not. See `verbsmith.listen`."""
    if is_name(host):
        host = await asyncio.to_thread(look_up, host, None)
    listener = Listener()
    path = device, traffic_class, service_level, ack_timeout
    address = _core.listen(listener, host, port, backlog, pd, buffer_size, max_message_size, *path)
    return Server(listener, address)
