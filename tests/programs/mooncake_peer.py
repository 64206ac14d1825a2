"""One end of a transfer with Mooncake's engine, which finds its devices by itself.

mooncake_peer.py                  offers a buffer, and checks what was written to it at SIGUSR1
mooncake_peer.py SESSION ADDRESS  reads and checks that buffer, and then writes over it
"""

import random
import signal
import sys

from mooncake.engine import TransferEngine

SIZE = 4 << 20
OFFERED, WRITTEN = (random.Random(seed).randbytes(SIZE) for seed in (1, 2))

signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGUSR1])
engine = TransferEngine()
assert engine.initialize("127.0.0.1", "P2PHANDSHAKE", "rdma", "") == 0
buffer = engine.allocate_managed_buffer(SIZE)
if len(sys.argv) == 1:
    engine.write_bytes_to_buffer(buffer, OFFERED, SIZE)
    print(f"offering 127.0.0.1:{engine.get_rpc_port()} {buffer}", flush=True)
    signal.sigwait([signal.SIGUSR1])
    assert engine.read_bytes_from_buffer(buffer, SIZE) == WRITTEN
else:
    session, address = sys.argv[1], int(sys.argv[2])
    assert engine.transfer_sync_read(session, buffer, address, SIZE) == 0
    assert engine.read_bytes_from_buffer(buffer, SIZE) == OFFERED
    engine.write_bytes_to_buffer(buffer, WRITTEN, SIZE)
    assert engine.transfer_sync_write(session, buffer, address, SIZE) == 0
print("checked", flush=True)
