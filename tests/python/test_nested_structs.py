"""Structs within structs: a copy to a program that keeps one, and the original to an assignment."""

import pytest
from rdma import connection_attr

import pyverbs.enums as e
from pyverbs.addr import AHAttr
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QPAttr, QPCap, QPInitAttr, QPInitAttrEx


def test_an_assignment_through_a_member_changes_the_original():
    attr = QPAttr()
    attr.ah_attr.port_num = 1
    attr.ah_attr.dlid = 7
    attr.ah_attr.dlid += 1
    attr.ah_attr.dgid = "::1"
    attr.alt_ah_attr.sl = 3
    assert (attr.ah_attr.port_num, attr.ah_attr.dlid, attr.ah_attr.sl, attr.alt_ah_attr.sl) == (1, 8, 0, 3)
    assert attr.ah_attr.dgid.endswith(":0001")


@pytest.mark.parametrize("kind", [QPAttr, QPInitAttr, QPInitAttrEx])
def test_the_same_goes_for_a_capacity(kind):
    attr = kind()
    attr.cap.max_send_wr = 64
    assert attr.cap.max_send_wr == 64
    assert isinstance(attr.cap, QPCap)
    assert repr(attr.cap).startswith("QPCap(max_send_wr=64,")


def test_a_member_is_of_the_very_class():
    assert type(QPAttr().ah_attr) is AHAttr
    assert type(QPInitAttr().cap) is QPCap


def test_a_member_that_is_kept_is_a_copy():
    attr = QPAttr()
    attr.ah_attr = AHAttr(port_num=1)
    alternative = attr.ah_attr
    alternative.port_num = 2
    attr.alt_ah_attr = alternative
    del alternative
    assert (attr.ah_attr.port_num, attr.alt_ah_attr.port_num) == (1, 2)

    before = attr.ah_attr
    attr.ah_attr.port_num = 3
    assert before.port_num == 1


def test_a_value_that_does_not_fit_changes_nothing():
    attr = QPAttr()
    with pytest.raises(OverflowError):
        attr.ah_attr.port_num = 256
    assert attr.ah_attr.port_num == 0


def test_an_error_says_which_route_is_wrong(make_side):
    side = make_side()
    with pytest.raises(PyverbsRDMAError, match="in ah_attr, there is no port 0"):
        side.qp.to_rtr(QPAttr())
    attr = connection_attr(side.ctx, side.qp.qp_num)
    attr.ah_attr.sgid_index = min(side.ctx.query_port(1).gid_tbl_len - 1, 255)
    with pytest.raises(PyverbsRDMAError, match=r"in ah_attr, GID slot .* is empty.*RoCE v2"):
        side.qp.to_rtr(attr)
    assert side.qp.qp_state == e.IBV_QPS_INIT
