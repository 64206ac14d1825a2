"""Bounces 100 messages of 1,024 bytes between two processes, with pyverbs' API.

    python ping_pong.py server ADDRESS [PORT]
    python ping_pong.py client ADDRESS [PORT]

Either side may be ping_pong.cpp instead.
"""

import argparse
import statistics
import sys
import time

from pyverbs.cm_enums import RAI_PASSIVE, RDMA_PS_TCP
from pyverbs.cmid import CMID, AddrInfo
from pyverbs.cq import WC, cqe_status_to_str
from pyverbs.device import Context
from pyverbs.enums import IBV_WC_SUCCESS
from pyverbs.mr import MR
from pyverbs.pyverbs_error import PyverbsError
from pyverbs.qp import QPCap, QPInitAttr

ROUNDS = 100
SIZE = 1024


def endpoint(address: str, port: str, flags: int = 0) -> CMID:
    resolved = AddrInfo(address, port, RDMA_PS_TCP, flags)
    return CMID(creator=resolved, qp_init_attr=QPInitAttr(cap=QPCap(max_recv_wr=1)))


def check(completion: WC) -> None:
    if completion.status != IBV_WC_SUCCESS:
        sys.exit(f"ping_pong: {cqe_status_to_str(completion.status)}")


def send(peer: CMID, buffer: MR, letter: bytes) -> None:
    buffer.write(letter * SIZE, SIZE)
    peer.post_send(buffer)
    check(peer.get_send_comp())


def receive(peer: CMID, buffer: MR, letter: bytes, more: bool) -> None:
    completion = peer.get_recv_comp()
    check(completion)
    if buffer.read(completion.byte_len, 0) != letter * SIZE:
        sys.exit("ping_pong: a message has the wrong content")
    if more:  # before the peer is answered, or its next message would have to be sent again
        peer.post_recv(buffer)


def serve(address: str, port: str) -> None:
    with endpoint(address, port, RAI_PASSIVE) as listener:
        listener.listen()
        print(f"listening on {address} port {port}", flush=True)
        with listener.get_request() as peer:
            peer.accept()
            inbox, outbox = peer.reg_msgs(SIZE), peer.reg_msgs(SIZE)
            peer.post_recv(inbox)
            for left in reversed(range(ROUNDS)):
                receive(peer, inbox, b"c", more=left > 0)
                send(peer, outbox, b"s")
    print(f"answered {ROUNDS} messages")


def call(address: str, port: str) -> None:
    with endpoint(address, port) as peer:
        peer.connect()
        inbox, outbox = peer.reg_msgs(SIZE), peer.reg_msgs(SIZE)
        peer.post_recv(inbox)
        times = []
        for left in reversed(range(ROUNDS)):
            start = time.perf_counter()
            send(peer, outbox, b"c")
            receive(peer, inbox, b"s", more=left > 0)
            times.append(time.perf_counter() - start)
        median = statistics.median(times) * 1e6
        print(f"device:  {Context(cmid=peer).name}")
        print(f"latency: {median:.1f} us a round trip (median of {ROUNDS}, every byte checked)")
        peer.disconnect()


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("role", choices=["server", "client"])
    parser.add_argument("address", help="of the server's RDMA interface; 127.0.0.1 on the soft device")
    parser.add_argument("port", nargs="?", default="7471")
    arguments = parser.parse_args()
    try:
        (serve if arguments.role == "server" else call)(arguments.address, arguments.port)
    except PyverbsError as error:
        sys.exit(f"ping_pong: {error}")
