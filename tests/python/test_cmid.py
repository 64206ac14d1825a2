"""Synchronous CMIDs."""

import errno
import gc
import multiprocessing
import select
import signal
import threading
import weakref

import pytest
from cm_peers import endpoint, in_thread, join, listening, passive_address
from rdma import PATIENCE, on_soft_engine

import pyverbs.cm_enums as ce
import pyverbs.enums as e
import verbsmith
from pyverbs.cmid import CMID, AddrInfo, ConnParam
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsError, PyverbsRDMAError, PyverbsUserError
from pyverbs.qp import QPCap, QPInitAttr
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr

# The soft device's own address is a loopback one.
pytestmark = pytest.mark.rdma_strict_off("loopback-listener")

TCP, PASSIVE = ce.RDMA_PS_TCP, ce.RAI_PASSIVE


@pytest.fixture
def listener(own_ip):
    with listening(own_ip) as made:
        yield made


@pytest.fixture
def client(listener):
    with endpoint(*listener.local_address) as made:
        yield made


@pytest.fixture
def server(client, listener):
    with join(client, listener) as made:
        yield made


def send(cmid, mr, data):
    mr.write(data, len(data))
    cmid.post_send(mr, length=len(data))
    assert cmid.get_send_comp(timeout=PATIENCE).status == e.IBV_WC_SUCCESS


def receive(cmid, mr):
    cmid.post_recv(mr)
    completion = cmid.get_recv_comp(timeout=PATIENCE)
    assert completion.status == e.IBV_WC_SUCCESS
    return mr.read(completion.byte_len, 0)


def test_reference_exchange(ctx, own_ip):
    assert ctx.query_device().max_qp > 0
    attr = QPInitAttr(cap=QPCap(max_recv_wr=1))
    forking = multiprocessing.get_context("fork")
    ready = forking.Event()

    def serve():
        listener = CMID(creator=AddrInfo(own_ip, "7471", TCP, PASSIVE), qp_init_attr=attr)
        listener.listen()
        ready.set()
        peer = listener.get_request(timeout=PATIENCE)
        peer.accept(timeout=PATIENCE)
        mr = listener.reg_msgs(1024)
        for _ in range(100):
            assert receive(peer, mr) == b"c" * 1024
            send(peer, mr, b"s" * 1024)
        peer.disconnect()

    process = forking.Process(target=serve, daemon=True)
    process.start()
    assert ready.wait(PATIENCE)
    with CMID(creator=AddrInfo(own_ip, "7471", TCP), qp_init_attr=attr) as client:
        client.connect(timeout=PATIENCE)
        mr = client.reg_msgs(1024)
        for _ in range(100):
            send(client, mr, b"c" * 1024)
            assert receive(client, mr) == b"s" * 1024
        client.disconnect()
    process.join(PATIENCE)
    assert process.exitcode == 0


@pytest.mark.parametrize(
    "spell",
    [
        lambda ip: AddrInfo(ip, "7475", TCP, PASSIVE),
        lambda ip: AddrInfo(ip, 7475, TCP, PASSIVE),
        lambda ip: AddrInfo(ip, "7475", flags=PASSIVE),
        lambda ip: AddrInfo(ip, service="7475", flags=PASSIVE),
        lambda ip: AddrInfo(node=ip, service="7475", port_space=TCP, flags=PASSIVE),
        lambda ip: AddrInfo(ip, None, "7475", TCP, PASSIVE),
        lambda ip: AddrInfo(src=ip, service="7475", flags=PASSIVE),
        lambda ip: AddrInfo(ip, None, "7475", None, TCP, PASSIVE),
        lambda ip: AddrInfo(ip, None, "7475", flags=PASSIVE),
        lambda ip: AddrInfo(src=ip, src_service="7475", flags=PASSIVE),
    ],
)
def test_spellings_of_a_passive_address(spell, own_ip):
    with CMID(creator=spell(own_ip)) as bound:
        assert (bound.local_address, bound.peer_address) == ((own_ip, 7475), None)


@pytest.mark.parametrize(
    "spell",
    [
        lambda ip: AddrInfo(ip, "7475"),
        lambda ip: AddrInfo(ip, "7475", TCP),
        lambda ip: AddrInfo(ip, "7475", port_space=TCP),
        lambda ip: AddrInfo(node=ip, service="7475"),
        lambda ip: AddrInfo(ip, ip, "7475", TCP),
        lambda ip: AddrInfo(ip, ip, service="7475"),
        lambda ip: AddrInfo(dst=ip, service="7475"),
        lambda ip: AddrInfo(ip, ip, None, "7475"),
        lambda ip: AddrInfo(None, ip, None, "7475", TCP, 0),
        lambda ip: AddrInfo(ip, ip, dst_service="7475"),
    ],
)
def test_spellings_of_a_destination(spell, own_ip):
    with CMID(creator=spell(own_ip)) as active:
        assert active.peer_address == (own_ip, 7475)
        assert active.local_address[1] != 7475


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: AddrInfo("no-such-host", "1", TCP, ce.RAI_NUMERICHOST), PyverbsRDMAError, "no-such-host"),
        (lambda: AddrInfo("127.0.0.1", "70000"), PyverbsRDMAError, "70000"),
        (lambda: AddrInfo(node="127.0.0.1", dst="127.0.0.1"), TypeError, "dst"),
        (lambda: AddrInfo("127.0.0.1", "1", TCP, 0, 0), TypeError, "4 arguments"),
        (lambda: AddrInfo(src=3.5), TypeError, "src"),
        (lambda: ConnParam(retry=256), OverflowError, "256"),
        (lambda: ConnParam().set_private_data(bytes(256)), PyverbsUserError, "56 to connect"),
        (lambda: CMID(creator="host"), TypeError, "creator"),
        (lambda: CMID(creator=AddrInfo()), PyverbsRDMAError, "no destination"),
        (lambda: CMID().listen(), PyverbsUserError, "CMID is empty"),
        (lambda: PD(CMID()), PyverbsUserError, "no device"),
    ],
)
def test_bad_arguments(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_conn_param_prints_its_defaults():
    assert ConnParam().to_dict() == {
        "responder_resources": 1,
        "initiator_depth": 1,
        "flow_control": 0,
        "retry_count": 5,
        "rnr_retry_count": 5,
        "srq": 0,
        "qpn": 0,
    }
    assert "4711" in str(ConnParam(qp_num=4711))


def test_port_in_use(listener):
    with pytest.raises(PyverbsRDMAError, match="in use") as caught:
        listening(*listener.local_address)
    assert caught.value.error_code == errno.EADDRINUSE


def test_nobody_listens(own_ip):
    with CMID(creator=passive_address(own_ip)) as bound, endpoint(*bound.local_address) as client:
        with pytest.raises(PyverbsRDMAError, match="nobody listens") as caught:
            client.connect(timeout=PATIENCE)
        assert caught.value.error_code == errno.ECONNREFUSED


def test_another_host():
    if not on_soft_engine():
        pytest.skip("a real device would look for the host")
    with pytest.raises(PyverbsRDMAError, match="another host" if verbsmith.driver_name() == "soft" else None):
        endpoint("203.0.113.9", 7471)


def test_retry_counts_default_to_seven(client, server):
    for side in client, server:
        attr, init_attr = side.query_qp(e.IBV_QP_RETRY_CNT | e.IBV_QP_RNR_RETRY)
        assert (attr.retry_cnt, attr.rnr_retry, init_attr.qp_type) == (7, 7, e.IBV_QPT_RC)


def test_private_data_and_parameters(client, listener):
    request, answer = ConnParam(retry=3), ConnParam(rnr_retry=2)
    request.set_private_data(b"x" * 57)
    with pytest.raises(PyverbsRDMAError, match="56"):
        client.connect(request)
    request.set_private_data("hello")
    answer.set_private_data(b"welcome")
    with join(client, listener, request, answer) as server:
        assert server.private_data == b"hello".ljust(56, b"\0")
        assert client.private_data == b"welcome".ljust(196, b"\0")
        attr, _ = client.query_qp(e.IBV_QP_RETRY_CNT | e.IBV_QP_RNR_RETRY)
        assert (attr.retry_cnt, attr.rnr_retry) == (3, 2)


def test_rejection(client, listener):
    connecting = in_thread(client.connect, timeout=PATIENCE)
    listener.get_request(timeout=PATIENCE).reject(b"full")
    with pytest.raises(PyverbsRDMAError, match="rejected"):
        connecting.result()
    assert client.private_data.rstrip(b"\0") == b"full"


def test_a_wildcard_listener_gets_its_device_from_a_request(own_ip, device_name):
    with listening("0.0.0.0") as listener, endpoint(own_ip, listener.local_address[1]) as client:
        assert (listener.pd, listener.context, listener.dev_name) == (None, None, None)
        with pytest.raises(PyverbsUserError, match="no device"):
            listener.reg_msgs(8)
        with join(client, listener) as server:
            assert listener.dev_name == device_name
            sending = in_thread(send, client, client.reg_msgs(8), b"data")
            assert receive(server, listener.reg_msgs(8)) == b"data"
            sending.result()


def test_views_do_not_own_the_endpoints_resources(client, server, device_name):
    with Context(cmid=client) as context, PD(client) as pd:
        assert context.name == device_name
        assert pd.handle == client.pd.handle
    sending = in_thread(send, client, MR(client, 8), b"data")
    assert receive(server, server.reg_msgs(8)) == b"data"
    sending.result()


@pytest.mark.parametrize(("length", "sent"), [(None, 16), (0, 16), (5, 5), (5.0, 5)])
def test_lengths(client, server, length, sent):
    server.post_recv(server.reg_msgs(16), 0)
    source = client.reg_msgs(16)
    client.post_send(source, length=length)
    client.get_send_comp(timeout=PATIENCE)
    assert server.get_recv_comp(timeout=PATIENCE).byte_len == sent


def test_bad_posts(client, server, listener):
    mr = client.reg_msgs(16)
    with pytest.raises(PyverbsError, match="17"):
        client.post_send(mr, length=17)
    with pytest.raises(TypeError, match="mr"):
        server.post_recv(None)
    with pytest.raises(PyverbsUserError, match="no QP"):
        listener.post_recv(mr)


def test_reads_and_writes(client, server):
    source, target, local = server.reg_read(4), server.reg_write(4), client.reg_msgs(4)
    source.write(b"abcd")
    for post, remote in (client.post_read, source), (client.post_write, target):
        post(local, 4, remote.buf, remote.rkey, e.IBV_SEND_SIGNALED)
        assert client.get_send_comp(timeout=PATIENCE).status == e.IBV_WC_SUCCESS
    assert target.read(4) == b"abcd"


def test_own_pd_cq_and_srq(ctx, pd, own_ip):
    cq, srq = CQ(ctx, 16), SRQ(pd, SrqInitAttr(SrqAttr(max_wr=4)))
    attr = QPInitAttr(scq=cq, rcq=cq, srq=srq)
    with listening(own_ip, attr=attr, pd=pd) as listener, endpoint(*listener.local_address) as client:
        server = join(client, listener)
        assert server.pd is pd
        sending = in_thread(send, client, client.reg_msgs(8), b"data")
        assert receive(server, MR(pd, 8, e.IBV_ACCESS_LOCAL_WRITE)) == b"data"
        sending.result()
        cq.close()
        with pytest.raises(PyverbsUserError, match="closed"):
            server.disconnect()


def test_a_posted_mr_lives_until_its_completion(client, server):
    data = b"data" * 32  # too long for mlx5 to keep within the completion
    mr = server.reg_msgs(len(data))
    posted = weakref.ref(mr)
    server.post_recv(mr)
    del mr
    gc.collect()
    send(client, client.reg_msgs(len(data)), data)
    assert posted().read(len(data)) == data
    assert server.get_recv_comp(timeout=PATIENCE).status == e.IBV_WC_SUCCESS
    assert posted() is None


def test_closing_or_dropping_frees_the_port(own_ip):
    listener = listening(own_ip)
    address, mr = listener.local_address, listener.reg_msgs(8)
    listener.close()
    listener.close()
    for call in listener.listen, lambda: listener.pd, lambda: mr.lkey:
        with pytest.raises(PyverbsUserError, match="closed"):
            call()
    kept = listening(*address).reg_msgs(8)
    assert listening(*address).local_address == address
    assert kept.length == 8


def test_a_disconnect_flushes_and_then_raises(client, server):
    server.post_recv(server.reg_msgs(8))
    waiting = in_thread(server.get_recv_comp, timeout=PATIENCE)
    client.disconnect()
    assert waiting.result().status == e.IBV_WC_WR_FLUSH_ERR
    with pytest.raises(PyverbsRDMAError) as caught:
        server.get_recv_comp(timeout=PATIENCE)
    assert caught.value.error_code == errno.ECONNRESET
    server.disconnect()


def test_steps_go_on_after_a_timeout(client, listener):
    with pytest.raises(TimeoutError):
        listener.get_request(timeout=0)
    with pytest.raises(TimeoutError):
        client.connect(timeout=0)
    assert select.select([listener], [], [], PATIENCE)[0]
    with join(client, listener) as server:
        for wait in server.get_send_comp, server.get_recv_comp:
            with pytest.raises(TimeoutError):
                wait(timeout=0.01)


@pytest.fixture(params=["get_request", "connect", "get_recv_comp"])
def wait(request, listener, client):
    """A bound method that would block for ever."""
    if request.param == "get_recv_comp":
        return request.getfixturevalue("server").get_recv_comp
    return listener.get_request if request.param == "get_request" else client.connect


def test_closing_ends_another_threads_wait(wait):
    waiting = in_thread(wait)
    with pytest.raises(TimeoutError):
        wait(timeout=0.05)
    wait.__self__.close()
    with pytest.raises(PyverbsError):
        waiting.result(PATIENCE)


def test_a_signal_handler_can_end_a_wait(wait):
    previous = signal.signal(signal.SIGUSR1, signal.default_int_handler)
    main = threading.main_thread().ident
    try:
        with pytest.raises(KeyboardInterrupt):
            threading.Timer(0.05, signal.pthread_kill, (main, signal.SIGUSR1)).start()
            wait(timeout=PATIENCE)
    finally:
        signal.signal(signal.SIGUSR1, previous)
