"""A server on a bond that fails over.

`scripts/test rxe` runs this in its virtual machine. pytest collects the file only if it is named."""

import multiprocessing
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import pytest
from broken_host import shell

import pyverbs.cm_enums as ce
import verbsmith
from pyverbs.cmid import CMID, AddrInfo, CMEvent, CMEventChannel

ADDRESS = "203.0.113.1"
PATIENCE = 60


@pytest.fixture
def bond():
    shell(
        "ip link add both type bond mode active-backup miimon 100 fail_over_mac active;"
        "for leg in left right; do ip link add $leg type veth peer name $leg-end; ip link set $leg-end up;"
        "ip link set $leg master both; done;"
        f"ip address add {ADDRESS}/24 dev both; ip link set both up; rdma link add rxe1 type rxe netdev both;"
        "until grep -qs ffff:cb00:7101 /sys/class/infiniband/rxe1/ports/1/gids/[0-3]; do :; done"
    )
    yield
    shell("rdma link delete rxe1; for link in both left right; do ip link delete $link; done")


def fail_over_and_connect():
    channel = CMEventChannel()
    with verbsmith.listen(ADDRESS) as server, ThreadPoolExecutor(1) as pool:
        # The kernel tells ids in the order in which they were bound.
        witness = CMID(creator=channel)
        witness.bind_addr(AddrInfo(src=ADDRESS, src_service=0, flags=ce.RAI_PASSIVE))
        active = Path("/sys/class/net/both/bonding/active_slave")
        active.write_text("left" if active.read_text().strip() == "right" else "right")
        assert CMEvent(channel, timeout=PATIENCE).event_type == ce.RDMA_CM_EVENT_ADDR_CHANGE
        with pytest.raises(TimeoutError):
            server.accept(timeout=0)
        accepted = pool.submit(server.accept, timeout=PATIENCE)
        with verbsmith.connect(*server.address, timeout=PATIENCE) as client, accepted.result() as peer:
            client.send(b"still there")
            return peer.recv(timeout=PATIENCE)


def test_a_server_goes_on_after_its_bond_fails_over(bond):
    # In a child, since a link cannot be deleted while librdmacm has its context open.
    with ProcessPoolExecutor(1, mp_context=multiprocessing.get_context("fork")) as pool:
        assert pool.submit(fail_over_and_connect).result(timeout=5 * PATIENCE) == b"still there"
