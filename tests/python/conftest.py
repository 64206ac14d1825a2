"""Fixtures for the first device of whichever driver VERBSMITH_DRIVER names."""

import os
import signal

import pytest
from rdma import Side, ipv4_gid

from pyverbs.cq import CQ
from pyverbs.device import Context, get_device_list
from pyverbs.pd import PD

os.environ.setdefault("VERBSMITH_FABRIC", f"pytest-{os.getpid()}")


@pytest.fixture(scope="session")
def device_name():
    return get_device_list()[0].name.decode()


@pytest.fixture
def ctx(device_name):
    with Context(name=device_name) as context:
        yield context


@pytest.fixture
def pd(ctx):
    return PD(ctx)


@pytest.fixture
def cq(ctx):
    return CQ(ctx, 256)


@pytest.fixture
def own_ip(ctx):
    """An IPv4 address of the device."""
    return ipv4_gid(ctx)[1]


@pytest.fixture
def make_side(device_name):
    """Makes ends of a connection, each with a context of its own."""
    sides = []

    def make(*arguments, **options):
        sides.append(Side(device_name, *arguments, **options))
        return sides[-1]

    yield make
    for side in sides:
        side.ctx.close()


@pytest.fixture
def make_pair(make_side):
    def make(*arguments, **options):
        first, second = make_side(*arguments, **options), make_side(*arguments, **options)
        first.connect(second)
        second.connect(first)
        return first, second

    return make


@pytest.fixture
def pair(make_pair):
    """Two connected RC ends."""
    return make_pair()


@pytest.fixture(scope="session", autouse=True)
def ctrl_c():
    """A shell's background job starts with SIGINT ignored, and would pass that on to its children."""
    signal.signal(signal.SIGINT, signal.default_int_handler)
