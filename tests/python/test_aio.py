"""verbsmith.aio."""

import asyncio
import contextlib
import functools
import random
import resource
import selectors
import weakref

import numpy as np
import pytest
from rdma import PATIENCE, on_soft_engine

import verbsmith
from verbsmith import aio

MIB = 1 << 20


@contextlib.asynccontextmanager
async def connected(host, **options):
    async with await aio.listen(host, **options) as server:
        near, far = await asyncio.gather(aio.connect(host, server.port, **options), server.accept())
    async with near, far:
        yield near, far


def with_ends(test):
    """Runs `test(near, far)` in a loop of its own."""

    async def run(host):
        async with connected(host) as ends:
            await asyncio.wait_for(test(*ends), 4 * PATIENCE)

    return lambda own_ip: asyncio.run(run(own_ip))


def in_loop(test):
    return functools.wraps(test)(lambda **fixtures: asyncio.run(test(**fixtures)))


async def begun(coroutine):
    task = asyncio.create_task(coroutine)
    await asyncio.sleep(0)
    return task


@with_ends
async def test_many_calls_of_many_rows_are_in_flight_at_once(near, far):
    source, target, copy = (
        np.arange(6400).reshape(64, 100),
        np.zeros((64, 100), int),
        np.zeros((64, 100), int),
    )
    region, remote, backwards = near.register(source), far.expose(target), np.arange(100)[::-1] * 8

    async def hand_over(row):
        await near.write_many(
            region, remote, row * 800 + np.arange(100) * 8, row * 800 + backwards, 8, bytes([row])
        )

    async def take_notices():
        notice = bytearray(1)
        for row in range(64):
            assert await far.recv_into(notice) == 1 and notice[0] == row
            assert np.array_equal(target[row], source[row, ::-1])

    await asyncio.gather(take_notices(), *map(hand_over, range(64)))
    await near.read_many([(copy[row], remote[row * 800 :]) for row in range(64)], notice=b"read")
    assert np.array_equal(copy, target) and await far.recv() == b"read"


@with_ends
async def test_a_cancelled_recv_into_loses_no_message(near, far):
    message = random.Random(1).randbytes(MIB)
    for turns in range(0, 60, 6):
        room = bytearray(MIB)
        receiving = await begun(far.recv_into(room))
        sending = await begun(near.send(message))
        for _ in range(turns):
            await asyncio.sleep(0)
        if receiving.cancel():
            await asyncio.wait([receiving])
            room[:] = bytes(MIB)
            assert await far.recv() == message and not any(room)
        else:
            assert room == message
        await sending


@with_ends
async def test_every_operation(near, far):
    array, copy = np.zeros(100_000, np.int64), np.zeros(100_000, np.int64)
    await far.send(bytes(far.expose(array)))
    remote = verbsmith.RemoteSlice.from_bytes(await near.recv())
    await near.write(np.arange(100_000), remote)
    assert await near.fetch_add(remote[8:], 10) == 1
    assert await near.compare_swap(remote[8:], 11, 12) == 11
    assert await near.read(remote[:16]) == np.array([0, 12]).tobytes()
    await near.read_into(copy, remote)
    assert (copy == array).all() and array[-1] == 99_999
    await near.send(b"last")
    await near.close()
    assert [message async for message in far] == [b"last"]


@with_ends
async def test_many_tasks_share_a_connection(near, far):
    counter = np.zeros(1, np.uint64)
    remote = far.expose(counter)
    messages = [random.Random(seed).randbytes(seed * 97) for seed in range(200)]
    _, received, found = await asyncio.gather(
        asyncio.gather(*(near.send(message) for message in messages)),
        asyncio.gather(*(far.recv() for _ in messages)),
        asyncio.gather(*(near.fetch_add(remote, 1) for _ in messages)),
    )
    assert received == messages
    assert found == list(range(200))


@with_ends
async def test_both_sides_send_before_either_receives(near, far):
    async def exchange(peer):
        await peer.send(bytes(3 * MIB))
        return len(await peer.recv())

    assert await asyncio.gather(exchange(near), exchange(far)) == [3 * MIB] * 2


@with_ends
async def test_cancelling_at_random_loses_no_message(near, far):
    async def send_all():
        for number in range(300):
            await near.send(number.to_bytes(2, "big") * 1500)

    sending, received, chance = asyncio.create_task(send_all()), [], random.Random(1)
    while len(received) < 300:
        receiving = asyncio.create_task(far.recv())
        for _ in range(chance.randrange(4)):
            await asyncio.sleep(0)
        receiving.cancel()
        with contextlib.suppress(asyncio.CancelledError):
            received.append(int.from_bytes((await receiving)[:2], "big"))
    await sending
    assert received == list(range(300))


@with_ends
async def test_a_cancelled_read_leaves_its_buffer_alone(near, far):
    remote = far.expose(np.ones(8 * MIB, np.uint8))
    target = np.zeros(8 * MIB, np.uint8)
    reading = await begun(near.read_into(target, remote))
    assert reading.cancel()
    await asyncio.wait([reading])
    target[:] = 0
    assert await near.read(remote[:1]) == b"\1"
    assert not target.any()


@with_ends
async def test_a_region_outlives_its_cancelled_read(near, far):
    remote = far.expose(np.ones(4 * MIB, np.uint8))
    target = np.zeros(4 * MIB, np.uint8)
    mr, watch = near.register(target), weakref.ref(target)
    reading = await begun(near.read_into(mr, remote))
    reading.cancel()
    await asyncio.wait([reading])
    mr.close()
    del target, mr, reading
    assert await near.read(remote[:1]) == b"\1"
    assert watch() is None


@with_ends
async def test_timeouts_and_closing_end_waits(near, far):
    with pytest.raises(TimeoutError, match="a message from"):
        await near.recv(timeout=0.01)
    own, other = await begun(near.recv()), await begun(far.recv())
    await near.close()
    with pytest.raises(ConnectionAbortedError):
        await own
    with pytest.raises(verbsmith.PeerClosedError):
        await other


@in_loop
async def test_a_server_times_out_and_closes(own_ip):
    server = await aio.listen(own_ip)
    with pytest.raises(TimeoutError, match="a client"):
        await server.accept(timeout=0.01)
    waiting = [await begun(anext(server, "over")) for _ in range(2)]
    server.close()
    assert await asyncio.gather(*waiting) == ["over", "over"]
    with pytest.raises(ConnectionRefusedError):
        await aio.connect(own_ip, server.port, timeout=PATIENCE)


@in_loop
async def test_a_host_may_be_a_name():
    if not on_soft_engine():
        pytest.skip("loopback belongs to no real device")
    async with connected("localhost") as (near, _):
        assert near.peer_address[0] == "127.0.0.1"


class CountingSelector(selectors.DefaultSelector):
    wake_ups = 0

    def select(self, timeout=None):
        self.wake_ups += 1
        return super().select(timeout)


def test_one_thread_serves_200_clients_and_then_sleeps(own_ip):
    async def echo(peer):
        async with peer:
            async for message in peer:
                await peer.send(message)

    async def call(port, number):
        peer = await aio.connect(own_ip, port, buffer_size=4096)
        await peer.send(b"%d" % number)
        assert await peer.recv() == b"%d" % number
        return peer

    async def main():
        async with await aio.listen(own_ip, buffer_size=4096) as server:
            echoes = []

            async def serve():
                async for peer in server:
                    echoes.append(asyncio.create_task(echo(peer)))

            serving = asyncio.create_task(serve())
            clients = []
            for first in range(0, 200, 20):  # a slow machine would leave more requests waiting for too long
                clients += await asyncio.gather(*(call(server.port, first + step) for step in range(20)))
            before = selector.wake_ups
            await asyncio.sleep(0.5)
            assert selector.wake_ups - before <= 10
            await asyncio.gather(*(client.close() for client in clients))
            assert await asyncio.gather(*echoes) == [None] * 200
        await serving

    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (limits[1], limits[1]))  # for both ends of each connection
    selector = CountingSelector()
    with contextlib.closing(asyncio.SelectorEventLoop(selector)) as loop:
        try:
            loop.run_until_complete(main())
        finally:
            resource.setrlimit(resource.RLIMIT_NOFILE, limits)
