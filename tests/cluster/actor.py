"""A process that a test drives: it evaluates each line of its input, and answers with a line of JSON."""

import json
import os
import sys
import time

import verbsmith
from pyverbs import libibverbs_enums as e
from pyverbs.addr import AH, GID, AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context, get_device_list
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, RecvWR, SendWR
from pyverbs.xrcd import XRCD, XRCDInitAttr

QKEY = 0x1111
ROOM = 4096
PATIENCE = 60


def open_device():
    return Context(name=get_device_list()[0].name.decode())


def xrc_domain(path, flags):
    fields = e.IBV_XRCD_INIT_ATTR_FD | e.IBV_XRCD_INIT_ATTR_OFLAGS
    return XRCD(open_device(), XRCDInitAttr(fields, flags, os.open(path, os.O_RDONLY)))


class End:
    """A QP with one receive buffer, and another for what it sends."""

    def __init__(self, kind="RC", gid_index=1):
        self.context = open_device()
        self.pd = PD(self.context)
        self.sends, self.receives = CQ(self.context, 64), CQ(self.context, 64)
        self.inbox, self.outbox = (MR(self.pd, ROOM, e.IBV_ACCESS_LOCAL_WRITE) for _ in range(2))
        self.is_datagram = kind == "UD"
        shape = QPInitAttr(
            getattr(e, f"IBV_QPT_{kind}"), scq=self.sends, rcq=self.receives, cap=QPCap(16, 16)
        )
        self.qp = QP(self.pd, shape)
        self.gid_index = gid_index

    def card(self):
        gid = None if self.gid_index is None else self.context.query_gid(1, self.gid_index).gid
        return {"qp": self.qp.qp_num, "gid": gid, "lid": self.context.query_port(1).lid}

    def connect(self, card, timeout=10):
        path = AHAttr(dlid=card["lid"])
        if card["gid"] is not None:
            route = GlobalRoute(dgid=GID(card["gid"]), sgid_index=self.gid_index)
            path = AHAttr(dlid=card["lid"], is_global=1, gr=route)
        self.ah, self.peer = AH(self.pd, path), card["qp"]
        attr = QPAttr()
        attr.ah_attr, attr.dest_qp_num, attr.path_mtu, attr.qkey = path, self.peer, e.IBV_MTU_1024, QKEY
        attr.timeout, attr.retry_cnt, attr.rnr_retry, attr.min_rnr_timer = timeout, 7, 7, 1
        self.qp.to_rts(attr)
        for _ in range(8):
            self.qp.post_recv(RecvWR(num_sge=1, sg=[SGE(self.inbox.buf, ROOM, self.inbox.lkey)]))

    def post(self, text):
        self.outbox.write(text, len(text))
        request = SendWR(num_sge=1, sg=[SGE(self.outbox.buf, len(text), self.outbox.lkey)])
        if self.is_datagram:
            request.set_wr_ud(self.ah, self.peer, QKEY)
        self.qp.post_send(request)

    def outcome(self):
        return e.ibv_wc_status(next_completion(self.sends).status).name.removeprefix("IBV_WC_")

    def send(self, text):
        self.post(text)
        return self.outcome()

    def receive(self):
        start = 40 if self.is_datagram else 0
        return self.inbox.read(next_completion(self.receives).byte_len - start, start).decode()

    def has_received(self):
        self.qp.query(e.IBV_QP_STATE)  # which takes in all that has been sent
        return self.receives.poll()[0] != 0


def next_completion(cq):
    deadline = time.monotonic() + PATIENCE
    while not (completions := cq.poll()[1]):
        assert time.monotonic() < deadline, "nothing has completed"
        time.sleep(0.001)
    return completions[0]


def main():
    names = globals() | {"listen": verbsmith.listen, "connect": verbsmith.connect}
    for line in sys.stdin:
        try:
            result = eval(line, names)
            answer = {"result": result.decode() if isinstance(result, bytes) else result}
        except Exception as error:
            answer = {
                "error": str(error),
                "errno": getattr(error, "errno", None) or getattr(error, "error_code", None),
            }
        print(json.dumps(answer, default=repr), flush=True)


main()
