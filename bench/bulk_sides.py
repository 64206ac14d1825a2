"""One run of a Python row of the part `bulk`, between two processes. Its last line is the times, as JSON.

bulk_sides.py blocks verbsmith|nixl|mooncake SIZE COUNT   a write and a read of scattered blocks
bulk_sides.py stream recv|recv_into|tcp SIZE COUNT CPU CPU   one message of a stream
bulk_sides.py echo verbsmith|tcp SIZE COUNT CPU CPU       a round trip under asyncio
"""

import asyncio
import importlib
import json
import mmap
import multiprocessing
import os
import socket
import statistics
import sys
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from multiprocessing.connection import Connection, wait
from typing import Any

import numpy as np
from numpy.typing import NDArray

HOST = "127.0.0.1"
BLOCKS = 2048
NOTICE = b"moved"

Array = NDArray[Any]
#: Does this side's part of one write, if the argument is true, or of one read.
Move = Callable[[bool], None]


@dataclass
class Side:
    line: Connection
    leads: bool
    kind: str
    size: int
    count: int

    def exchange(self, value: object) -> Any:
        self.line.send(value)
        return self.line.recv()

    def peer(self) -> Any:
        import verbsmith

        if self.leads:
            return verbsmith.connect(HOST, self.exchange(None))
        with verbsmith.listen(HOST) as server:
            self.exchange(server.port)
            return server.accept()


def with_verbsmith(side: Side, pool: Array, here: Array, there: Array) -> Move:
    peer = side.peer()
    if not side.leads:
        side.exchange(peer.expose(pool))
        return lambda _: check(peer.recv() == NOTICE)
    remote, region, size = side.exchange(None), peer.register(pool), side.size

    def move(writes: bool) -> None:
        (peer.write_many if writes else peer.read_many)(
            region, remote, here * size, there * size, size, NOTICE
        )

    return move


def with_nixl(side: Side, pool: Array, here: Array, there: Array) -> Move:
    """With descriptors prepared in advance and picked by index, as vLLM has them."""
    api = importlib.import_module("nixl_cu12._api")
    agent = api.nixl_agent(f"side-{side.leads}", api.nixl_agent_config(enable_prog_thread=False))
    agent.register_memory([(pool.ctypes.data, pool.nbytes, 0, "")], "DRAM")
    metadata, address = side.exchange((agent.get_agent_metadata(), pool.ctypes.data))
    other = agent.add_remote_agent(metadata)
    notices: list[bytes] = []

    def await_notice(_: bool) -> None:
        while not notices:
            notices.extend(each for some in agent.get_new_notifs().values() for each in some)
        check(notices.pop() == NOTICE)

    if not side.leads:
        return await_notice
    local, remote = (
        agent.prep_xfer_dlist(name, [(base + row * side.size, side.size, 0) for row in range(BLOCKS)], "DRAM")
        for name, base in (("", pool.ctypes.data), (other, address))
    )
    ours, theirs = here.astype(np.int32), there.astype(np.int32)

    def move(writes: bool) -> None:
        request = agent.make_prepped_xfer("WRITE" if writes else "READ", local, ours, remote, theirs, NOTICE)
        state = agent.transfer(request)
        while state == "PROC":
            state = agent.check_xfer_state(request)
        check(state == "DONE")
        request.release()

    return move


def with_mooncake(side: Side, pool: Array, here: Array, there: Array) -> Move:
    """Its batches have no notice, which spares it one."""
    engine = importlib.import_module("mooncake.engine").TransferEngine()
    check(engine.initialize(HOST, "P2PHANDSHAKE", "rdma", "") == 0)
    check(engine.register_memory(pool.ctypes.data, pool.nbytes) == 0)
    port, address = side.exchange((engine.get_rpc_port(), pool.ctypes.data))
    ours, theirs = (pool.ctypes.data + here * side.size).tolist(), (address + there * side.size).tolist()
    lengths = [side.size] * BLOCKS

    def move(writes: bool) -> None:
        batch = engine.batch_transfer_sync_write if writes else engine.batch_transfer_sync_read
        check(not side.leads or batch(f"{HOST}:{port}", ours, theirs, lengths) == 0)

    return move


def check(holds: bool) -> None:
    if not holds:
        sys.exit("a transfer failed, or its data is wrong")


def blocks(side: Side) -> list[float]:
    orders = [np.random.default_rng(seed).permutation(BLOCKS) for seed in (1, 2)]
    here, there = orders if side.leads else orders[::-1]
    # Huge pages, as a NumPy array has them, and as `pd.allocate` gives them to the raw verbs.
    memory = mmap.mmap(-1, BLOCKS * side.size, mmap.MAP_PRIVATE)
    memory.madvise(mmap.MADV_HUGEPAGE)
    pool = np.frombuffer(memory, np.uint64).reshape(BLOCKS, -1)
    pool[:] = 0
    library = {"verbsmith": with_verbsmith, "nixl": with_nixl, "mooncake": with_mooncake}[side.kind]
    move = library(side, pool, here, there)
    words = np.arange(pool.shape[1], dtype=np.uint64)
    medians = []
    for writes in True, False:
        stamps = [(row + 1) << 32 | writes << 31 for row in range(BLOCKS)]
        if side.leads == writes:
            for block, stamp in zip(here, stamps, strict=True):
                pool[block] = words + stamp
        side.exchange(None)
        times = []
        for _ in range(side.count + side.count // 10 + 1):
            start = time.perf_counter()
            move(writes)
            times.append(time.perf_counter() - start)
        side.exchange(None)
        check(
            all(np.array_equal(pool[block], words + stamp) for block, stamp in zip(here, stamps, strict=True))
        )
        side.exchange(None)
        medians.append(statistics.median(times[-side.count :]))
    return medians


def stream(side: Side) -> list[float]:
    """Each message's number is checked as it comes, and all bytes of the last."""
    data = bytearray(np.random.default_rng(1).bytes(side.size))
    room = memoryview(bytearray(side.size))
    if side.kind != "tcp":
        link = side.peer()
    elif side.leads:
        link = socket.create_connection((HOST, side.exchange(None)))
    else:
        with socket.create_server((HOST, 0)) as server:
            side.exchange(server.getsockname()[1])
            link = server.accept()[0]
    send = link.sendall if side.kind == "tcp" else link.send

    def receive() -> Any:
        if side.kind == "recv":
            return link.recv()
        size = link.recv_into(room, 0, socket.MSG_WAITALL) if side.kind == "tcp" else link.recv_into(room)
        return room[:size]

    for count in side.count // 10 + 1, side.count:
        start = time.perf_counter()
        for number in range(count):
            data[-1] = number % 256
            if side.leads:
                send(data)
            else:
                message = receive()
                check(message[-1] == data[-1])
        link.recv(*([1] if side.kind == "tcp" else [])) if side.leads else send(b".")
        elapsed = time.perf_counter() - start
    check(side.leads or bytes(message) == data)
    return [elapsed / side.count]


async def echo_in_loop(side: Side) -> list[float]:
    send: Callable[[bytes], Awaitable[None]]
    receive: Callable[[], Awaitable[bytes]]
    if side.kind == "tcp":
        if side.leads:
            link = socket.create_connection((HOST, side.exchange(None)))
        else:
            with socket.create_server((HOST, 0)) as listener:
                side.exchange(listener.getsockname()[1])
                link = listener.accept()[0]
        link.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        reader, writer = await asyncio.open_connection(sock=link)

        def write_and_drain(data: bytes) -> Awaitable[None]:
            writer.write(data)
            return writer.drain()

        send, receive = write_and_drain, lambda: reader.readexactly(side.size)
    else:
        from verbsmith import aio

        if side.leads:
            peer = await aio.connect(HOST, side.exchange(None))
        else:
            async with await aio.listen(HOST) as server:
                side.exchange(server.port)
                peer = await server.accept()
        send, receive = peer.send, peer.recv

    for count in side.count // 10 + 1, side.count:
        start = time.perf_counter()
        for number in range(count):
            message = number.to_bytes(side.size, "little")
            if side.leads:
                await send(message)
            check(await receive() == message)
            if not side.leads:
                await send(message)
    return [(time.perf_counter() - start) / side.count]


def echo(side: Side) -> list[float]:
    return asyncio.run(echo_in_loop(side))


def play(line: Connection, leads: bool) -> None:
    test, kind, size, count, *cpus = sys.argv[1:]
    if cpus:
        os.sched_setaffinity(0, {int(cpus[0 if leads else 1])})
    side = Side(line, leads, kind, int(size), int(count))
    seconds = {"blocks": blocks, "stream": stream, "echo": echo}[test](side)
    side.exchange(None)
    if leads:
        print(json.dumps([each * 1e6 for each in seconds]), flush=True)


def main() -> int:
    """If one side fails, the other may be waiting for it in a loop."""
    context = multiprocessing.get_context("fork")
    sides = [
        context.Process(target=play, args=end, daemon=True)
        for end in zip(context.Pipe(), (True, False), strict=True)
    ]
    for side in sides:
        side.start()
    while running := [side.sentinel for side in sides if side.exitcode is None]:
        wait(running)
        if any(side.exitcode for side in sides):
            return 1
    return 0


if __name__ == "__main__":
    sys.exit(main())
