"""Changes a buffer too early, a hundred times in each of two places. It runs on any pyverbs."""

from pyverbs import enums as e
from pyverbs.addr import AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, SendWR

context = Context(name="soft0")
pd, cq = PD(context), CQ(context, 16)
memory = MR(pd, 128, e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_REMOTE_WRITE)
qp = QP(pd, QPInitAttr(qp_type=e.IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap()))
attributes = QPAttr()
attributes.dest_qp_num = qp.qp_num
attributes.path_mtu = e.IBV_MTU_1024
attributes.qp_access_flags = e.IBV_ACCESS_REMOTE_WRITE
attributes.ah_attr = AHAttr(is_global=1, gr=GlobalRoute(dgid=context.query_gid(1, 0)))
qp.to_rts(attributes)


def write(text):
    request = SendWR(opcode=e.IBV_WR_RDMA_WRITE, num_sge=1, sg=[SGE(memory.buf, 8, memory.lkey)])
    request.set_wr_rdma(memory.rkey, memory.buf + 64)
    qp.post_send(request)
    memory.write(text, len(text))
    while cq.poll()[0] == 0:
        pass


for _ in range(100):
    write("one")  # the first place
    write("two")  # the second place
