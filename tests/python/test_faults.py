"""Rehearsing failures from Python."""

import errno

import pytest
from rdma import PATIENCE, completions, succeeded

import pyverbs.enums as e
import verbsmith
from pyverbs.mr import MR
from pyverbs.pyverbs_error import PyverbsRDMAError


@pytest.fixture
def soft_only():
    if verbsmith.driver_name() != "soft":
        pytest.skip("only the soft device fails on request")


def test_bad_rule_or_driver_is_refused():
    is_soft = verbsmith.driver_name() == "soft"
    with pytest.raises(PyverbsRDMAError) as caught:
        verbsmith.Faults("melt" if is_soft else "drop")
    assert caught.value.error_code == (errno.EINVAL if is_soft else errno.EOPNOTSUPP)


def test_verb_fails_only_while_the_rule_is_in_force(soft_only, pd):
    with verbsmith.Faults("verb:name=ibv_reg_mr") as faults, pytest.raises(PyverbsRDMAError) as caught:
        MR(pd, 8)
    assert (caught.value.error_code, faults.hits) == (errno.EIO, 1)
    assert MR(pd, 8).length == 8


def test_chosen_request_fails(soft_only, pair):
    sender, receiver = pair
    receiver.post_recv()
    with verbsmith.Faults("fail:nth=2,status=REM_ACCESS_ERR"):
        sender.send(b"x")
        succeeded(sender.cq)
        sender.send(b"y")
        assert completions(sender.cq, 1)[0].status == e.IBV_WC_REM_ACCESS_ERR


def test_port_goes_down_and_up(soft_only, ctx):
    with verbsmith.Faults("port-down"):
        assert ctx.get_async_event(PATIENCE).event_type == e.IBV_EVENT_PORT_ERR
    assert ctx.get_async_event(PATIENCE).event_type == e.IBV_EVENT_PORT_ACTIVE
