"""The second machine of `scripts/test machines`. It serves client.py, and checks the data that reaches it."""

import json
import os
import random
import select
import subprocess
import sys
from pathlib import Path

import verbsmith

COMMAND = Path(__file__).parents[2] / "build/bin/verbsmith"
CONTROL_PORT = 7000
SPARE_ADDRESS = "192.0.2.102"  # tests cut connections to it, and leave the one that steers them
PATIENCE = 120  # seconds


def payload(seed, size):
    return random.Random(seed).randbytes(size)


def boot_id():
    return Path("/proc/sys/kernel/random/boot_id").read_text()


def identify(peer):
    peer.send(boot_id().encode())


def exchange(peer, size):
    assert peer.recv(timeout=PATIENCE) == payload("request", size)
    peer.send(payload("reply", size), timeout=PATIENCE)


def be_written(peer, size, offset):
    memory = bytearray(size + 2 * offset)
    peer.send(bytes(peer.expose(memory)))
    assert peer.recv(timeout=PATIENCE) == b"written"
    assert memory == bytes(offset) + payload("write", size) + bytes(offset)
    peer.send(b"intact")


def be_read(peer, size):
    peer.send(bytes(peer.expose(payload("read", size))))


def count(peer, start):
    peer.send(bytes(peer.expose(bytearray(start.to_bytes(8, sys.byteorder)))))


def call_back(peer, port):
    with verbsmith.connect(os.environ["RXE_VM_PEER"], port, timeout=PATIENCE) as caller:
        identify(caller)


def hold_another(peer):
    """After the next message it sends on that connection, and reports how that ends."""
    with verbsmith.listen(SPARE_ADDRESS) as server:
        peer.send(str(server.port).encode())
        with server.accept(timeout=PATIENCE) as other:
            identify(other)
            peer.recv(timeout=2 * PATIENCE)
            other.send(b"anybody there?")
            try:
                peer.send(other.recv(timeout=PATIENCE))
            except ConnectionResetError as error:
                peer.send(str(error).encode())


def serve_perf(peer):
    """Until the message "finished", to which it answers with all that the server has complained of."""
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "bufsize": 0}
    with subprocess.Popen([COMMAND, "perf", "--listen"], **pipes) as server:
        try:
            peer.send(server.stdout.readline())
            while peer.recv(timeout=4 * PATIENCE) == b"next complaint":
                assert select.select([server.stderr], [], [], PATIENCE)[0], "it has not complained"
                peer.send(server.stderr.readline(), timeout=PATIENCE)
            assert server.poll() is None, server.stderr.read()
        finally:
            server.kill()
        peer.send(server.stderr.read())


SERVICES = {
    service.__name__: service
    for service in (identify, exchange, be_written, be_read, count, call_back, hold_another, serve_perf)
}


def main():
    subprocess.run(["ip", "address", "add", f"{SPARE_ADDRESS}/24", "dev", "rdma0"], check=True)
    with verbsmith.listen("", CONTROL_PORT) as server, server.accept(timeout=4 * PATIENCE) as peer:
        # This ends when the client closes the connection, and raises if it dies.
        for message in peer:
            name, *arguments = json.loads(message)
            SERVICES[name](peer, *arguments)


if __name__ == "__main__":
    main()
