"""DevX commands, good and bad, through the real libmlx5. test_devx.py runs this with Debian's Python.

The commands are built with the layouts of rdma-core's own tests, which share nothing with the card's.
"""

import ctypes
import errno
import gzip
import mmap
import os
import pathlib
import re
import select
import struct
import types
import unittest
from ctypes import c_size_t, c_uint16, c_uint32, c_uint64, c_void_p

LAYOUTS = pathlib.Path(__file__).resolve().parents[2] / "src/card/mlx5/devx/layouts.hpp"
STRUCTS = pathlib.Path("/usr/share/doc/rdma-core/tests/mlx5_prm_structs.py.gz")
TIME_LIMIT = 30
BAD_OPCODE, BAD_PARAMETER, BAD_RESOURCE, BAD_QP_STATE, BAD_INPUT_LENGTH = 0x02, 0x03, 0x05, 0x10, 0x50
RST2INIT, INIT2RTR, RTR2RTS, TO_RESET = 0x502, 0x503, 0x504, 0x50A
RESET, RTS = 0, 3
COMPLETION, CQ_ERROR = 0, 4
LOCAL_AND_REMOTE_WRITE = 3

prm = types.ModuleType("prm")
exec(gzip.decompress(STRUCTS.read_bytes()), vars(prm))
verbs = ctypes.CDLL("libibverbs.so.1", use_errno=True)
mlx5 = ctypes.CDLL("libmlx5.so.1", use_errno=True)


class Refused(Exception):
    """With the errno and the command's status."""


def make(function, *arguments):
    function.restype = c_void_p
    if pointer := function(*arguments):
        return c_void_p(pointer)
    raise Refused(ctypes.get_errno(), None)


def word(pointer, offset=0):
    return c_uint32.from_address(pointer.value + offset).value


def send(function, target, command, answer=prm.CreateQpOut):
    """Gives the function's result and the command's answer."""
    data, out = bytes(command), ctypes.create_string_buffer(len(answer()))
    creates = function.__name__.endswith("create")
    function.restype = c_void_p if creates else ctypes.c_int
    result = function(target, data, c_size_t(len(data)), out, c_size_t(len(out)))
    if bool(result) != creates:
        raise Refused(ctypes.get_errno() if creates else result, out.raw[0])
    return c_void_p(result), answer(out.raw)


def fields_of(packet):
    """The offset and the width, in bits, of each field of one of rdma-core's structures."""
    found, offset = {}, 0
    for field in packet.fields_desc:
        if isinstance(field, prm.BitField):
            width = field.size
        else:
            width = 8 * len(field.addfield(packet(), b"", field.default))
        found[field.name] = (offset, width)
        offset += width
    return found


class Layouts(unittest.TestCase):
    def test_each_field_that_both_name_lies_in_the_same_place(self):
        ours = dict(re.findall(r"namespace (\w+) \{\n(.*?)\n\}", LAYOUTS.read_text(), re.DOTALL))
        theirs = {
            "cmd_hca_cap": prm.CmdHcaCap,
            "hca_vport_context": prm.HcaVportContext,
            "create_mkey_in": prm.CreateMkeyIn,
            "mkc": prm.SwMkc,
            "create_cq_in": prm.CreateCqIn,
            "cqc": prm.SwCqc,
            "create_qp_in": prm.CreateQpIn,
            "qpc": prm.SwQpc,
            "ads": prm.SwAds,
        }
        compared = 0
        for structure, packet in theirs.items():
            known = fields_of(packet)
            for name, offset, width in re.findall(r"Field (\w+)\{(\w+), (\d+)\}", ours[structure]):
                if name in known:
                    self.assertEqual((int(offset, 16), int(width)), known[name], f"{structure}.{name}")
                    compared += 1
        self.assertGreater(compared, 100)


class Commands(unittest.TestCase):
    """One umem has the rings of a CQ and a QP, and their doorbell records."""

    SIZE = 1 << 14
    SEND_RING, CQ_RECORD, QP_RECORD, DATA = 0x1000, 0x2000, 0x2040, 0x3000

    def setUp(self):
        devices = make(verbs.ibv_get_device_list, None)
        with_devx = (c_uint64 * 2)(1, 0)
        self.context = make(mlx5.mlx5dv_open_device, c_void_p.from_address(devices.value), with_devx)
        self.memory = mmap.mmap(-1, self.SIZE)
        self.addCleanup(verbs.ibv_close_device, self.context)
        self.address = ctypes.addressof(ctypes.c_char.from_buffer(self.memory))
        whole = c_void_p(self.address), c_size_t(self.SIZE)
        self.umem = make(mlx5.mlx5dv_devx_umem_reg, self.context, *whole, 1)
        self.uar_page = word(make(mlx5.mlx5dv_devx_alloc_uar, self.context, 0), 16)
        pd = make(verbs.ibv_alloc_pd, self.context)
        self.key = word(make(verbs.ibv_reg_mr, pd, *whole, LOCAL_AND_REMOTE_WRITE), 36)
        described = (c_uint64 * 2)()
        objects, of_a_pd = (c_void_p * 16)(), 1 << 6
        objects[12:14] = pd.value, ctypes.addressof(described)
        self.assertEqual(mlx5.mlx5dv_init_obj(objects, c_uint64(of_a_pd)), 0)
        self.pdn = described[0]

    def create(self, command):
        return send(mlx5.mlx5dv_devx_obj_create, self.context, command)

    def create_cq(self, record=CQ_RECORD, **fields):
        queue = c_uint32()
        self.assertEqual(mlx5.mlx5dv_devx_query_eqn(self.context, 0, ctypes.byref(queue)), 0)
        usual = {"c_eqn": queue.value, "uar_page": self.uar_page, "log_cq_size": 2}
        context = prm.SwCqc(dbr_umem_id=word(self.umem), **usual | fields)
        context.db_record_addr_63_32, context.db_record_addr_31_3 = divmod(record // 8, 1 << 29)
        self.cq, answer = self.create(prm.CreateCqIn(sw_cqc=context, cq_umem_id=word(self.umem)))
        self.cqn = answer.qpn

    def create_qp(self):
        self.create_cq()
        no_receives = 3
        context = prm.SwQpc(pd=self.pdn, uar_page=self.uar_page, cqn_snd=self.cqn, cqn_rcv=self.cqn)
        context.log_sq_size, context.rq_type = 4, no_receives
        context.dbr_umem_id, context.dbr_addr = word(self.umem), self.QP_RECORD
        command = prm.CreateQpIn(sw_qpc=context, wq_umem_id=word(self.umem))
        command.e_mtt_pointer_or_wq_umem_offset = self.SEND_RING
        self.qp, answer = self.create(command)
        self.qpn = answer.qpn

    def move(self, opcode, path=None, **fields):
        context = prm.SwQpc(primary_address_path=prm.SwAds(vhca_port_num=1, **path or {}), **fields)
        send(
            mlx5.mlx5dv_devx_obj_modify, self.qp, prm.ModifyQpIn(opcode=opcode, qpn=self.qpn, sw_qpc=context)
        )

    def query(self):
        """scapy cannot read a structure that has another in its middle, so this does."""
        _, answer = send(mlx5.mlx5dv_devx_obj_query, self.qp, prm.QueryQpIn(qpn=self.qpn), prm.QueryQpOut)
        bits = "".join(f"{byte:08b}" for byte in answer.original)
        context = fields_of(prm.QueryQpOut)["sw_qpc"][0]
        path = context + fields_of(prm.SwQpc)["primary_address_path"][0]
        found = {
            name: int(bits[start + offset :][:width], 2)
            for start, packet in ((context, prm.SwQpc), (path, prm.SwAds))
            for name, (offset, width) in fields_of(packet).items()
        }
        return types.SimpleNamespace(**found)

    def connect_to_itself(self):
        question = prm.QueryHcaVportContextIn()
        _, port = send(mlx5.mlx5dv_devx_general_cmd, self.context, question, prm.QueryHcaVportContextOut)
        self.lid, self.posted = port.hca_vport_context.lid, 0
        self.move(RST2INIT, rwe=1)
        self.move(INIT2RTR, {"rlid": self.lid}, mtu=3, remote_qpn=self.qpn, next_rcv_psn=77, min_rnr_nak=12)
        self.move(RTR2RTS, {"ack_timeout": 17}, next_send_psn=77, retry_count=6, log_sra_max=2)

    def post_write(self, source, length, key, target):
        rdma_write, signalled = 8, 8
        control = struct.pack(">IIxxxBI", self.posted << 8 | rdma_write, self.qpn << 8 | 3, signalled, 0)
        entry = control + struct.pack(">QI4xIIQ", target, key, length, self.key, self.address + source)
        start = self.SEND_RING + 64 * self.posted
        self.memory[start : start + len(entry)] = entry
        self.posted += 1
        self.memory[self.QP_RECORD + 4 : self.QP_RECORD + 8] = struct.pack(">I", self.posted)

    def subscribe(self, event):
        channel = make(mlx5.mlx5dv_devx_create_event_channel, self.context, 0)
        self.addCleanup(mlx5.mlx5dv_devx_destroy_event_channel, channel)
        result = mlx5.mlx5dv_devx_subscribe_devx_event(
            channel, self.cq, 2, (c_uint16 * 1)(event), c_uint64(99)
        )
        if result != 0:
            raise Refused(result, None)
        self.memory[self.CQ_RECORD + 4 : self.CQ_RECORD + 8] = bytes(4)  # which arms it
        return word(channel)

    def expect_event(self, channel, event):
        self.assertTrue(select.select([channel], [], [], TIME_LIMIT)[0])
        record = os.read(channel, 256)
        entry = prm.SwEqe(record[8:])
        self.assertEqual((len(record), struct.unpack_from("Q", record)[0]), (72, 99))
        self.assertEqual((entry.event_type, entry.event_data.cqn), (event, self.cqn))

    def expect_refusal(self, code, status, function, *arguments, **options):
        with self.assertRaises(Refused) as caught:
            function(*arguments, **options)
        self.assertEqual(caught.exception.args, (code, status))

    def expect_status(self, status, *call, **options):
        self.expect_refusal(errno.EREMOTEIO, status, *call, **options)

    def test_a_query_gives_back_what_the_transitions_set(self):
        self.create_qp()
        self.connect_to_itself()
        found = self.query()
        self.assertEqual((found.state, found.mtu, found.remote_qpn), (RTS, 3, self.qpn))
        self.assertEqual((found.rre, found.rwe, found.retry_count, found.log_sra_max), (0, 1, 6, 2))
        self.assertEqual((found.rlid, found.ack_timeout, found.vhca_port_num), (self.lid, 17, 1))

    def test_a_reset_forgets_the_count_in_the_doorbell_record(self):
        self.create_qp()
        self.connect_to_itself()
        channel = self.subscribe(COMPLETION)
        self.post_write(self.DATA, 8, self.key, self.address + self.DATA + 8)
        self.expect_event(channel, COMPLETION)
        send(mlx5.mlx5dv_devx_obj_modify, self.qp, prm.QueryQpIn(opcode=TO_RESET, qpn=self.qpn))
        self.assertEqual(self.query().state, RESET)
        self.memory[self.SEND_RING : self.SEND_RING + 64] = bytes(64)  # which would fail the QP
        self.connect_to_itself()
        self.assertEqual(self.query().state, RTS)

    def test_a_write_crosses_the_equal_pieces_of_a_key_and_raises_the_cqs_event(self):
        self.create_qp()
        self.connect_to_itself()
        places, equal_sizes, start = [self.DATA + 0x200, self.DATA + 0x100], 3, 0x5003
        context = prm.SwMkc(access_mode_1_0=equal_sizes, lw=1, rw=1, qpn=0xFFFFFF, mkey_7_0=5, pd=self.pdn)
        context.start_addr, context.len = start, 16
        context.translations_octword_size, context.log_entity_size = 2, 3
        pieces = b"".join(struct.pack(">IIQ", 0, self.key, self.address + place) for place in places)
        _, answer = self.create(
            bytes(prm.CreateMkeyIn(sw_mkc=context, translations_octword_actual_size=2)) + pieces
        )
        channel = self.subscribe(COMPLETION)
        self.memory[self.DATA : self.DATA + 10] = b"0123456789"
        self.post_write(self.DATA, 10, answer.qpn << 8 | 5, start + 2)
        self.expect_event(channel, COMPLETION)
        self.assertEqual(
            [self.memory[place : place + 8] for place in places], [bytes(2) + b"012345", b"6789" + bytes(4)]
        )

    def test_an_overrun_raises_the_cqs_error_event(self):
        self.create_qp()
        self.connect_to_itself()
        channel = self.subscribe(CQ_ERROR)
        for _ in range(5):
            self.post_write(self.DATA, 8, self.key, self.address + self.DATA + 8)
        self.expect_event(channel, CQ_ERROR)

    def test_an_event_that_never_comes_is_refused(self):
        self.create_cq()
        self.expect_refusal(errno.EOPNOTSUPP, None, self.subscribe, 0x77)

    def test_an_unknown_opcode_is_refused(self):
        self.expect_refusal(errno.EOPNOTSUPP, BAD_OPCODE, self.create, prm.CreateTirIn())

    def test_a_command_must_come_through_its_own_call(self):
        self.expect_refusal(errno.EINVAL, 0, self.create, prm.QueryHcaCapIn())

    def test_a_command_must_be_whole(self):
        self.expect_status(BAD_INPUT_LENGTH, self.create, bytes(prm.CreateCqIn())[:16])

    def test_a_field_that_the_card_lacks_is_refused_and_changes_nothing(self):
        self.expect_status(BAD_PARAMETER, self.create_cq, cqe_compression_en=1)
        self.create_qp()
        self.expect_status(BAD_PARAMETER, self.move, RST2INIT, wq_signature=1)
        self.assertEqual(self.query().state, RESET)

    def test_a_queue_must_lie_within_its_umem(self):
        for fields in ({"log_cq_size": 9}, {"record": self.SIZE}, {"record": 2**64 - 8}):
            self.expect_status(BAD_PARAMETER, self.create_cq, **fields)

    def test_a_number_must_name_an_object_of_the_right_kind(self):
        self.expect_status(BAD_RESOURCE, self.create_cq, uar_page=word(self.umem))

    def test_a_transition_needs_its_state(self):
        self.create_qp()
        self.expect_status(BAD_QP_STATE, self.move, RTR2RTS)

    def test_what_is_in_use_stays(self):
        self.create_qp()
        self.assertEqual(mlx5.mlx5dv_devx_umem_dereg(self.umem), errno.EBUSY)
        self.assertEqual(mlx5.mlx5dv_devx_obj_destroy(self.cq), errno.EBUSY)
        self.assertEqual([mlx5.mlx5dv_devx_obj_destroy(each) for each in (self.qp, self.cq)], [0, 0])
        self.assertEqual(mlx5.mlx5dv_devx_umem_dereg(self.umem), 0)


if __name__ == "__main__":
    unittest.main()
