"""Servers at a loopback address, which the kernel takes for a wildcard."""

import asyncio

import pytest
from cm_peers import in_thread
from rdma import PATIENCE, on_soft_engine

import verbsmith
from verbsmith import aio

HOSTS = pytest.mark.parametrize("host", ["127.0.0.1", "localhost", "::1"])


@pytest.fixture
def other_ip(own_ip):
    return "127.0.0.2" if on_soft_engine() else own_ip


@HOSTS
def test_a_request_to_another_address_is_turned_away(host, other_ip):
    with verbsmith.listen(host) as server:
        clients = in_thread(list, server)
        with pytest.raises(ConnectionRefusedError):
            verbsmith.connect(other_ip, server.port, timeout=PATIENCE)
    assert clients.result(PATIENCE) == []


@HOSTS
def test_so_it_is_under_asyncio(host, other_ip):
    async def main():
        async with await aio.listen(host) as server:
            accepting = asyncio.ensure_future(server.accept())
            with pytest.raises(ConnectionRefusedError):
                await aio.connect(other_ip, server.port, timeout=PATIENCE)
            assert accepting.cancel()

    asyncio.run(main())
