"""Posting from arrays and polling into one."""

import array
import errno

import numpy as np
import pytest
from rdma import GRH_SIZE, QKEY, completions, until

import pyverbs.enums as e
from pyverbs.cq import WC, WC_DTYPE
from pyverbs.pyverbs_error import PyverbsRDMAError, PyverbsUserError


def collect(cq, count):
    entries, filled = np.zeros(count, WC_DTYPE), 0

    def is_full():
        nonlocal filled
        filled += cq.poll_into(entries[filled:])
        return filled == count

    until(is_full)
    assert not entries["status"].any()
    return entries


def test_dtype_is_the_c_struct():
    values = {name: number for number, name in enumerate(WC_DTYPE["names"], start=1)}
    (entry,) = np.frombuffer(WC(**values)._raw_(), WC_DTYPE)
    assert dict(zip(entry.dtype.names, entry.tolist(), strict=True)) == values == WC(**values).to_dict()


@pytest.mark.parametrize("qp_type", [e.IBV_QPT_RC, e.IBV_QPT_UD])
def test_sends_from_columns_of_any_integer_type(make_pair, qp_type):
    sender, receiver = make_pair(qp_type)
    sender.mr.write(b"abcdefgh")
    slots = receiver.mr.buf + 64 * np.arange(4)
    assert (
        receiver.qp.post_recv_many(
            slots, 64, np.uint32(receiver.mr.lkey), wr_id=array.array("h", [5, 6, 7, 8])
        )
        == 4
    )
    table = np.array(
        [(sender.mr.buf + row, row + 1) for row in range(4)], [("addr", "u8"), ("length", "u1")]
    )[::-1]
    destination = {"ah": sender.ah, "remote_qpn": sender.peer_qp_num, "remote_qkey": QKEY}
    assert sender.qp.post_send_many(table["addr"], table["length"], sender.mr.lkey, **destination) == 4
    received, offset = collect(receiver.cq, 4), GRH_SIZE if sender.ah else 0
    assert received["wr_id"].tolist() == [5, 6, 7, 8]
    assert (received["byte_len"] - offset).tolist() == [4, 3, 2, 1]
    assert [receiver.mr.read(4, 64 * row + offset).rstrip(b"\0") for row in range(4)] == [
        b"defg",
        b"cde",
        b"bc",
        b"a",
    ]


def test_write_then_read(pair):
    local, remote = pair
    local.mr.write(b"data")
    local.qp.post_send_many(
        np.array([local.mr.buf, local.mr.buf + 8]),
        4,
        local.mr.lkey,
        wr_id=np.array([1, 2]),
        opcode=np.array([e.IBV_WR_RDMA_WRITE, e.IBV_WR_RDMA_READ]),
        remote_addr=remote.mr.buf,
        rkey=remote.mr.rkey,
    )
    assert collect(local.cq, 2)["opcode"].tolist() == [e.IBV_WC_RDMA_WRITE, e.IBV_WC_RDMA_READ]
    assert local.mr.read(4, 8) == b"data"


@pytest.mark.parametrize(
    ("columns", "error", "message"),
    [
        ({"length": np.array([1, -1])}, OverflowError, r"length\[1\]"),
        ({"length": np.array([1, -1], "i1")}, OverflowError, r"length\[1\]"),
        ({"length": np.array([1, 2**32])}, OverflowError, r"length\[1\]"),
        ({"length": np.ones(3, int)}, ValueError, "length has 3 rows"),
        ({"length": np.ones(2)}, TypeError, "integers"),
        ({"length": np.ones((2, 1), int)}, TypeError, "one-dimensional"),
        ({"length": np.ones(2, np.dtype(int).newbyteorder())}, TypeError, "native"),
        ({"length": [1, 1]}, TypeError, "length must be"),
        ({"opcode": e.IBV_WR_TSO}, PyverbsUserError, "opcode"),
    ],
)
def test_bad_column_posts_nothing(pair, columns, error, message):
    sender, receiver = pair
    receiver.post_recv()
    with pytest.raises(error, match=message):
        sender.qp.post_send_many(
            **{"addr": np.full(2, sender.mr.buf), "length": 1, "lkey": sender.mr.lkey} | columns
        )
    assert sender.qp.post_send_many(np.array([], int), 1, sender.mr.lkey) == 0
    sender.send(b"seven..")
    assert completions(receiver.cq, 1)[0].byte_len == 7


def test_full_queue_names_the_row(pair):
    side = pair[0]
    depth = side.qp.query(e.IBV_QP_CAP)[0].cap.max_recv_wr
    with pytest.raises(PyverbsRDMAError, match="queue") as caught:
        side.qp.post_recv_many(np.full(depth + 5, side.mr.buf), 8, side.mr.lkey)
    assert (caught.value.error_code, caught.value.position) == (errno.ENOMEM, depth)


@pytest.mark.parametrize(
    "entries",
    [bytes(48), bytearray(47), np.zeros(6), np.zeros(4, WC_DTYPE)[::2], memoryview(bytearray(49))[1:], None],
)
def test_poll_refuses_an_unfit_array(cq, entries):
    with pytest.raises((TypeError, ValueError, BufferError)):
        cq.poll_into(entries)
