"""dma-bufs on the soft device: a memfd as their stand-in, and in scripts/rxe-vm the kernel's own udmabuf."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from memfds import memfd_create
from rdma import FULL_ACCESS, PATIENCE, on_soft_engine, succeeded

import pyverbs.enums as e
from pyverbs.mr import MREx


@pytest.mark.parametrize("kind", ["memfd", "udmabuf"])
def test_traffic_between_two_processes(kind):
    in_the_vm = "rxe_vm.disposable" in Path("/proc/cmdline").read_text()
    if kind == "udmabuf" and not in_the_vm and not os.access("/dev/udmabuf", os.R_OK | os.W_OK):
        pytest.skip("it needs /dev/udmabuf")
    # Soft-RoCE takes no dma-bufs.
    environment = os.environ | ({} if on_soft_engine() else {"VERBSMITH_DRIVER": "soft"})
    command = [sys.executable, Path(__file__).with_name("dma_buf_ends.py"), kind]
    result = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=4 * PATIENCE)
    assert (result.returncode, result.stdout.split()) == (0, ["by_verbs", "by_peer"]), result.stderr


@pytest.mark.skipif(os.environ.get("VERBSMITH_DRIVER") == "system", reason="it needs the soft device")
def test_the_extended_call_takes_one_too(pair):
    client, server = pair
    with open(memfd_create("pages"), "r+b", buffering=0) as pages:
        pages.truncate(8192)
        region = MREx(server.pd, 64, FULL_ACCESS, fd=pages.fileno(), fd_offset=4096, iova=0x10000)
        client.mr.write(b"weights")
        request = client.request(7, opcode=e.IBV_WR_RDMA_WRITE)
        request.set_wr_rdma(region.rkey, 0x10008)
        client.qp.post_send(request)
        succeeded(client.cq)
        assert os.pread(pages.fileno(), 7, 4096 + 8) == b"weights"
