"""What the tests of the connection manager share."""

from concurrent.futures import ThreadPoolExecutor

from rdma import PATIENCE

import pyverbs.cm_enums as ce
from pyverbs.cmid import CMID, AddrInfo
from pyverbs.qp import QPCap, QPInitAttr


def queues(depth=8):
    return QPInitAttr(cap=QPCap(max_send_wr=depth, max_recv_wr=depth))


def passive_address(host, port=0, port_space=ce.RDMA_PS_TCP):
    return AddrInfo(src=host, src_service=str(port), port_space=port_space, flags=ce.RAI_PASSIVE)


def listening(host, port=0, attr=None, **options):
    listener = CMID(creator=passive_address(host, port), qp_init_attr=attr or queues(), **options)
    listener.listen()
    return listener


def endpoint(host, port, attr=None, **options):
    address = AddrInfo(dst=host, dst_service=str(port), port_space=ce.RDMA_PS_TCP)
    return CMID(creator=address, qp_init_attr=attr or queues(), **options)


def in_thread(call, *arguments, **options):
    pool = ThreadPoolExecutor(1)
    future = pool.submit(call, *arguments, **options)
    pool.shutdown(wait=False)
    return future


def join(client, listener, request=None, answer=None):
    """Connect `client`, and return the listener's CMID for it."""
    connecting = in_thread(client.connect, request, timeout=PATIENCE)
    server = listener.get_request(timeout=PATIENCE)
    server.accept(answer, timeout=PATIENCE)
    connecting.result()
    return server
