"""Two processes that move data between dma-bufs: `python dma_buf_ends.py memfd|udmabuf`."""

import fcntl
import mmap
import os
import random
import struct
import sys

from memfds import ALLOW_SEALING, memfd_create

import pyverbs.enums as e
import verbsmith
from pyverbs.mr import DmaBufMR

SIZE = 1 << 20  # long enough for the soft device to try a single copy between the processes
OFFSET = mmap.PAGESIZE
UDMABUF_CREATE = 0x40187542
PATIENCE = 60


def make(kind):
    """Return a descriptor to register, and a mapping of the same pages that does not go through it."""
    memfd = memfd_create("pages", ALLOW_SEALING)
    os.ftruncate(memfd, OFFSET + SIZE)
    pages = mmap.mmap(memfd, SIZE, offset=OFFSET)
    if kind == "memfd":
        return memfd, pages
    fcntl.fcntl(memfd, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK)
    with open("/dev/udmabuf", "r+b", buffering=0) as device:
        request = bytearray(struct.pack("IIQQ", memfd, 0, 0, OFFSET + SIZE))
        descriptor = fcntl.ioctl(device, UDMABUF_CREATE, request)
    assert "dmabuf" in os.readlink(f"/proc/self/fd/{descriptor}")
    return descriptor, pages


def pattern(seed):
    return random.Random(seed).randbytes(SIZE)


def by_verbs(peer, descriptor):
    remote_access = e.IBV_ACCESS_REMOTE_WRITE | e.IBV_ACCESS_REMOTE_READ | e.IBV_ACCESS_REMOTE_ATOMIC
    region = DmaBufMR(peer.pd, SIZE, e.IBV_ACCESS_LOCAL_WRITE | remote_access, descriptor, OFFSET)
    return region, verbsmith.RemoteSlice(OFFSET, SIZE, region.rkey)


def by_peer(peer, descriptor):
    part = {"offset": OFFSET, "length": SIZE}
    return peer.register(descriptor, **part), peer.expose(descriptor, **part)


WAYS = [by_verbs, by_peer]


def target(peer, kind):
    for way in WAYS:
        descriptor, pages = make(kind)
        region, remote = way(peer, descriptor)
        peer.send(bytes(remote))
        peer.recv(timeout=PATIENCE)
        assert pages[:] == pattern(1)
        assert region.read(16, 100) == pattern(1)[100:116]
        pages[:] = pattern(2)
        peer.send(b"refilled")
        peer.recv(timeout=PATIENCE)
        assert int.from_bytes(pages[:8], sys.byteorder) == 7


def initiator(peer, kind):
    for way in WAYS:
        descriptor, pages = make(kind)
        region, _ = way(peer, descriptor)
        os.close(descriptor)
        remote = verbsmith.RemoteSlice.from_bytes(peer.recv(timeout=PATIENCE))
        pages[:] = pattern(1)
        peer.write(region, remote, timeout=PATIENCE)
        peer.send(b"written")
        peer.recv(timeout=PATIENCE)
        peer.read_into(region, remote, timeout=PATIENCE)
        assert pages[:] == pattern(2)
        first = int.from_bytes(pages[:8], sys.byteorder)
        assert peer.compare_swap(remote, first, 7, timeout=PATIENCE) == first
        peer.send(b"swapped")
        print(way.__name__, flush=True)


if __name__ == "__main__":
    with verbsmith.listen("127.0.0.1") as server:
        if (child := os.fork()) == 0:
            with verbsmith.connect(*server.address, timeout=PATIENCE) as connection:
                initiator(connection, sys.argv[1])
            os._exit(0)
        with server.accept(timeout=PATIENCE) as connection:
            target(connection, sys.argv[1])
        sys.exit(os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]))
