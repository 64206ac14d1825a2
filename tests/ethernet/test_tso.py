"""TSO through the pyverbs names, with tshark as the judge of the frames."""

import ctypes
import errno
import multiprocessing
import os
import random
import re
import struct
import subprocess
import time
from dataclasses import dataclass
from itertools import pairwise

import pytest

import pyverbs.enums as e
import verbsmith
from pyverbs.cq import CQ
from pyverbs.device import Context, get_device_list
from pyverbs.flow import Flow, FlowAttr
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsRDMAError, PyverbsUserError
from pyverbs.qp import QPAttr, QPCap, QPEx, QPInitAttrEx
from pyverbs.spec import TcpUdpSpec
from pyverbs.wr import SGE, TSO, RecvWR, SendWR

os.environ.setdefault("VERBSMITH_FABRIC", f"pytest-{os.getpid()}")

PATIENCE = 60
SLOTS, SLOT_SIZE = 512, 2048
MAX_HEADER = 128
FLAGS = e.IBV_SEND_SIGNALED | e.IBV_SEND_IP_CSUM


def open_device():
    return Context(name=get_device_list()[0].name.decode())


@pytest.fixture(autouse=True)
def max_tso():
    if verbsmith.driver_name() != "soft" and "VERBSMITH_CARD" not in os.environ:
        pytest.skip("only the soft device loops raw frames back")
    with open_device() as context:
        return context.query_device_ex().tso_caps.max_tso


def header(port, *, ipv6=False, vlan=False, options=0, sequence=1, protocol=6):
    """Lengths and checksums are left at zero for the device."""
    ethernet = bytes.fromhex(
        "020000000002 020000000001" + ("81000005" if vlan else "") + ("86dd" if ipv6 else "0800")
    )
    if ipv6:
        ip = struct.pack(
            "!IHBB15sB15sB", 6 << 28, 0, protocol, 64, b"\x20\x01\x0d\xb8", 1, b"\x20\x01\x0d\xb8", 2
        )
    else:
        ip = struct.pack("!BBHHHBBHII", 0x45, 0, 0, 0xFFFE, 0x4000, 64, protocol, 0, 0xC6336401, 0xC6336402)
    tcp = struct.pack("!HHIIBBHI", 40000, port, sequence, 1, (5 + options) << 4, 0x18, 0xFFFF, 0)
    return ethernet + ip + tcp + b"\x01" * 4 * options


@dataclass
class Send:
    header: bytes
    payload: bytes
    mss: int

    @property
    def frame_count(self):
        return -(-len(self.payload) // self.mss)


class Endpoint:
    def __init__(self):
        self.context = open_device()
        self.pd = PD(self.context)
        self.cq = CQ(self.context, SLOTS)
        attributes = QPInitAttrEx(
            qp_type=e.IBV_QPT_RAW_PACKET,
            pd=self.pd,
            scq=self.cq,
            rcq=self.cq,
            cap=QPCap(max_send_wr=4, max_recv_wr=SLOTS, max_send_sge=3),
            max_tso_header=MAX_HEADER,
            send_ops_flags=e.IBV_QP_EX_WITH_TSO,
            comp_mask=e.IBV_QP_INIT_ATTR_PD
            | e.IBV_QP_INIT_ATTR_MAX_TSO_HEADER
            | e.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        )
        self.qp = QPEx(self.context, attributes, QPAttr())

    def wait(self):
        deadline = time.monotonic() + PATIENCE
        while not (found := self.cq.poll(1)[1]):
            assert time.monotonic() < deadline, "no completion"
        return found[0]


class Receiver(Endpoint):
    def __init__(self, port=None):
        super().__init__()
        self.memory = MR(self.pd, SLOTS * SLOT_SIZE, e.IBV_ACCESS_LOCAL_WRITE)
        for slot in range(SLOTS):
            self.post(slot)
        rule = FlowAttr(num_of_specs=1)
        rule.specs.append(TcpUdpSpec(e.IBV_FLOW_SPEC_TCP, dst_port=port))
        self.flow = Flow(self.qp, rule)

    def post(self, slot):
        entry = SGE(self.memory.buf + slot * SLOT_SIZE, SLOT_SIZE, self.memory.lkey)
        self.qp.post_recv(RecvWR(wr_id=slot, num_sge=1, sg=[entry]))

    def take(self, count):
        frames = []
        for _ in range(count):
            completion = self.wait()
            assert completion.status == e.IBV_WC_SUCCESS
            frames.append(self.memory.read(completion.byte_len, completion.wr_id * SLOT_SIZE))
            self.post(completion.wr_id)
        return frames


def post_request(qp, send, entries):
    request = SendWR(opcode=e.IBV_WR_TSO, num_sge=len(entries), sg=entries, send_flags=FLAGS)
    request.set_tso(TSO(send.header, len(send.header), send.mss))
    qp.post_send(request)


def post_extended(qp, send, entries):
    buffer = ctypes.create_string_buffer(send.header)
    qp.wr_start()
    qp.wr_flags = FLAGS
    qp.wr_send_tso(ctypes.addressof(buffer), len(send.header), send.mss)
    qp.wr_set_sge_list(len(entries), entries)
    qp.wr_complete()


both_calls = pytest.mark.parametrize("post", [post_request, post_extended])


def transmit(sender, post, send, status=e.IBV_WC_SUCCESS):
    size = len(send.payload)
    with MR(sender.pd, size, e.IBV_ACCESS_LOCAL_WRITE) as memory:
        memory.write(send.payload, size)
        cuts = sorted({0, 1, size // 2, size})
        post(
            sender.qp,
            send,
            [SGE(memory.buf + a, b - a, memory.lkey) for a, b in pairwise(cuts)],
        )
        completion = sender.wait()
    assert completion.status == status
    assert completion.opcode == e.IBV_WC_TSO or status != e.IBV_WC_SUCCESS
    assert sender.cq.poll(1)[0] == 0


def judge(folder, frames, sends):
    """Each send is a TCP stream of its own."""
    capture = folder / "frames.pcap"
    records = (
        struct.pack("<4I", 0, index, len(frame), len(frame)) + frame for index, frame in enumerate(frames)
    )
    capture.write_bytes(struct.pack("<IHH4I", 0xA1B2C3D4, 2, 4, 0, 0, 0xFFFF, 1) + b"".join(records))
    command = ["tshark", "-n", "-r", capture, "-T", "fields", "-E", "separator=,"]
    command += ["-o", "ip.check_checksum:TRUE", "-o", "tcp.check_checksum:TRUE", "-d", "tcp.port==40000,data"]
    for field in "ip.checksum.status", "tcp.checksum.status", "tcp.len", "tcp.flags.push":
        command += ["-e", field]
    for stream in range(len(sends)):
        command += ["-z", f"follow,tcp,raw,{stream}"]
    output = subprocess.run(command, capture_output=True, text=True, check=True, timeout=PATIENCE).stdout

    expected = []
    for send in sends:
        ip_status = "" if b"\x86\xdd" in send.header[12:18] else "1"
        last_size = len(send.payload) - (send.frame_count - 1) * send.mss
        expected += [f"{ip_status},1,{send.mss},0"] * (send.frame_count - 1) + [
            f"{ip_status},1,{last_size},1"
        ]
    rows = output.replace("True", "1").replace("False", "0").splitlines()
    assert [row for row in rows if row.count(",") == 3] == expected
    streams = dict(re.findall(r"tcp.stream eq (\d+)\nNode 0.*\nNode 1.*\n([0-9a-f\s]*)", output))
    assert [bytes.fromhex(streams[str(index)]) for index in range(len(sends))] == [
        send.payload for send in sends
    ]


@both_calls
def test_tshark_accepts_any_header_and_size(tmp_path, post):
    chance = random.Random(1)
    sends = [Send(header(1), chance.randbytes(256 << 10), 1460)]
    for port in range(2, 26):
        shape = header(
            port,
            ipv6=port & 1,
            vlan=port & 2,
            options=chance.randrange(11),
            sequence=2**32 - chance.randint(1, 9000),
        )
        mss = chance.choice([1, 7, 536, 1459, chance.randint(1, 1900)])
        sends.append(
            Send(shape, chance.randbytes(chance.choice([mss, 3 * mss, chance.randint(1, 20 * mss)])), mss)
        )
    sender, receiver, frames = Endpoint(), Receiver(), []
    for send in sends:
        if verbsmith.driver_name() != "soft":
            sender = Endpoint()  # libmlx5 garbles a request whose header crosses the end of the send queue
        transmit(sender, post, send)
        frames += receiver.take(send.frame_count)
    judge(tmp_path, frames, sends)


def send_from_child(send):
    transmit(Endpoint(), post_request, send)


def test_frames_reach_another_process(tmp_path):
    send = Send(header(80, vlan=True, options=3), random.Random(2).randbytes(256 << 10), 1448)
    receiver, bystander = Receiver(port=80), Receiver(port=81)
    child = multiprocessing.get_context("fork").Process(target=send_from_child, args=(send,), daemon=True)
    child.start()
    frames = receiver.take(send.frame_count)
    child.join(PATIENCE)
    assert child.exitcode == 0
    assert bystander.cq.poll(1)[0] == 0
    judge(tmp_path, frames, [send])


@both_calls
@pytest.mark.parametrize(
    "bad_header",
    [header(1)[:-1], header(1, protocol=17), header(1, options=2)[:-4]],
    ids=["truncated", "not TCP", "options cut"],
)
def test_a_bad_header_fails_the_request(post, bad_header):
    transmit(Endpoint(), post, Send(bad_header, b"payload", 1460), e.IBV_WC_LOC_QP_OP_ERR)


@both_calls
def test_a_header_over_max_tso_header_is_refused(post):
    with pytest.raises(PyverbsRDMAError, match="max_tso_header") as refusal:
        transmit(Endpoint(), post, Send(header(1).ljust(MAX_HEADER + 1), b"payload", 1460))
    assert refusal.value.error_code == errno.EINVAL


@both_calls
def test_a_payload_over_max_tso_fails_the_request(post, max_tso):
    send = Send(header(1), bytes(max_tso + 1), 1460)
    if verbsmith.driver_name() == "soft" or post is post_extended:
        transmit(Endpoint(), post, send, e.IBV_WC_LOC_LEN_ERR)
    else:  # libmlx5 refuses it itself
        with pytest.raises(PyverbsRDMAError, match="max_tso is"):
            transmit(Endpoint(), post, send)


@pytest.mark.parametrize(("length", "mss"), [(55, 1460), (54, 0), (54, 1 << 16)])
def test_a_header_object_refuses_wrong_values(length, mss):
    with pytest.raises((PyverbsUserError, OverflowError)):
        TSO(header(1), length, mss)
