"""Each kind of request, through the plain and the extended QP."""

import errno
import select
import socket
import sys

import pytest
from rdma import FULL_ACCESS, GRH_SIZE, PATIENCE, QKEY, completions, connection_attr, own_route, succeeded

import pyverbs.enums as e
from pyverbs.addr import AH, GID
from pyverbs.base import inc_rkey
from pyverbs.mr import MW, MWBind, MWBindInfo
from pyverbs.pyverbs_error import PyverbsError, PyverbsRDMAError
from pyverbs.qp import QP, DataBuffer, QPCap, QPInitAttr
from pyverbs.srq import SRQ, SrqAttr, SrqInitAttr
from pyverbs.wr import RecvWR, SendWR

BINDABLE = FULL_ACCESS | e.IBV_ACCESS_MW_BIND


def word(side):
    return int.from_bytes(side.mr.read(8, 0), sys.byteorder)


@pytest.mark.parametrize("qp_type", [e.IBV_QPT_RC, e.IBV_QPT_UC, e.IBV_QPT_UD])
def test_send_with_immediate_data(make_pair, qp_type):
    sender, receiver = make_pair(qp_type)
    receiver.post_recv(wr_id=2**64 - 1)
    sender.send(b"hello", wr_id=7, opcode=e.IBV_WR_SEND_WITH_IMM, imm_data=socket.htonl(1234))
    assert succeeded(sender.cq).wr_id == 7
    received = succeeded(receiver.cq)
    offset = GRH_SIZE if qp_type == e.IBV_QPT_UD else 0
    assert (received.wr_id, received.opcode, received.byte_len) == (2**64 - 1, e.IBV_WC_RECV, offset + 5)
    assert socket.ntohl(received.imm_data) == 1234
    assert receiver.mr.read(5, offset) == b"hello"


def test_gather_and_scatter(pair):
    sender, receiver = pair
    sender.mr.write(b"abcdef")
    receiver.qp.post_recv(RecvWR(sg=[receiver.sge(1, 10), receiver.sge(1, 20), receiver.sge(4, 30)]))
    sender.qp.post_send(SendWR(sg=[sender.sge(2, 4), sender.sge(2, 2), sender.sge(2, 0)]))
    succeeded(receiver.cq)
    assert [receiver.mr.read(*place) for place in ((1, 10), (1, 20), (4, 30))] == [b"e", b"f", b"cdab"]


def test_write_then_read(pair):
    local, remote = pair
    local.mr.write(b"12345678")
    write = local.request(opcode=e.IBV_WR_RDMA_WRITE)
    write.set_wr_rdma(remote.mr.rkey, remote.mr.buf + 100)
    write.next_wr = SendWR(opcode=e.IBV_WR_RDMA_READ, sg=[local.sge(4, 50)])
    write.next_wr.set_wr_rdma(remote.mr.rkey, remote.mr.buf + 102)
    local.qp.post_send(write)
    assert [done.opcode for done in completions(local.cq, 2)] == [e.IBV_WC_RDMA_WRITE, e.IBV_WC_RDMA_READ]
    assert (remote.mr.read(8, 100), local.mr.read(4, 50)) == (b"12345678", b"3456")


@pytest.mark.parametrize(
    ("opcode", "operands", "result"),
    [(e.IBV_WR_ATOMIC_FETCH_AND_ADD, (3,), 43), (e.IBV_WR_ATOMIC_CMP_AND_SWP, (40, 9), 9)],
)
def test_atomics(pair, opcode, operands, result):
    local, remote = pair
    remote.mr.write((40).to_bytes(8, sys.byteorder))
    request = local.request(opcode=opcode)
    request.set_wr_atomic(remote.mr.rkey, remote.mr.buf, *operands)
    local.qp.post_send(request)
    succeeded(local.cq)
    assert (word(local), word(remote)) == (40, result)


def test_wrong_key_fails_and_changes_nothing(pair):
    local, remote = pair
    local.mr.write(b"x" * 8)
    request = local.request(opcode=e.IBV_WR_RDMA_WRITE)
    request.set_wr_rdma(remote.mr.rkey ^ 0x55, remote.mr.buf)
    local.qp.post_send(request)
    (failed,) = completions(local.cq, 1)
    assert failed.status == e.IBV_WC_REM_ACCESS_ERR
    assert "remote access error" in str(failed)
    assert word(remote) == 0


def test_poll_takes_more_than_its_small_buffer(pair):
    sender, receiver = pair
    for number in range(100):
        receiver.post_recv(number)
        sender.send(b"x")
    completions(sender.cq, 100)
    assert [done.wr_id for done in completions(receiver.cq, 100)] == list(range(100))
    assert receiver.cq.poll(2**32 - 1) == (0, [])


def test_bad_wr_becomes_the_refused_request(pair):
    side = pair[0]
    too_wide = RecvWR(wr_id=2, sg=[side.sge(1)] * 40)
    refused = RecvWR()
    with pytest.raises(PyverbsRDMAError):
        side.qp.post_recv(RecvWR(wr_id=1, sg=[side.sge()], next_wr=too_wide), refused)
    assert (refused.wr_id, len(refused.sg_list)) == (2, 40)


def test_channel_is_readable_while_an_event_waits(pair):
    sender, receiver = pair
    receiver.post_recv()
    receiver.cq.req_notify()
    assert select.select([receiver.channel], [], [], 0)[0] == []
    sender.send(b"x")
    assert select.select([receiver.channel], [], [], PATIENCE)[0] == [receiver.channel]
    receiver.channel.get_cq_event(receiver.cq)
    assert receiver.cq.poll()[0] == 1


@pytest.mark.parametrize(
    "header", [lambda mr: mr.read(GRH_SIZE, 0), lambda mr: mr.buf], ids=["bytes", "address"]
)
def test_reply_through_an_address_handle_from_a_completion(make_pair, header):
    client, server = make_pair(e.IBV_QPT_UD)
    server.post_recv()
    client.send(b"ping")
    succeeded(client.cq)
    client.post_recv()
    received = succeeded(server.cq)
    server.ah = AH(server.pd, wc=received, grh=header(server.mr), port_num=1)
    server.peer_qp_num = received.src_qp
    server.send(b"pong")
    succeeded(client.cq)
    assert client.mr.read(4, GRH_SIZE) == b"pong"


@pytest.fixture
def group(own_ip):
    """A multicast GID. Soft-RoCE only hears a group that the host's IP stack has joined too."""
    with socket.socket(type=socket.SOCK_DGRAM) as member:
        membership = socket.inet_aton("230.1.2.3") + socket.inet_aton(own_ip)
        member.setsockopt(socket.IPPROTO_IP, socket.IP_ADD_MEMBERSHIP, membership)
        yield GID("::ffff:230.1.2.3")


def test_multicast(make_pair, group):
    sender, receiver = make_pair(e.IBV_QPT_UD)
    receiver.qp.attach_mcast(group)
    receiver.post_recv()
    route = own_route(sender.ctx)
    route.dgid = group
    sender.ah, sender.peer_qp_num = AH(sender.pd, attr=route), 0xFFFFFF
    sender.send(b"all")
    succeeded(receiver.cq)
    assert receiver.mr.read(3, GRH_SIZE) == b"all"
    receiver.qp.detach_mcast(group)


def test_shared_receive_queue_and_its_limit_event(make_side):
    sender, receiver = make_side(), make_side()
    srq = SRQ(receiver.pd, SrqInitAttr(SrqAttr(max_wr=8)))
    receiver.qp = QP(receiver.pd, QPInitAttr(e.IBV_QPT_RC, None, receiver.cq, receiver.cq, srq, QPCap()))
    sender.connect(receiver)
    receiver.qp.to_rts(connection_attr(receiver.ctx, sender.qp.qp_num))
    for number in (1, 2):
        srq.post_recv(RecvWR(number, 1, [receiver.sge()]))
    srq.modify(SrqAttr(srq_limit=2), e.IBV_SRQ_LIMIT)
    assert srq.query().srq_limit == 2
    sender.send(b"x")
    assert succeeded(receiver.cq).wr_id == 1
    assert receiver.ctx.get_async_event(timeout=PATIENCE).event_type == e.IBV_EVENT_SRQ_LIMIT_REACHED
    with pytest.raises(PyverbsRDMAError, match="SRQ"):
        receiver.post_recv()


@pytest.mark.parametrize("mw_type", [e.IBV_MW_TYPE_1, e.IBV_MW_TYPE_2])
def test_window_gives_access_until_it_is_closed(make_pair, mw_type):
    writer, owner = make_pair(access=BINDABLE)
    window = MW(owner.pd, mw_type)
    info = MWBindInfo(owner.mr, owner.mr.buf, 8, e.IBV_ACCESS_REMOTE_WRITE)
    if mw_type == e.IBV_MW_TYPE_1:
        owner.qp.bind_mw(window, MWBind(info, e.IBV_SEND_SIGNALED))
        rkey = window.rkey
    else:
        bind = SendWR(opcode=e.IBV_WR_BIND_MW)
        bind.set_bind_wr(window, info)
        rkey = bind.rkey
        assert rkey == inc_rkey(window.rkey)
        owner.qp.post_send(bind)
    succeeded(owner.cq)
    for status in e.IBV_WC_SUCCESS, e.IBV_WC_REM_ACCESS_ERR:
        request = writer.request(opcode=e.IBV_WR_RDMA_WRITE)
        request.set_wr_rdma(rkey, owner.mr.buf)
        writer.qp.post_send(request)
        assert completions(writer.cq, 1)[0].status == status
        window.close()


def test_batch_of_write_and_inline_sends(make_pair):
    sender, receiver = make_pair(operations=e.IBV_QP_EX_WITH_SEND_WITH_IMM | e.IBV_QP_EX_WITH_RDMA_WRITE)
    receiver.qp.post_recv(RecvWR(sg=[receiver.sge(8)], next_wr=RecvWR(sg=[receiver.sge(8, 8)])))
    sender.mr.write(b"abcd")
    qp = sender.qp
    qp.wr_start()
    qp.wr_id, qp.wr_flags = 1, 0
    qp.wr_rdma_write(receiver.mr.rkey, receiver.mr.buf + 100)
    qp.wr_set_sge_list(2, [sender.sge(2, 2), sender.sge(2)])
    qp.wr_flags = e.IBV_SEND_INLINE
    qp.wr_send_imm(5)
    qp.wr_set_inline_data(b"inline", 6)
    qp.wr_id, qp.wr_flags = 3, e.IBV_SEND_SIGNALED | e.IBV_SEND_INLINE
    qp.wr_send_imm(6)
    qp.wr_set_inline_data_list(1, [DataBuffer(sender.mr.buf + 1, 3)])
    qp.wr_complete()
    assert succeeded(sender.cq).wr_id == 3
    assert [socket.ntohl(done.imm_data) for done in completions(receiver.cq, 2)] == [5, 6]
    assert (receiver.mr.read(4, 100), receiver.mr.read(11, 0)) == (b"cdab", b"inline\0\0bcd")


@pytest.mark.parametrize(
    ("right", "status"), [(e.IBV_ACCESS_FLUSH_GLOBAL, e.IBV_WC_SUCCESS), (0, e.IBV_WC_REM_ACCESS_ERR)]
)
def test_a_flush_follows_a_write_and_needs_its_right(make_side, right, status):
    sender = make_side(operations=e.IBV_QP_EX_WITH_RDMA_WRITE | e.IBV_QP_EX_WITH_FLUSH)
    receiver = make_side(access=FULL_ACCESS | right)
    attr = connection_attr(receiver.ctx, sender.qp.qp_num)
    attr.qp_access_flags |= e.IBV_ACCESS_FLUSH_GLOBAL
    receiver.qp.to_rts(attr)
    sender.connect(receiver)
    sender.mr.write(b"flushed!")
    qp = sender.qp
    qp.wr_start()
    qp.wr_flags = 0
    qp.wr_rdma_write(receiver.mr.rkey, receiver.mr.buf)
    qp.wr_set_sge(sender.sge(8))
    qp.wr_id, qp.wr_flags = 7, e.IBV_SEND_SIGNALED
    qp.wr_flush(receiver.mr.rkey, receiver.mr.buf, 8, e.IBV_FLUSH_GLOBAL, e.IBV_FLUSH_RANGE)
    qp.wr_complete()
    [done] = completions(sender.cq, 1)
    assert (done.wr_id, done.status, receiver.mr.read(8)) == (7, status, b"flushed!")


def test_aborted_batch_posts_nothing(make_pair):
    sender, receiver = make_pair(e.IBV_QPT_UD, operations=e.IBV_QP_EX_WITH_SEND)
    receiver.post_recv()
    for length, finish in (1, sender.qp.wr_abort), (2, sender.qp.wr_complete):
        sender.qp.wr_start()
        sender.qp.wr_send()
        sender.qp.wr_set_ud_addr(sender.ah, sender.peer_qp_num, QKEY)
        sender.qp.wr_set_sge(sender.sge(length))
        finish()
    assert succeeded(receiver.cq).byte_len == GRH_SIZE + 2


@pytest.mark.parametrize(
    "steps",
    [
        lambda side: side.qp.wr_send(),
        lambda side: side.qp.wr_complete(),
        lambda side: (side.qp.wr_start(), side.qp.wr_start()),
        lambda side: (side.qp.wr_start(), side.qp.wr_set_sge(side.sge())),
        lambda side: (side.qp.wr_start(), side.qp.wr_rdma_read(0, 0), side.qp.wr_complete()),
        lambda side: (side.qp.wr_start(), side.qp.wr_send(), side.qp.wr_complete()),
        lambda side: (side.qp.wr_start(), side.qp.wr_send(), side.qp.wr_set_sge_list(2, [side.sge()])),
        lambda side: (side.qp.wr_start(), side.qp.wr_send(), side.qp.wr_set_inline_data(0, 8)),
        lambda side: (side.qp.wr_start(), side.send(b"x")),
    ],
)
def test_misuse_of_a_batch_raises_and_leaves_the_qp_usable(make_pair, steps):
    sender, receiver = make_pair(e.IBV_QPT_UD, operations=e.IBV_QP_EX_WITH_SEND)
    with pytest.raises(PyverbsError):
        steps(sender)
    sender.qp.wr_abort()
    receiver.post_recv()
    sender.send(b"ok")
    assert succeeded(receiver.cq).byte_len == GRH_SIZE + 2


def test_full_queue_says_so(pair):
    with pytest.raises(PyverbsRDMAError, match="queue") as caught:
        for _ in range(1000):
            pair[0].post_recv()
    assert caught.value.error_code == errno.ENOMEM
