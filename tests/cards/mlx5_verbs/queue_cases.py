"""pyverbs' mlx5 QPs, CQs and keys. test_mlx5_library.py runs this on the card."""

import errno
import struct

import pytest
from mlx5_rig import ACCESS, DC_KEY, Rig, until

import pyverbs.enums as e
from pyverbs.cq import CQ, CqInitAttrEx
from pyverbs.providers.mlx5 import mlx5_enums as dv
from pyverbs.providers.mlx5.mlx5dv import (
    Mlx5CQ,
    Mlx5DCIStreamInitAttr,
    Mlx5DVCQInitAttr,
    Mlx5DVDCInitAttr,
    Mlx5DVQPInitAttr,
    Mlx5QP,
    Wqe,
    WqeCtrlSeg,
    WqeDataSeg,
)
from pyverbs.providers.mlx5.mlx5dv_mkey import (
    Mlx5Mkey,
    Mlx5MkeyConfAttr,
    Mlx5MrInterleaved,
    Mlx5SigBlockAttr,
    Mlx5SigBlockDomain,
)
from pyverbs.providers.mlx5.mlx5dv_objects import Mlx5DvObj
from pyverbs.pyverbs_error import PyverbsRDMAError, PyverbsUserError
from pyverbs.wr import RecvWR, SendWR


@pytest.fixture
def rig():
    made = Rig()
    made.mr.write(bytes(range(256)), 256)
    yield made
    made.ctx.close()


def start(qp):
    qp.wr_start()
    qp.wr_flags = e.IBV_SEND_INLINE
    return qp


def finish_with_write(rig, qp, rkey, address, length):
    qp.wr_flags = e.IBV_SEND_SIGNALED
    qp.wr_rdma_write(rkey, address)
    qp.wr_set_sge(rig.sge(0, length))
    qp.wr_complete()
    return rig.status()


def new_key(rig):
    return Mlx5Mkey(rig.pd, dv.MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT, 3)


def test_dc_writes_and_refuses_requests_that_name_no_target(rig):
    initiator, target = rig.dc_pair()
    with pytest.raises(PyverbsRDMAError, match="has no target"):
        finish_with_write(rig, start(initiator), rig.mr.rkey, rig.mr.buf + 512, 8)
    with pytest.raises(PyverbsRDMAError, match="only batches"):
        initiator.post_send(SendWR(num_sge=1, sg=[rig.sge(0, 8)]))
    with pytest.raises(PyverbsUserError, match="ready in RTR"):
        target.to_rts(rig.qp_attr())

    initiator.wr_start()
    initiator.wr_flags = e.IBV_SEND_SIGNALED
    initiator.wr_rdma_write(rig.mr.rkey, rig.mr.buf + 1024)
    initiator.wr_set_dc_addr(rig.ah, target.qp_num, DC_KEY)
    with pytest.raises(PyverbsRDMAError, match="has its target already"):
        initiator.wr_set_dc_addr(rig.ah, target.qp_num, DC_KEY)
    initiator.wr_set_sge(rig.sge(1, 3))
    initiator.wr_complete()
    assert rig.status() == e.IBV_WC_SUCCESS
    assert (rig.mr.read(4, 1024), rig.mr.read(8, 512)) == (b"\1\2\3\0", bytes(8))


def test_only_a_dc_initiator_takes_a_target(rig):
    qp = start(rig.looped())
    qp.wr_rdma_write(0, 0)
    with pytest.raises(PyverbsRDMAError, match="only a request on a DC initiator"):
        qp.wr_set_dc_addr(rig.ah, 1, 1)


def test_streams_share_their_place_with_the_key():
    attr = Mlx5DVQPInitAttr(dc_init_attr=Mlx5DVDCInitAttr(dci_streams=Mlx5DCIStreamInitAttr(2, 1)))
    assert attr.dci_streams == {"log_num_concurent": 2, "log_num_errored": 1}
    attr.dci_streams = {"log_num_concurent": 0, "log_num_errored": 0}
    assert attr.dct_access_key == 0 and "DCI" in str(attr)
    with pytest.raises(OverflowError):
        Mlx5DCIStreamInitAttr(256)


def test_a_key_scatters_by_either_layout_and_either_form(rig):
    qp, key = rig.looped(), new_key(rig)
    start(qp).wr_mr_list(key, ACCESS, [rig.sge(1000, 2), rig.sge(2000, 2)])
    assert finish_with_write(rig, qp, key.rkey, 0, 4) == e.IBV_WC_SUCCESS
    assert (rig.mr.read(3, 1000), rig.mr.read(3, 2000)) == (b"\0\1\0", b"\2\3\0")

    start(qp).wr_mkey_configure(key, 1, Mlx5MkeyConfAttr())
    qp.wr_set_mkey_layout_interleaved(3, [Mlx5MrInterleaved(rig.mr.buf + 3000, 2, 1, rig.mr.lkey)])
    assert finish_with_write(rig, qp, key.rkey, 0, 6) == e.IBV_WC_SUCCESS
    assert rig.mr.read(9, 3000) == bytes([0, 1, 0, 2, 3, 0, 4, 5, 0])


def test_a_refused_layout_leaves_the_batch_as_it_was(rig):
    qp, key = rig.looped(), new_key(rig)
    start(qp).wr_mr_list(key, ACCESS, [rig.sge(1000, 4)])
    with pytest.raises(PyverbsRDMAError, match="5 entries"):
        qp.wr_mr_list(key, ACCESS, [rig.sge(0, 1)] * 5)
    with pytest.raises(PyverbsRDMAError, match="cannot have the access"):
        qp.wr_mr_list(key, e.IBV_ACCESS_MW_BIND, [rig.sge(0, 1)])
    with pytest.raises(PyverbsRDMAError, match="a stride"):
        qp.wr_mr_interleaved(key, ACCESS, 1, [])
    assert finish_with_write(rig, qp, key.rkey, 0, 4) == e.IBV_WC_SUCCESS
    assert rig.mr.read(4, 1000) == bytes(range(4))


def test_setters_must_be_as_many_as_announced(rig):
    qp, key = rig.looped(), new_key(rig)
    start(qp).wr_mkey_configure(key, 2, Mlx5MkeyConfAttr())
    qp.wr_set_mkey_access_flags(ACCESS)
    with pytest.raises(PyverbsRDMAError, match="fewer setters"):
        qp.wr_complete()
    key.close()
    with pytest.raises(PyverbsRDMAError, match="no key is being configured"):
        start(qp).wr_set_mkey_layout_list([rig.sge(0, 8)])
    assert finish_with_write(rig, qp, rig.mr.rkey, rig.mr.buf + 512, 8) == e.IBV_WC_SUCCESS


def test_a_key_may_be_closed_between_its_setters(rig):
    qp, key = rig.looped(), new_key(rig)
    start(qp).wr_mkey_configure(key, 1, Mlx5MkeyConfAttr())
    key.close()
    qp.wr_set_mkey_layout_list([rig.sge(0, 8)])
    qp.wr_complete()
    assert rig.status() != e.IBV_WC_SUCCESS


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda rig, qp, key: qp.wr_mr_list(key, ACCESS, [rig.sge(0, 1)] * 5), PyverbsRDMAError, "5 entries"),
        (lambda rig, qp, key: qp.wr_mr_list(key, ACCESS, [1]), TypeError, "SGE"),
        (lambda rig, qp, key: qp.wr_mr_list(rig.mr, ACCESS, []), TypeError, "Mlx5Mkey"),
        (
            lambda rig, qp, key: qp.wr_mr_interleaved(key, 0, 1, [rig.sge(0, 1)]),
            TypeError,
            "Mlx5MrInterleaved",
        ),
        (lambda rig, qp, key: qp.wr_mr_interleaved(key, 0, 1, []), PyverbsRDMAError, "a stride"),
        (
            lambda rig, qp, key: qp.wr_mkey_configure(key, 256, Mlx5MkeyConfAttr()),
            OverflowError,
            "num_setters",
        ),
        (lambda rig, qp, key: qp.wr_raw_wqe(Wqe([WqeCtrlSeg(ds=4)])), PyverbsRDMAError, "says 64"),
        (lambda rig, qp, key: qp.wr_raw_wqe(Wqe([])), PyverbsRDMAError, "control segment"),
        (lambda rig, qp, key: qp.wr_memcpy(0, 0, 0, 0, 0), PyverbsRDMAError, "one byte"),
        (lambda rig, qp, key: qp.cancel_posted_send_wrs(1), PyverbsUserError, "batch is open"),
        (lambda rig, qp, key: key.mkey_check(), PyverbsRDMAError, "no block signature"),
        (lambda rig, qp, key: Wqe(["text"]), TypeError, "WqeSeg"),
        (lambda rig, qp, key: Wqe([WqeDataSeg()], 8), PyverbsUserError, "not mapped"),
        (lambda rig, qp, key: WqeCtrlSeg(qp_num=1 << 24), OverflowError, "24 bits"),
        (lambda rig, qp, key: Mlx5DvObj(dv.MLX5DV_OBJ_QP, pd=rig.pd), PyverbsUserError, "obj_type"),
    ],
)
def test_bad_arguments_are_named(rig, call, error, words):
    with pytest.raises(error, match=words):
        call(rig, start(rig.looped()), new_key(rig))


def test_a_signature_needs_its_attributes_and_a_key_for_it(rig):
    qp = start(rig.looped())
    qp.wr_mkey_configure(new_key(rig), 1, Mlx5MkeyConfAttr())
    with pytest.raises(PyverbsRDMAError, match="T10-DIF or its CRC"):
        qp.wr_set_mkey_sig_block(Mlx5SigBlockAttr(wire=Mlx5SigBlockDomain()))


def test_a_copy_needs_a_qp_that_was_made_for_it(rig):
    with pytest.raises(PyverbsRDMAError, match="copy") as refusal:
        start(rig.looped(dv.MLX5DV_QP_EX_WITH_RAW_WQE)).wr_memcpy(
            rig.mr.lkey, rig.mr.buf + 8, rig.mr.lkey, rig.mr.buf, 8
        )
    assert refusal.value.error_code == errno.EOPNOTSUPP


def test_a_hand_made_entry_runs_and_its_completion_stays_readable(rig):
    rig.cq = Mlx5CQ(
        rig.ctx, CqInitAttrEx(), Mlx5DVCQInitAttr(dv.MLX5DV_CQ_INIT_ATTR_MASK_CQE_SIZE, cqe_size=128)
    )
    qp = start(rig.looped())
    control = WqeCtrlSeg(0, dv.MLX5_OPCODE_RDMA_WRITE, 0, qp.qp_num, dv.MLX5_WQE_CTRL_CQ_UPDATE, 3)
    assert control.qpn_ds == qp.qp_num << 8 | 3
    remote = struct.pack(">QI4x", rig.mr.buf + 512, rig.mr.rkey)
    qp.wr_raw_wqe(Wqe([control, remote, WqeDataSeg(4, rig.mr.lkey, rig.mr.buf + 4)]))
    qp.wr_complete()
    until(lambda: rig.cq.start_poll() == 0)
    rig.cq.end_poll()
    assert (rig.cq.status, rig.cq.read_opcode()) == (e.IBV_WC_SUCCESS, dv.MLX5DV_WC_RAW_WQE)
    assert rig.mr.read(4, 512) == b"\4\5\6\7"
    assert Mlx5DvObj(dv.MLX5DV_OBJ_CQ, cq=rig.cq).dvcq.cqe_size == 128


def test_the_last_entry_stays_readable_past_an_earlier_copy(rig):
    rig.cq = cq = Mlx5CQ(rig.ctx, CqInitAttrEx(wc_flags=e.IBV_WC_EX_WITH_BYTE_LEN), Mlx5DVCQInitAttr())
    qp = rig.looped()
    for length in 100, 200:
        qp.post_recv(RecvWR(sg=[rig.sge(512, 512)]))
        qp.post_send(SendWR(sg=[rig.sge(0, length)], send_flags=0))
        until(lambda: cq.start_poll() == 0)
        if length == 100:
            CQ(rig.ctx, 1).close()  # which pauses the poll, and so copies the entry
        cq.end_poll()
        assert cq.read_byte_len() == length


def test_a_qp_needs_no_attributes_of_mlx5(rig):
    assert Mlx5QP(rig.ctx, rig.init_attr(e.IBV_QPT_RC, 0), None).qp_state == e.IBV_QPS_RESET
    with pytest.raises(PyverbsRDMAError, match="DC attributes"):
        Mlx5QP(rig.ctx, rig.init_attr(e.IBV_QPT_DRIVER, 0), None)
