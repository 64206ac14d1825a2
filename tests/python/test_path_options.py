"""The device, the traffic class, the service level and the timeout of `connect` and `listen`."""

import asyncio
import errno
import json
import os
import subprocess

import pytest
from cm_peers import in_thread
from rdma import PATIENCE, on_soft_engine, run_program

import pyverbs.enums as e
import verbsmith
import verbsmith.aio

SERVER = {"traffic_class": 104, "service_level": 3, "ack_timeout": 19}
CLIENT = {"traffic_class": 160, "service_level": 5, "ack_timeout": 20}
soft_only = pytest.mark.skipif(verbsmith.driver_name() != "soft", reason="it needs the soft device")


def check_path(peer, wanted):
    attr = peer.qp.query(e.IBV_QP_AV | e.IBV_QP_TIMEOUT)[0]
    assert (attr.ah_attr.traffic_class, attr.timeout) == (wanted["traffic_class"], wanted["ack_timeout"])
    if on_soft_engine():  # rxe keeps no service level
        assert attr.ah_attr.sl == wanted["service_level"]


def test_blocking(own_ip, device_name):
    with verbsmith.listen(own_ip, device=device_name, **SERVER) as server:
        accepting = in_thread(server.accept, timeout=PATIENCE)
        with (
            verbsmith.connect(own_ip, server.port, timeout=PATIENCE, device=device_name, **CLIENT) as near,
            accepting.result() as far,
        ):
            check_path(near, CLIENT)
            check_path(far, SERVER)


def test_asyncio(own_ip, device_name):
    async def main():
        async with await verbsmith.aio.listen(own_ip, device=device_name, **SERVER) as server:
            connecting = verbsmith.aio.connect(own_ip, server.port, device=device_name, **CLIENT)
            near, far = await asyncio.wait_for(asyncio.gather(connecting, server.accept()), PATIENCE)
            async with near, far:
                check_path(near, CLIENT)
                check_path(far, SERVER)

    asyncio.run(main())


@pytest.mark.parametrize("call", [verbsmith.listen, verbsmith.connect])
def test_bad_values_are_named(call, own_ip):
    for name, value in ("traffic_class", 256), ("service_level", -1), ("ack_timeout", 32):
        with pytest.raises(ValueError, match=f"{name} is {value}, but must be from 0 to"):
            call(own_ip, 7471, **{name: value})
    with pytest.raises(TypeError, match="ack_timeout"):
        call(own_ip, 7471, ack_timeout=0.5)
    with pytest.raises(OSError, match="absent0") as caught:
        call(own_ip, 7471, device="absent0")
    assert caught.value.errno == errno.ENODEV


@pytest.mark.skipif(not on_soft_engine(), reason="only the soft engine captures")
def test_each_sides_class_is_on_the_wire(tmp_path, monkeypatch):
    monkeypatch.setenv("VERBSMITH_CAPTURE", str(tmp_path / "classes.pcapng"))
    numbers = run_program(f"""
        import verbsmith
        from cm_peers import in_thread
        with verbsmith.listen("127.0.0.1", **{SERVER}) as server:
            accepting = in_thread(server.accept)
            with verbsmith.connect(*server.address, **{CLIENT}) as near, accepting.result() as far:
                near.send(b"there")
                far.send(far.recv())
                near.recv()
                print(far.qp.qp_num, near.qp.qp_num)
    """)
    fields = ["-T", "fields", "-e", "infiniband.bth.destqp", "-e", "ip.dsfield"]
    command = ["tshark", "-n", "-r", tmp_path / "classes.pcapng", *fields]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stdout.splitlines()
    to_server, to_client = map(int, numbers.split())
    seen = {tuple(int(field, 16) for field in line.split()) for line in lines}
    assert seen == {(to_server, CLIENT["traffic_class"]), (to_client, SERVER["traffic_class"])}


@soft_only
def test_two_devices(tmp_path, monkeypatch):
    devices = [
        {"name": "first", "ports": [{"gids": [{"gid": "::ffff:192.0.2.1"}]}]},
        {"name": "second", "ports": [{"gids": [{"gid": "2001:db8::1"}]}]},
    ]
    (tmp_path / "two.json").write_text(json.dumps({"version": 2, "devices": devices}))
    monkeypatch.setenv("VERBSMITH_PROFILE", os.fspath(tmp_path / "two.json"))
    run_program("""
        import errno, pytest, verbsmith
        from cm_peers import in_thread

        def refused(words, call, *arguments, **options):
            with pytest.raises(OSError, match=words) as caught:
                call(*arguments, **options)
            return caught.value.errno

        wrong = "127.0.0.1 leads to the device first, not to second"
        assert refused(wrong, verbsmith.listen, "127.0.0.1", device="second") == errno.ENODEV
        with verbsmith.listen("::", device="second") as server:
            place = "127.0.0.1", server.port
            options = {"source": "127.0.0.1", "device": "second"}
            assert refused(wrong, verbsmith.connect, *place, **options) == errno.ENODEV
            assert refused("through second", verbsmith.connect, *place, device="second") == errno.ENODEV
            accepting = in_thread(server.accept, timeout=60)
            assert refused("only on the device second", verbsmith.connect, *place) == errno.ECONNREFUSED
            with verbsmith.connect("::1", server.port, device="second") as near, accepting.result() as far:
                assert near.context.name == far.context.name == "second"
    """)
