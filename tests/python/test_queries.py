"""What devices report, and how it prints."""

import errno
import json

import pytest
from rdma import QKEY, ipv4_gid, skip_if_unsupported

import pyverbs.enums as e
from pyverbs import device, utils
from pyverbs.addr import GID
from pyverbs.cq import cqe_flags_to_str, cqe_opcode_to_str
from pyverbs.fork import is_fork_initialized
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QPAttr
from pyverbs.wr import send_flags_to_str


def test_device_list_agrees_with_the_queries(ctx):
    listed, attr, attr_ex = device.get_device_list()[0], ctx.query_device(), ctx.query_device_ex()
    assert (listed.name.decode(), listed.guid) == (ctx.name, utils.be64toh(attr.node_guid))
    assert device.guid_to_hex(listed.guid) in str(listed)
    assert attr_ex.orig_attr.to_dict() == attr.to_dict()
    assert (
        json.loads(json.dumps(attr_ex.to_dict()))["odp_caps"]["xrc_odp_caps"] == attr_ex.odp_caps.xrc_odp_caps
    )
    assert "IBV_ATOMIC_" in str(attr_ex)
    assert is_fork_initialized() in list(e.ibv_fork_status)


def test_port_and_its_tables(ctx):
    assert "Active (4)" in str(ctx.query_port(1))
    assert ctx.get_pkey_index(1, ctx.query_pkey(1, 0)) == 0
    index = ipv4_gid(ctx)[0]
    entry = ctx.query_gid_ex(1, index)
    assert ctx.query_gid(1, index) == GID(utils.gid_str(entry.gid_subnet_prefix, entry.gid_interface_id))
    assert ctx.query_gid_type(1, index) == e.IBV_GID_TYPE_SYSFS_ROCE_V2
    with pytest.raises(PyverbsRDMAError) as caught:
        ctx.query_gid_table(0)
    assert caught.value.error_code == -errno.EINVAL


def test_clock_moves_forward(ctx, cq):
    """An emulated card sees a reading of its clock only on a context that has a CQ."""
    with skip_if_unsupported():
        first = ctx.query_rt_values_ex()
    assert ctx.query_rt_values_ex() > first


def test_qp_reports_what_was_set(make_pair):
    side = make_pair(e.IBV_QPT_UD)[0]
    attr, init_attr = side.qp.query(e.IBV_QP_STATE | e.IBV_QP_QKEY | e.IBV_QP_CAP)
    assert (attr.qp_state, attr.qkey, init_attr.send_cq) == (e.IBV_QPS_RTS, QKEY, side.cq)
    assert init_attr.cap.max_recv_wr >= 128
    assert "IBV_QPS_RTS" in str(side.qp)


def test_nested_struct_is_read_as_a_copy():
    attr = QPAttr()
    route = attr.ah_attr
    route.dlid = 7
    assert attr.ah_attr.dlid == 0
    attr.ah_attr = route
    assert attr.ah_attr.dlid == 7


@pytest.mark.parametrize(
    ("function", "value", "words"),
    [
        (device.guid_format, int.from_bytes(bytes(range(1, 9)), "little"), "0102:0304:0506:0708"),
        (device.translate_mtu, 3, "1024 (3)"),
        (device.translate_mtu, 6, "Invalid MTU (6)"),
        (device.translate_node_type, 1, "CA"),
        (device.phys_state_to_str, 5, "Link up (5)"),
        (device.width_to_str, 2, "4X (2)"),
        (device.speed_to_str, 32, "25.0 Gbps (32)"),
        (device.translate_port_cap_flags, 6, "\n  IBV_PORT_SM\n  IBV_PORT_NOTICE_SUP\n  "),
        (device.translate_event_type, 9, "IBV_EVENT_PORT_ACTIVE"),
        (utils.qp_type_to_str, 8, "Raw Packet"),
        (utils.qp_state_to_str, 9, "Unknown (9)"),
        (utils.access_flags_to_str, 5, "Local write Remote read "),
        (utils.gid_str_to_array, "fe80::1", ["fe", "80", *["00"] * 13, "01"]),
        (cqe_opcode_to_str, 128, "Receive"),
        (cqe_flags_to_str, 3, "GRH With immediate "),
        (send_flags_to_str, 3, "IBV_SEND_FENCE IBV_SEND_SIGNALED "),
    ],
)
def test_words(function, value, words):
    assert function(value) == words
