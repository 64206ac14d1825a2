"""The pytest plugin, in the projects of its users. Each runs in a process of its own."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

pytest_plugins = ["pytester"]

PATIENCE = 280  # seconds
ON_SYSTEM = os.environ.get("VERBSMITH_DRIVER") == "system"
soft_only = pytest.mark.skipif(ON_SYSTEM, reason="it needs the soft device, or no device")


@pytest.fixture
def run(pytester, monkeypatch):
    for name in "PYTEST_ADDOPTS", "VERBSMITH_FABRIC", *([] if ON_SYSTEM else ["VERBSMITH_DRIVER"]):
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("PYTHONDONTWRITEBYTECODE", "1")

    def run(source, *options):
        pytester.makepyfile(source)
        return pytester.runpytest_subprocess(
            "-p", "no:hypothesispytest", "-W", "error", *options, timeout=PATIENCE
        )

    return run


@soft_only
def test_run_that_asks_for_no_fixture_is_left_alone(run):
    run(
        """
        import os, sys

        def test_plain(pytestconfig):
            assert pytestconfig.pluginmanager.has_plugin("verbsmith")
            assert not [name for name in os.environ if name in ("VERBSMITH_DRIVER", "VERBSMITH_FABRIC")]
            assert not {"verbsmith", "pyverbs"} & set(sys.modules)

        def test_deselected(rdma_pair): ...
        """,
        "-k",
        "plain",
    ).assert_outcomes(passed=1, deselected=1)


@soft_only
def test_cluster_has_hosts_that_end_with_their_test(run):
    run(
        """
        import sys, pytest, verbsmith

        SERVE = "import time, verbsmith; server = verbsmith.listen(''); time.sleep(600)"

        def test_rules_and_a_partition_that_is_left(rdma_cluster, rdma_fabric):
            global keeper
            # This process outlives the test, with its partitions.
            keeper = verbsmith.listen(rdma_fabric.address)
            first, second = rdma_cluster.hosts(2)
            programs = [host.run(sys.executable, "-c", SERVE) for host in (first, second)]
            port = first.wait_for_listener()
            second.wait_for_listener()
            assert [process["pid"] for process in first.processes()] == [programs[0].pid]
            with pytest.raises(pytest.fail.Exception, match="Nobody listens at port 1 of"):
                first.wait_for_listener(1, timeout=0)
            assert first.wait_for_listener(port) == port

            first.add_faults("drop")
            assert [len(host.processes()[0]["rules"]) for host in (first, second)] == [1, 0]
            first.lift_faults()
            assert not first.processes()[0]["rules"]

            with rdma_cluster.partition(first, second.address):
                assert rdma_cluster.status()["partitions"] == [[first.address, second.address]]
            assert not rdma_cluster.status()["partitions"]
            rdma_cluster.partition(first, second)

        def test_hosts_that_have_no_process_yet(rdma_cluster):
            first, second = rdma_cluster.hosts(2)
            rdma_cluster.partition(first, second)
            assert rdma_cluster.status()["partitions"] == [[first.address, second.address]]

        def test_afterwards(rdma_cluster):
            status = rdma_cluster.status()
            assert (status["partitions"], len(status["processes"])) == ([], 1)
        """
    ).assert_outcomes(passed=3)


@soft_only
def test_package_needs_no_pytest():
    program = "import sys; sys.modules['pytest'] = None; import verbsmith, pyverbs.qp"
    subprocess.run([sys.executable, "-c", program], check=True)


def test_pairs_carry_traffic_and_are_closed_afterwards(run):
    run(
        """
        import pytest
        import pyverbs.enums as e
        from pyverbs.mr import MR
        from pyverbs.pyverbs_error import PyverbsUserError
        from pyverbs.wr import SGE, RecvWR, SendWR

        kept = []

        def test_peers(rdma_pair):
            client, server = rdma_pair
            client.send(b"ping")
            assert server.recv(timeout=60) == b"ping"
            target = bytearray(4)
            client.write(b"pong", server.expose(target), timeout=60)
            assert target == b"pong"
            assert client.qp.query(e.IBV_QP_DEST_QPN)[0].dest_qp_num == server.qp.qp_num
            kept.append(client)

        def test_queue_pairs(rdma_qp_pair):
            sender, receiver = rdma_qp_pair
            source, target = MR(sender.pd, address=b"ping"), MR(receiver.pd, 4, e.IBV_ACCESS_LOCAL_WRITE)
            receiver.qp.post_recv(RecvWR(sg=[SGE(target.buf, 4, target.lkey)]))
            sender.qp.post_send(SendWR(sg=[SGE(source.buf, 4, source.lkey)]))
            while not receiver.cq.poll()[0]:
                pass
            assert bytes(target) == b"ping"
            kept.append(target)

        def test_closed():
            with pytest.raises(ConnectionAbortedError):
                kept[0].send(b"late")
            with pytest.raises(PyverbsUserError, match="closed"):
                kept[1].read(1)
        """
    ).assert_outcomes(passed=3)


def test_options_of_queue_pairs(run):
    source = Path(__file__).with_name("queue_pair_options.py").read_text()
    skipped = 0 if not ON_SYSTEM else 1 if "VERBSMITH_CARD" in os.environ else 7
    run(source, "--strict-markers").assert_outcomes(passed=24 - skipped, skipped=skipped)


@soft_only
@pytest.mark.parametrize("rules", ["verb:name=ibv_alloc_pd", "port-down", "remove-device"])
def test_faults_are_lifted_even_after_a_failure(run, rules):
    run(
        f"""
        import pytest

        kept = []

        @pytest.mark.xfail(strict=True)
        def test_struck(rdma_fabric, rdma_pair, rdma_faults):
            kept.append(rdma_faults({rules!r}))
            rdma_fabric.qp_pair()
            rdma_fabric.pair()

        def test_lifted(rdma_pair, rdma_qp_pair):
            assert kept[0].hits > 0
            rdma_pair[0].send(b"ping")
            assert rdma_pair[1].recv(timeout=60) == b"ping"
        """
    ).assert_outcomes(passed=1, xfailed=1)


@soft_only
def test_children_join_the_fabric_and_programs_end_with_their_test(run):
    result = run(
        """
        import signal, subprocess, sys
        import verbsmith

        CLIENT = "import verbsmith; verbsmith.connect('127.0.0.1', 7471, timeout=60).send(b'child')"
        kept = []

        def test_earlier_test_without_a_fixture_does_not_spoil_it():
            verbsmith.listen("127.0.0.1").close()

        def test_child(rdma_fabric):
            with verbsmith.listen(rdma_fabric.address, 7471) as server:
                with subprocess.Popen([sys.executable, "-c", CLIENT]), server.accept(timeout=60) as peer:
                    assert peer.recv(timeout=60) == b"child"

        def test_unmodified_program(rdma_fabric, rdma_run):
            assert rdma_fabric.device in rdma_run("ibv_devices", stdout=-1, text=True).communicate()[0]
            with verbsmith.listen(rdma_fabric.address, 7471) as server:
                rdma_run(sys.executable, "-c", CLIENT, env={"VERBSMITH_DRIVER": "system"})
                with server.accept(timeout=60) as peer:
                    assert peer.recv(timeout=60) == b"child"
            kept.append(rdma_run("cat", stdin=subprocess.PIPE))

        def test_ended():
            assert kept[0].returncode == -signal.SIGKILL
        """
    )
    result.assert_outcomes(passed=4)
    assert "verbsmith: driver soft, fabric pytest-" in result.stdout.str()


@soft_only
@pytest.mark.parametrize("script", ["sleep 300 & echo; wait", "sleep 300 & echo"])
def test_children_of_a_program_end_with_its_test(run, script):
    run(
        f"""
        import os, select

        reader, writer = os.pipe()

        def test_script(rdma_run):
            program = rdma_run(["sh", "-c", {script!r}], stdout=writer)
            os.close(writer)
            assert os.read(reader, 1) == b"\\n"
            assert {"wait" in script} or program.wait(timeout=60) == 0

        def test_nobody_holds_the_pipe():
            assert select.select([reader], [], [], 60)[0]
            assert os.read(reader, 1) == b""
        """
    ).assert_outcomes(passed=2)


@soft_only
def test_xdist_workers_hold_the_same_port_at_once(run, monkeypatch):
    monkeypatch.setenv("VERBSMITH_FABRIC", "given-to-all-workers")
    run(
        """
        import pathlib, subprocess, sys, time
        import verbsmith

        def test_port(rdma_fabric, worker_id):
            with verbsmith.listen(rdma_fabric.address, 7471) as server:
                pathlib.Path(f"{worker_id}.listening").touch()
                deadline = time.monotonic() + 120
                while len(list(pathlib.Path().glob("*.listening"))) < 3:
                    assert time.monotonic() < deadline
                    time.sleep(0.01)
                client = f"import verbsmith; verbsmith.connect('127.0.0.1', 7471).send(b'{worker_id}')"
                with subprocess.Popen([sys.executable, "-c", client]), server.accept(timeout=60) as peer:
                    assert peer.recv(timeout=60).decode() == worker_id
        """,
        *("-n", "3", "--dist", "each"),
    ).assert_outcomes(passed=3)


@soft_only
def test_fixture_may_be_asked_for_at_run_time(run):
    run(
        """
        import os

        def test_late(request):
            assert request.getfixturevalue("rdma_fabric").name == os.environ["VERBSMITH_FABRIC"]
        """
    ).assert_outcomes(passed=1)


@soft_only
@pytest.mark.parametrize(
    ("at_import", "cause"),
    [
        ("env['VERBSMITH_FABRIC'] = f'early-{os.getpid()}'; verbsmith.Faults('')", "joined another fabric"),
        (
            "env['VERBSMITH_DRIVER'] = 'system'; verbsmith.driver_name(); del env['VERBSMITH_DRIVER']",
            "chose the system's devices",
        ),
    ],
)
def test_choice_made_at_import_is_reported(run, at_import, cause):
    result = run(f"import os, verbsmith\nenv = os.environ\n{at_import}\ndef test_private(rdma_fabric): ...")
    result.assert_outcomes(errors=1)
    assert f"rdma_fabric came too late: this process {cause}" in result.stdout.str()


@soft_only
def test_strict_mode_fails_the_test_that_makes_a_mistake(run, monkeypatch):
    for name in [name for name in os.environ if name.startswith("VERBSMITH_STRICT")]:
        monkeypatch.delenv(name)
    source = """
        import sys, pytest
        from pyverbs.mr import MR
        from pyverbs.wr import SGE, SendWR

        def change_too_soon(sender):
            memory = MR(sender.pd, 8, 0)
            sender.post_send(SendWR(num_sge=1, sg=[SGE(memory.buf, 8, memory.lkey)]))
            memory.write("too soon", 8)
            sender.qp.close()

        @pytest.mark.rdma_strict_off("buffer-changed")
        def test_on_purpose(rdma_qp_pair):
            change_too_soon(rdma_qp_pair[0])

        def test_by_mistake(rdma_qp_pair):
            change_too_soon(rdma_qp_pair[0])

        def test_in_a_child(rdma_run):
            listen = "CMID(AddrInfo(src='127.0.0.1', src_service='0', port_space=0x106, flags=1)).listen()"
            imports = "from pyverbs.cmid import CMID, AddrInfo"
            rdma_run(sys.executable, "-c", f"{imports}; {listen}").wait()

        def test_right(rdma_pair): ...
        """
    result = run(source, "--rdma-strict")
    result.assert_outcomes(passed=2, failed=2)
    result.stdout.fnmatch_lines(
        ["*strict: buffer-changed*", "*test_by_mistake*py:*", "*strict: loopback-listener*"]
    )
    result = run(source, "--rdma-strict", "-n", "1")
    result.assert_outcomes(passed=2, failed=2)
    result.stdout.no_fnmatch_line("Outside any test*")
    assert (
        run(source, "--rdma-strict", "--rdma-strict-off=buffer-changed", "-k", "by_mistake and not child").ret
        == 0
    )
    result = run(source, "--rdma-strict", "--rdma-strict-off=typo")
    assert result.ret == pytest.ExitCode.USAGE_ERROR
    result.stderr.fnmatch_lines(["*no rule 'typo'; it has buffer-changed, *"])
    result = run(
        source.replace('off("buffer-changed")', 'off("typo")'), "--rdma-strict", "-k", "purpose", "--tb=no"
    )
    result.stdout.fnmatch_lines(["verbsmith: strict mode has no rule 'typo'; it has *"])
