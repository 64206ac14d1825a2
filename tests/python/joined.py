"""What the tests of Peer share."""

import contextlib
import subprocess
import sys

import pytest
from cm_peers import in_thread
from rdma import PATIENCE

import verbsmith


def join(server, host, **options):
    accepting = in_thread(server.accept, timeout=PATIENCE)
    return verbsmith.connect(host, server.port, timeout=PATIENCE, **options), accepting.result()


@pytest.fixture(name="server")
def server_fixture(own_ip):
    with verbsmith.listen(own_ip) as listening:
        yield listening


@pytest.fixture(name="ends")
def ends_fixture(server, own_ip):
    near, far = join(server, own_ip)
    with near, far:
        yield near, far


@contextlib.contextmanager
def client_process(server, body):
    """Runs `body` in another process, where `peer` is its connection. Gives that process and this end."""
    program = f"import os, sys, verbsmith\npeer = verbsmith.connect(*{server.address})\n{body}"
    with subprocess.Popen([sys.executable, "-c", program], stderr=subprocess.PIPE, text=True) as process:
        try:
            with server.accept(timeout=4 * PATIENCE) as peer:
                yield process, peer
        finally:
            process.kill()
