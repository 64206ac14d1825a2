"""Rehearsing failures from Python."""

import errno

import pytest
from rdma import PATIENCE, completions, connection_attr, succeeded

import pyverbs.enums as e
import verbsmith
from pyverbs.device import Context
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


@pytest.mark.parametrize(
    ("rule", "status", "hits"),
    [
        ("drop:nth=1", e.IBV_WC_SUCCESS, 1),
        ("drop", e.IBV_WC_RETRY_EXC_ERR, 3),
        ("delay:ms=2,nth=1", e.IBV_WC_SUCCESS, 1),
        ("duplicate:nth=1", e.IBV_WC_SUCCESS, 1),
        ("rnr:nth=1,count=2", e.IBV_WC_SUCCESS, 2),
        ("rnr", e.IBV_WC_RNR_RETRY_EXC_ERR, 3),
        ("port-down", e.IBV_WC_RETRY_EXC_ERR, 1),
        ("remove-device:nth=1", e.IBV_WC_WR_FLUSH_ERR, 1),
    ],
)
@pytest.mark.rdma_strict_off("late-completions")
def test_a_send_meets_each_kind(soft_only, make_side, rule, status, hits):
    sender, receiver = make_side(), make_side()
    attr = connection_attr(sender.ctx, receiver.qp.qp_num)
    attr.timeout, attr.retry_cnt, attr.rnr_retry = 14, 2, 2
    sender.qp.to_rts(attr)
    receiver.connect(sender)
    receiver.post_recv()
    receiver.post_recv()
    with verbsmith.Faults(rule) as faults:
        sender.send(b"x")
        assert completions(sender.cq, 1)[0].status == status
    arrived = [done for done in receiver.cq.poll(2)[1] if done.status == e.IBV_WC_SUCCESS]
    assert (faults.hits, len(arrived)) == (hits, status == e.IBV_WC_SUCCESS)


def test_a_removed_device_is_dead_until_it_is_opened_anew(soft_only, device_name, ctx):
    with verbsmith.Faults("remove-device"):
        assert ctx.get_async_event(PATIENCE).event_type == e.IBV_EVENT_DEVICE_FATAL
        with pytest.raises(PyverbsRDMAError):
            Context(name=device_name)
    with pytest.raises(PyverbsRDMAError, match="removed"):
        ctx.query_port(1)
    assert Context(name=device_name).query_port(1).state == e.IBV_PORT_ACTIVE


@pytest.mark.rdma_strict_off("late-completions", "empty-sge")
def test_a_seed_repeats(soft_only, make_pair):
    def arrivals(seed):
        sender, receiver = make_pair(e.IBV_QPT_UD)
        with verbsmith.Faults("drop:rate=0.3", seed):
            for number in range(100):
                receiver.post_recv()
                sender.send(b"", opcode=e.IBV_WR_SEND_WITH_IMM, imm_data=number)
        return [done.imm_data for done in receiver.cq.poll(100)[1]]

    assert arrivals(1) == arrivals(1) != arrivals(2)
