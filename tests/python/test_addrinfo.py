"""AddrInfo.get_addrinfo, and name resolution on a CMID."""

import errno

import pytest
from cm_peers import endpoint, join, queues
from rdma import PATIENCE, on_soft_engine

import pyverbs.cm_enums as ce
from pyverbs.cmid import CMID, AddrInfo, CMEvent, CMEventChannel
from pyverbs.pyverbs_error import PyverbsError, PyverbsRDMAError


def bound_to(address):
    with CMID(creator=address) as cmid:
        return cmid.local_address


@pytest.fixture
def channel(own_ip):
    """On a stack that can resolve names on an id. Any other must say that it cannot."""
    with CMEventChannel() as events:
        try:
            with CMID(creator=events) as probe:
                probe.resolve_addrinfo(own_ip, 1)
        except PyverbsRDMAError as error:
            if error.error_code != errno.EOPNOTSUPP or on_soft_engine():
                raise
            pytest.skip("librdmacm or the kernel is too old")
        yield events


def test_an_empty_addrinfo_is_filled_in_later(own_ip):
    address = AddrInfo()
    address.get_addrinfo(src=own_ip, src_service="7473", flags=ce.RAI_PASSIVE, port_space=ce.RDMA_PS_TCP)
    assert bound_to(address) == (own_ip, 7473)
    with pytest.raises(PyverbsError, match="nameless"):
        address.get_addrinfo("nameless", None, "1", None, 0, ce.RAI_PASSIVE | ce.RAI_NUMERICHOST)
    assert bound_to(address) == (own_ip, 7473)
    address.close()
    address.get_addrinfo(own_ip.encode(), src_service=7474, flags=ce.RAI_PASSIVE | ce.RAI_DNS)
    assert bound_to(address) == (own_ip, 7474)


@pytest.mark.skipif(not on_soft_engine(), reason="the kernel has AF_IB")
def test_a_gid_names_a_port_of_the_soft_device(ctx):
    address = AddrInfo(src=ctx.query_gid(1, 0).gid, port_space=ce.RDMA_PS_IB, flags=ce.RAI_PASSIVE)
    with CMID(creator=address) as cmid:
        assert cmid.dev_name == ctx.name


@pytest.mark.rdma_strict_off("loopback-listener")
def test_the_result_comes_as_an_event_and_serves_to_listen(channel, own_ip):
    cmid = CMID(creator=channel)
    cmid.resolve_addrinfo(node=own_ip, service="0", port_space=ce.RDMA_PS_TCP, flags=ce.RAI_PASSIVE)
    event = CMEvent(channel, timeout=PATIENCE)
    assert (event.event_type, event.id) == (ce.RDMA_CM_EVENT_ADDRINFO_RESOLVED, cmid)
    assert event.event_str() == "RDMA_CM_EVENT_ADDRINFO_RESOLVED"
    with CMID(creator=cmid.query_addrinfo(), qp_init_attr=queues()) as listener:
        listener.listen()
        with endpoint(*listener.local_address) as client, join(client, listener) as server:
            assert server.local_address == listener.local_address
    with pytest.raises(PyverbsRDMAError) as caught:
        cmid.query_addrinfo()
    assert caught.value.error_code == errno.ENOENT


@pytest.mark.parametrize(("node", "flags"), [(None, ce.RAI_SA | ce.RAI_DNS), ("127.0.0.1", ce.RAI_SA)])
def test_the_subnet_administrator_takes_no_host_and_no_second_resolver(channel, node, flags):
    for resolve in CMID(creator=channel).resolve_addrinfo, AddrInfo:
        with pytest.raises(PyverbsRDMAError) as caught:
            resolve(node=node, service="1", flags=flags)
        assert caught.value.error_code == errno.EOPNOTSUPP
