"""Uses every class whose work the emulated card cannot do. It runs on either pyverbs, under recorder.c.

    scenes.py GROUP

The arguments of a call differ, so that a swap shows. Lines that begin with `->` are what Python got back.
"""

import contextlib
import ctypes
import errno
import pathlib
import sys
import tempfile

import pyverbs.device  # noqa: F401 - Debian's provider modules cannot be the first
import pyverbs.enums as e
import pyverbs.providers.mlx5.mlx5_enums as dv
from pyverbs.addr import AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.pd import PD
from pyverbs.providers.mlx5 import (
    dr_action,
    mlx5_vfio,
    mlx5dv,
    mlx5dv_crypto,
    mlx5dv_flow,
    mlx5dv_mkey,
)
from pyverbs.providers.mlx5.dr_domain import DrDomain
from pyverbs.providers.mlx5.dr_matcher import DrMatcher
from pyverbs.providers.mlx5.dr_rule import DrRule
from pyverbs.providers.mlx5.dr_table import DrTable
from pyverbs.providers.mlx5.mlx5dv_flow import Mlx5FlowMatchParameters
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr, QPInitAttrEx


def say(*values):
    print("->", *values, flush=True)


def counting(first, size):
    """Bytes that differ from their neighbours, none of them 0."""
    return bytes((first + index) % 255 + 1 for index in range(size))


class Packet:
    """Has bytes as a scapy packet has."""

    def __init__(self, raw):
        self.raw = raw

    def __bytes__(self):
        return self.raw

    def __len__(self):
        return len(self.raw)


def refused(call, *arguments):
    ctypes.CDLL(None).recorder_fail_next(errno.EREMOTEIO)
    try:
        call(*arguments)
    except PyverbsRDMAError as error:
        say("refused with", error.error_code)


class Stage(contextlib.ExitStack):
    """Closes what it is given, last first."""

    def __init__(self):
        super().__init__()
        attr = mlx5dv.Mlx5DVContextAttr(dv.MLX5DV_CONTEXT_FLAGS_DEVX)
        self.context = self(mlx5dv.Mlx5Context(attr, name="mlx5_0"))
        self.pd, self.cq = self(PD(self.context)), self(CQ(self.context, 16))

    def __call__(self, resource):
        self.callback(resource.close)
        return resource

    def qp(self, qp_type=e.IBV_QPT_UD):
        return self(QP(self.pd, QPInitAttr(qp_type, scq=self.cq, rcq=self.cq)))

    def devx(self, opcode):
        return self(mlx5dv.Mlx5DevxObj(self.context, opcode.to_bytes(2, "big").ljust(16, b"\0"), 16))

    def configuring_qp(self):
        mask = e.IBV_QP_INIT_ATTR_PD | e.IBV_QP_INIT_ATTR_SEND_OPS_FLAGS
        attr = QPInitAttrEx(
            qp_type=e.IBV_QPT_RC,
            scq=self.cq,
            rcq=self.cq,
            cap=QPCap(max_send_wr=16, max_inline_data=128),
            comp_mask=mask,
            pd=self.pd,
            send_ops_flags=e.IBV_QP_EX_WITH_SEND,
        )
        own = mlx5dv.Mlx5DVQPInitAttr(
            comp_mask=dv.MLX5DV_QP_INIT_ATTR_MASK_SEND_OPS_FLAGS,
            send_ops_flags=dv.MLX5DV_QP_EX_WITH_MKEY_CONFIGURE,
        )
        qp = self(mlx5dv.Mlx5QP(self.context, attr, own))
        route = QPAttr()
        route.dest_qp_num = qp.qp_num
        towards = GlobalRoute(dgid=self.context.query_gid(1, 0))
        route.ah_attr = AHAttr(is_global=1, gr=towards)
        qp.to_rts(route)
        return qp


@contextlib.contextmanager
def configuring(qp, key, conf_flags=0):
    """A request that gives `key` one attribute."""
    qp.wr_start()
    qp.wr_id, qp.wr_flags = 99, e.IBV_SEND_INLINE
    qp.wr_mkey_configure(key, 1, mlx5dv_mkey.Mlx5MkeyConfAttr(conf_flags))
    yield
    qp.wr_complete()


def logins(stage):
    context = stage.context
    attr = mlx5dv_crypto.Mlx5CryptoLoginAttr(counting(0, 48), 5, 6)
    say(attr.credential_id, attr.import_kek_id, attr.credential, attr.comp_mask)
    refused(mlx5dv.Mlx5Context.crypto_login, context, attr)
    mlx5dv.Mlx5Context.crypto_login(context, attr)
    say(int(mlx5dv.Mlx5Context.query_login_state(context)))
    mlx5dv.Mlx5Context.crypto_logout(context)

    attr = mlx5dv_crypto.Mlx5CryptoExtLoginAttr(counting(9, 48), 40, 7, 8)
    say(attr.credential_id, attr.import_kek_id, attr.credential, attr.credential_len, attr.comp_mask)
    refused(mlx5dv_crypto.Mlx5CryptoLogin, context, attr)
    stage(mlx5dv_crypto.Mlx5CryptoLogin(context, attr)).query()


def encryption(stage):
    credential = mlx5dv_crypto.Mlx5CryptoExtLoginAttr(counting(1, 48), 48)
    login = mlx5dv_crypto.Mlx5CryptoLogin(stage.context, credential)
    second_pd, key = stage(PD(stage.context)), counting(2, 72).ljust(128, b"\0")
    wrapped = mlx5dv_crypto.Mlx5DEKInitAttr(second_pd, 1, False, 2, b"label\0\0\0", key, 3, login)
    plain = mlx5dv_crypto.Mlx5DEKInitAttr(stage.pd, 0, True, opaque=b"12345678", key=counting(3, 128))
    say(
        wrapped.key_size,
        wrapped.has_keytag,
        wrapped.key_purpose,
        wrapped.opaque,
        wrapped.key,
        wrapped.comp_mask,
    )
    refused(mlx5dv_crypto.Mlx5DEK, stage.context, plain)
    deks = [stage(mlx5dv_crypto.Mlx5DEK(stage.context, attr)) for attr in (wrapped, plain)]
    login.close()
    refused(deks[0].query)
    state = deks[1].query()
    say(type(state) is mlx5dv_crypto.Mlx5DEKAttr, int(state.state), state.opaque, state.comp_mask)

    qp = stage.configuring_qp()
    flags = dv.MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT | dv.MLX5DV_MKEY_INIT_ATTR_FLAGS_CRYPTO
    mkey = stage(mlx5dv_mkey.Mlx5Mkey(stage.pd, flags, 4))
    for dek, on_tx in zip(deks, (True, False), strict=True):
        attr = mlx5dv_crypto.Mlx5CryptoAttr(0, on_tx, 1 - on_tx, 3, counting(4, 16), dek, counting(5, 8))
        say(attr.crypto_standard, attr.encrypt_on_tx, attr.signature_crypto_order, attr.data_unit_size)
        with configuring(qp, mkey):
            qp.wr_set_mkey_crypto(attr)


def signatures(stage):
    qp = stage.configuring_qp()
    flags = dv.MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT | dv.MLX5DV_MKEY_INIT_ATTR_FLAGS_BLOCK_SIGNATURE
    mkey = stage(mlx5dv_mkey.Mlx5Mkey(stage.pd, flags, 8))
    dif = mlx5dv_mkey.Mlx5SigT10Dif(dv.MLX5DV_SIG_T10DIF_CSUM, 0xFFFF, 0x5678, 0x9ABCDEF0, 5)
    crc = mlx5dv_mkey.Mlx5SigCrc(dv.MLX5DV_SIG_CRC_TYPE_CRC64_XP10, 2**64 - 1)
    with_dif = mlx5dv_mkey.Mlx5SigBlockDomain(dv.MLX5DV_SIG_TYPE_T10DIF, dif=dif, block_size=3)
    with_crc = mlx5dv_mkey.Mlx5SigBlockDomain(dv.MLX5DV_SIG_TYPE_CRC, crc=crc, block_size=4)
    for memory, wire in (with_dif, with_crc), (None, with_dif), (with_crc, None):
        attr = mlx5dv_mkey.Mlx5SigBlockAttr(memory, wire, 1, 0xC0, 0x3F)
        with configuring(qp, mkey, conf_flags=1):
            qp.wr_set_mkey_sig_block(attr)
    refused(mkey.mkey_check)
    report = mkey.mkey_check()
    say(type(report) is mlx5dv_mkey.Mlx5MkeyErr, type(report.sig_err) is mlx5dv_mkey.Mlx5SigErr)
    say(
        int(report.err_type),
        report.sig_err.actual_value,
        report.sig_err.expected_value,
        report.sig_err.offset,
    )
    refused(qp.cancel_posted_send_wrs, 12)
    say(qp.cancel_posted_send_wrs(2**40))


def matchers(stage):
    mask = stage(Mlx5FlowMatchParameters(20, counting(0, 13)))
    value = Mlx5FlowMatchParameters(6, Packet(counting(50, 6)))
    attr = mlx5dv_flow.Mlx5FlowMatcherAttr(mask, e.IBV_FLOW_ATTR_SNIFFER, 4, 300, 7, 1, 2)
    refused(mlx5dv_flow.Mlx5FlowMatcher, stage.context, attr)
    matcher = stage(mlx5dv_flow.Mlx5FlowMatcher(stage.context, attr))
    stage(mlx5dv_flow.Mlx5FlowMatcher(stage.context, mlx5dv_flow.Mlx5FlowMatcherAttr(value)))

    first, second = stage.qp(), stage.qp(e.IBV_QPT_UC)
    to_qp = mlx5dv_flow.Mlx5FlowActionAttr(dv.MLX5DV_FLOW_ACTION_DEST_IBV_QP, qp=first)
    say(int(to_qp.type), to_qp.qp is first)
    refused(mlx5dv_flow.Mlx5Flow, matcher, value, [to_qp], 1)
    stage(mlx5dv_flow.Mlx5Flow(matcher, value))
    reformat = mlx5dv_flow.Mlx5PacketReformatFlowAction
    refused(reformat, stage.context)
    kept = [reformat(stage.context), reformat(stage.context, counting(7, 50), 3, 1)]
    applied = mlx5dv_flow.Mlx5FlowActionAttr(dv.MLX5DV_FLOW_ACTION_IBV_FLOW_ACTION, flow_action=kept[-1])
    say(applied.action is kept[-1])
    to_qp = mlx5dv_flow.Mlx5FlowActionAttr(dv.MLX5DV_FLOW_ACTION_DEST_IBV_QP, qp=second)
    stage(mlx5dv_flow.Mlx5Flow(matcher, mask, [applied, to_qp], 2))
    stage.kept = kept  # Debian's have no close()


def steering(stage):
    refused(DrDomain, stage.context, dv.MLX5DV_DR_DOMAIN_TYPE_NIC_TX)
    domain = DrDomain(stage.context, dv.MLX5DV_DR_DOMAIN_TYPE_FDB)
    for allow in False, True:
        domain.allow_duplicate_rules(allow)
    refused(DrTable, domain, 0)
    table = DrTable(domain, 70000)
    mask, value = Mlx5FlowMatchParameters(9, counting(0, 9)), Mlx5FlowMatchParameters(16, counting(20, 3))
    refused(DrMatcher, table, 1, 2, Mlx5FlowMatchParameters(0, b""))
    matcher = DrMatcher(table, 60000, 200, mask)
    matcher.set_layout()
    refused(matcher.set_layout, 12, dv.MLX5DV_DR_MATCHER_LAYOUT_RESIZABLE)
    refused(DrRule, matcher, mask)
    rule = DrRule(matcher, value)
    domain.sync()
    refused(domain.sync, dv.MLX5DV_DR_DOMAIN_SYNC_FLAGS_MEM)
    with tempfile.TemporaryDirectory() as folder:
        domain.dump(f"{folder}/dump")
        say(pathlib.Path(folder, "dump").read_text())
    say("closing the domain closes the rest")
    domain.close()
    rule.close()


def actions(stage):
    domain = stage(DrDomain(stage.context, dv.MLX5DV_DR_DOMAIN_TYPE_NIC_RX))
    root, table = stage(DrTable(domain, 0)), stage(DrTable(domain, 1))
    match = Mlx5FlowMatchParameters(4, counting(0, 4))
    matcher = stage(DrMatcher(root, 0, 1, match))
    made = []
    for kind, *arguments in [
        (dr_action.DrActionDrop,),
        (dr_action.DrActionDefMiss,),
        (dr_action.DrActionPopVLan,),
        (dr_action.DrActionTag, 0xFEDCBA98),
        (dr_action.DrActionQp, stage.qp()),
        (dr_action.DrActionDestTable, table),
        (dr_action.DrActionFlowCounter, stage.devx(0x939)),
        (dr_action.DrActionFlowCounter, stage.devx(0x939), 17),
        (dr_action.DrActionDestTir, stage.devx(0x900)),
        (dr_action.DrActionVPort, domain, 0xFFFF),
        (dr_action.DrActionIBPort, domain, 3),
        (dr_action.DrActionPushVLan, domain, 0x05A00081),
        (dr_action.DrActionModify, domain, 1, [counting(0, 8), Packet(counting(30, 8)), b"\x01\x02"]),
        (dr_action.DrActionPacketReformat, domain),
        (dr_action.DrActionPacketReformat, domain, 1, 3, counting(60, 50)),
    ]:
        refused(kind, *arguments)
        made.append(stage(kind(*arguments)))
    say(all(isinstance(action, dr_action.DrAction) for action in made))
    branches = [stage(dr_action.DrActionDestAttr(dv.MLX5DV_DR_ACTION_DEST, action)) for action in made[3:6]]
    made.append(stage(dr_action.DrActionDestArray(domain, 2, branches)))
    for restore in None, counting(80, 8):
        attr = stage(dr_action.DrFlowSamplerAttr(1000, table, [made[6], made[4]], restore))
        made.append(stage(dr_action.DrActionFlowSample(attr)))
    rule = stage(DrRule(matcher, match, made[::-1]))
    say("closing an action closes its rule")
    made[0].close()
    rule.close()


def vfio(_):
    attr = mlx5_vfio.Mlx5VfioAttr("0000:3b:00.1", dv.MLX5DV_VFIO_CTX_FLAGS_INIT_LINK_DOWN, 2)
    say(attr.pci_name, attr.flags, attr.comp_mask)
    refused(mlx5_vfio.Mlx5VfioContext, attr)
    context = mlx5_vfio.Mlx5VfioContext(attr)
    refused(context.get_events_fd)
    say(context.get_events_fd())
    refused(context.process_events)
    context.process_events()
    mlx5dv.Mlx5DevxObj(context, bytes(16), 16).close()
    context.close()


def newest_flows(stage):
    value = Mlx5FlowMatchParameters(2, b"\xab\xcd")
    attr = mlx5dv_flow.Mlx5FlowMatcherAttr(value, comp_mask=3, ft_type=5, ib_port=2)
    matcher = stage(mlx5dv_flow.Mlx5FlowMatcher(stage.context, attr))
    modify = stage(mlx5dv_flow.Mlx5ModifyFlowAction(stage.context, 1, [counting(0, 8), b"\xee"]))
    counter, tir = stage.devx(0x939), stage.devx(0x900)
    attr_of = mlx5dv_flow.Mlx5FlowActionAttr
    listed = [
        attr_of(dv.MLX5DV_FLOW_ACTION_IBV_FLOW_ACTION, flow_action=modify),
        attr_of(dv.MLX5DV_FLOW_ACTION_COUNTERS_DEVX, obj=counter),
        attr_of(dv.MLX5DV_FLOW_ACTION_DEST_DEVX, obj=tir),
    ]
    stage(mlx5dv_flow.Mlx5Flow(matcher, value, listed, 3))
    bulk = listed[1] = attr_of(dv.MLX5DV_FLOW_ACTION_COUNTERS_DEVX_WITH_OFFSET, obj=tir, offset=5)
    bulk.devx_obj, bulk.offset = counter, bulk.offset + 1
    stage(mlx5dv_flow.Mlx5Flow(matcher, value, listed, 3))


def newest_actions(stage):
    domain = stage(DrDomain(stage.context, dv.MLX5DV_DR_DOMAIN_TYPE_FDB))
    table = stage(DrTable(domain, 1))
    meter = stage(dr_action.DrActionFlowMeter(dr_action.DrFlowMeterAttr(table, 1, 4, Packet(counting(0, 4)))))
    meter.modify(dr_action.DrFlowMeterAttr(table, 0, 2, counting(16, 2)), 2**56)
    # Release 44 has the names for this, but crashes.
    port, reformat = (
        stage(dr_action.DrActionVPort(domain, 1)),
        stage(dr_action.DrActionPacketReformat(domain)),
    )
    branches = [
        dr_action.DrActionDestAttr(dv.MLX5DV_DR_ACTION_DEST_REFORMAT, port, reformat),
        dr_action.DrActionDestAttr(dv.MLX5DV_DR_ACTION_DEST, port),
    ]
    stage(dr_action.DrActionDestArray(domain, 2, branches))


def ownership(stage):
    """Where Debian's pyverbs leaks, or gives no state."""
    login = mlx5dv_crypto.Mlx5CryptoLogin(stage.context, mlx5dv_crypto.Mlx5CryptoExtLoginAttr(b"\x07", 1))
    say(login.query())
    value = Mlx5FlowMatchParameters(1, b"\x01")
    action = mlx5dv_flow.Mlx5PacketReformatFlowAction(stage.context)
    attr = mlx5dv_flow.Mlx5FlowActionAttr(dv.MLX5DV_FLOW_ACTION_IBV_FLOW_ACTION, flow_action=action)
    matcher = mlx5dv_flow.Mlx5FlowMatcher(stage.context, mlx5dv_flow.Mlx5FlowMatcherAttr(value))
    flow = mlx5dv_flow.Mlx5Flow(matcher, value, [attr], 1)
    del action, attr, matcher
    say("the flow keeps its action and its matcher")
    del flow
    say("the context closes the login")


GROUPS = {
    "both": [logins, encryption, signatures, steering, actions, vfio, matchers],
    "ours": [newest_flows, newest_actions, ownership],
}


def play(scenes):
    for scene in scenes:
        print("#", scene.__name__, flush=True)
        with Stage() as stage:
            scene(stage)


if __name__ == "__main__":
    play(GROUPS[sys.argv[1]])
