"""CMIDs on an event channel."""

import select

import pytest
from cm_peers import passive_address, queues
from rdma import GRH_SIZE, PATIENCE, succeeded

import pyverbs.cm_enums as ce
import pyverbs.enums as e
from pyverbs.addr import AH
from pyverbs.cmid import CMID, AddrInfo, CMEvent, CMEventChannel, ConnParam, JoinMCAttrEx, UDParam
from pyverbs.cq import CQ
from pyverbs.pyverbs_error import PyverbsRDMAError, PyverbsUserError
from pyverbs.qp import ECE, QP, QPCap, QPInitAttr
from pyverbs.wr import RecvWR, SendWR

# The soft device's own address is a loopback one.
pytestmark = pytest.mark.rdma_strict_off("loopback-listener")


@pytest.fixture
def make_id():
    """Makes CMIDs, each on a channel of its own."""
    channels = []

    def make(port_space=ce.RDMA_PS_TCP):
        channels.append(CMEventChannel())
        return CMID(creator=channels[-1], port_space=port_space)

    yield make
    for channel in channels:
        channel.close()


@pytest.fixture
def make_route(make_id, own_ip):
    """Makes a listener, and a CMID that is ready to connect to it."""

    def make(port_space=ce.RDMA_PS_TCP):
        listener, client = make_id(port_space), make_id(port_space)
        listener.bind_addr(passive_address(own_ip, port_space=port_space))
        listener.listen()
        client.resolve_addr(AddrInfo(dst=own_ip, dst_service=listener.local_address[1]))
        expect(client, ce.RDMA_CM_EVENT_ADDR_RESOLVED)
        client.resolve_route()
        expect(client, ce.RDMA_CM_EVENT_ROUTE_RESOLVED)
        return listener, client

    return make


def expect(cmid, event_type):
    event = CMEvent(cmid.event_channel, timeout=PATIENCE)
    assert event.event_type == event_type, str(event)
    return event


def take_request(listener):
    return CMID(creator=expect(listener, ce.RDMA_CM_EVENT_CONNECT_REQUEST), listen_id=listener)


def test_events_lead_to_their_ids(make_route):
    listener, client = make_route()
    client.create_qp(queues())
    client.set_option(ce.RDMA_OPTION_ID, ce.RDMA_OPTION_ID_ACK_TIMEOUT, 21, 1)
    param = ConnParam()
    param.set_private_data(b"hello")
    client.connect(param)

    assert select.select([listener.event_channel], [], [], PATIENCE)[0]
    request = expect(listener, ce.RDMA_CM_EVENT_CONNECT_REQUEST)
    assert (request.id, request.listen_id) == (None, listener)
    assert request.event_str() == "RDMA_CM_EVENT_CONNECT_REQUEST"
    server = CMID(creator=request, listen_id=listener)
    with pytest.raises(PyverbsUserError, match="unclaimed"):
        CMID(creator=request, listen_id=listener)
    request.ack_cm_event()
    request.ack_cm_event()
    assert request.private_data.rstrip(b"\0") == b"hello"
    server.create_qp(queues())
    server.accept()

    held = expect(client, ce.RDMA_CM_EVENT_ESTABLISHED)
    assert (held.id, expect(server, ce.RDMA_CM_EVENT_ESTABLISHED).id) == (client, server)
    attr, _ = client.query_qp(e.IBV_QP_TIMEOUT | e.IBV_QP_DEST_QPN)
    assert (attr.timeout, attr.dest_qp_num) == (21, server.qpn)
    client.close()
    expect(server, ce.RDMA_CM_EVENT_DISCONNECTED)


def test_a_rejection_has_a_status_and_data(make_route):
    listener, client = make_route()
    client.connect(ConnParam(qp_num=100))
    take_request(listener).reject(b"no")
    rejection = expect(client, ce.RDMA_CM_EVENT_REJECTED)
    assert (rejection.status, rejection.private_data) == (28, b"no".ljust(148, b"\0"))


def test_acknowledging_an_unclaimed_request_rejects_it(make_route):
    listener, client = make_route()
    client.connect(ConnParam(qp_num=101))
    request = expect(listener, ce.RDMA_CM_EVENT_CONNECT_REQUEST)
    request.ack_cm_event()
    expect(client, ce.RDMA_CM_EVENT_REJECTED)


def test_external_qps(make_route):
    def make_qp(cmid):
        cq = CQ(cmid.context, 4)
        return QP(cmid.pd, QPInitAttr(qp_type=e.IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap())), cq

    def make_ready(cmid, qp):
        for state in e.IBV_QPS_INIT, e.IBV_QPS_RTR, e.IBV_QPS_RTS:
            qp.modify(*cmid.init_qp_attr(state))

    listener, client = make_route()
    client_qp, _ = make_qp(client)
    client.set_local_ece(ECE(vendor_id=0x1234, options=5))
    client.connect(ConnParam(qp_num=client_qp.qp_num))
    server = take_request(listener)
    assert server.get_remote_ece().options == 5
    server_qp, server_cq = make_qp(server)
    make_ready(server, server_qp)
    server.accept(ConnParam(qp_num=server_qp.qp_num))
    expect(client, ce.RDMA_CM_EVENT_CONNECT_RESPONSE)
    make_ready(client, client_qp)
    client.establish()
    expect(server, ce.RDMA_CM_EVENT_ESTABLISHED)

    server_qp.post_recv(RecvWR(wr_id=9))
    client_qp.post_send(SendWR())
    assert succeeded(server_cq).wr_id == 9


def check_datagram(sender, peer, receiver):
    source, target = sender.reg_msgs(4), receiver.reg_msgs(GRH_SIZE + 4)
    source.write(b"data")
    receiver.post_recv(target)
    address = AH(sender.pd, attr=peer.ah_attr)
    sender.post_ud_send(source, address, peer.qp_num)
    assert sender.get_send_comp(timeout=PATIENCE).status == e.IBV_WC_SUCCESS
    assert receiver.get_recv_comp(timeout=PATIENCE).status == e.IBV_WC_SUCCESS
    assert target.read(4, GRH_SIZE) == b"data"


def test_datagram_service(make_route):
    listener, client = make_route(ce.RDMA_PS_UDP)
    client.create_qp(queues())
    client.connect()
    server = take_request(listener)
    server.create_qp(queues())
    server.accept()
    peer = UDParam(expect(client, ce.RDMA_CM_EVENT_ESTABLISHED))
    assert (peer.qp_num, peer.qkey) == (server.qpn, 0x01234567)
    check_datagram(client, peer, server)
    with pytest.raises(PyverbsRDMAError, match="address"):
        client.post_send(client.reg_msgs(4))


def test_multicast(make_id, own_ip):
    group = AddrInfo(src="239.1.2.4")
    member, sender = make_id(ce.RDMA_PS_UDP), make_id(ce.RDMA_PS_UDP)
    for cmid in member, sender:
        cmid.bind_addr(passive_address(own_ip))
        cmid.create_qp(queues())
    member.join_multicast(group)
    expect(member, ce.RDMA_CM_EVENT_MULTICAST_JOIN)
    mask = ce.RDMA_CM_JOIN_MC_ATTR_ADDRESS | ce.RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS
    sender.join_multicast(mc_attr=JoinMCAttrEx(group, mask, ce.RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER))
    check_datagram(sender, UDParam(expect(sender, ce.RDMA_CM_EVENT_MULTICAST_JOIN)), member)
    member.leave_multicast(group)
    with pytest.raises(PyverbsRDMAError, match="leave"):
        member.leave_multicast(group)
    with pytest.raises(PyverbsUserError, match="addr"):
        member.join_multicast()


def test_closing_a_channel_closes_its_ids(make_id):
    cmid = make_id()
    channel = cmid.event_channel
    with pytest.raises(TimeoutError):
        CMEvent(channel, timeout=0)
    channel.close()
    for call in cmid.listen, channel.fileno, lambda: CMEvent(channel), lambda: CMID(creator=channel):
        with pytest.raises(PyverbsUserError, match="closed"):
            call()


@pytest.mark.parametrize(
    "call",
    [
        lambda cmid: cmid.resolve_route(),
        lambda cmid: cmid.connect(),
        lambda cmid: cmid.accept(),
        lambda cmid: cmid.reject(),
        lambda cmid: cmid.establish(),
        lambda cmid: cmid.disconnect(),
        lambda cmid: cmid.get_request(),
        lambda cmid: cmid.create_qp(queues()),
        lambda cmid: cmid.query_qp(0),
        lambda cmid: cmid.init_qp_attr(e.IBV_QPS_RTR),
        lambda cmid: cmid.join_multicast(AddrInfo(src="239.1.2.4")),
        lambda cmid: cmid.leave_multicast(AddrInfo(src="239.1.2.4")),
        lambda cmid: cmid.set_option(ce.RDMA_OPTION_ID, 99, 1, 1),
    ],
)
def test_calls_on_a_fresh_id_raise(make_id, call):
    with pytest.raises(PyverbsRDMAError):
        call(make_id())
