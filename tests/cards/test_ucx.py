"""UCX's mlx5 transports, which write the card's queues themselves, and Open MPI on top of them.

UCX is allowed one transport, and `--require-traffic` fails a run that has moved nothing over the card.
"""

import pathlib
import re
import subprocess

import pytest
from fixtures import conda_environment
from launch import LOOPBACK, free_tcp_port

SYSTEM = pathlib.Path("/usr")
FLAGS = ["--card", "mlx5", "--require-traffic"]
ROCE, INFINIBAND = "connectx6-roce", "connectx6-ib"
# RC connects over UD, which `aux` keeps from carrying any data.
TRANSPORTS = {"rc_mlx5": "rc_mlx5,ud_mlx5:aux", "dc_mlx5": "dc_mlx5", "ud_mlx5": "ud_mlx5"}

MESSAGES = {"tag": "-t tag_bw -s 200000", "am": "-t ucp_am_lat -s 24"}
ONE_SIDED = {
    "put": "-t ucp_put_bw -s 20000",
    "get": "-t ucp_get -s 20000",
    "fetch_add": "-t ucp_fadd -s 8",
    "masked_swap": "-t ucp_cswap -s 4",
}


@pytest.fixture(scope="session")
def conda_ucx():
    return conda_environment("conda-ucx", "ucx", "ucx_perftest")


@pytest.fixture(scope="session", params=["system", "conda"])
def ucx(request):
    """The prefix of each installation of UCX."""
    return SYSTEM if request.param == "system" else request.getfixturevalue("conda_ucx")


@pytest.fixture(scope="module")
def atomics_program(conda_ucx, tmp_path_factory):
    """Only conda-forge's package has UCX's headers."""
    source, program = (
        pathlib.Path(__file__).with_name("ucx_atomics.c"),
        tmp_path_factory.mktemp("ucx") / "atomics",
    )
    places = [f"-I{conda_ucx}/include", f"-L{conda_ucx}/lib", f"-Wl,-rpath,{conda_ucx}/lib"]
    subprocess.run(["cc", source, *places, "-lucp", "-lucs", "-o", program], check=True)
    return program


def settings(transport, devx=True):
    return {
        "UCX_TLS": TRANSPORTS[transport],
        "UCX_IB_MLX5_DEVX": "y" if devx else "n",
        "VERBSMITH_LOG": "errors",
    }


def check_silence(output):
    """Neither UCX nor the card may complain, except of a last message that has found its QP gone."""
    assert not re.search(r"UCX +(WARN|ERROR)|^verbsmith(?!.*has no QP)", output, re.MULTILINE), output


@pytest.fixture
def perftest(launcher, ucx, tmp_path):
    def run(tests, profile, env):
        batch = tmp_path / "batch"
        batch.write_text("".join(f"{name} {options}\n" for name, options in tests.items()))
        port = free_tcp_port()
        program = [ucx / "bin/ucx_perftest", "-p", port, "-b", batch, "-n", 10, "-w", 1, "-f", "-v"]
        options = {"profile": profile, "flags": FLAGS, "env": env}
        server = launcher.start(*program, **options).listening_on_tcp(port)
        served, results = launcher.converse(server, *program, LOOPBACK, **options)
        check_silence(served + results)
        assert re.findall(r"^(\w+),\s*10,", results, re.MULTILINE) == list(tests), results

    return run


@pytest.mark.parametrize("profile", [ROCE, INFINIBAND])
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_perftest_with_devx(perftest, transport, profile):
    perftest(MESSAGES | ONE_SIDED, profile, settings(transport))


@pytest.mark.parametrize("profile", [ROCE, INFINIBAND])
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_perftest_without_devx(perftest, ucx, transport, profile):
    tests = MESSAGES | ONE_SIDED
    if ucx != SYSTEM and transport != "ud_mlx5":
        # Without DevX, UCX 1.22 may end these with a read by a key that it has made from its process id.
        del tests["put"], tests["get"]
    perftest(tests, profile, settings(transport, devx=False))


@pytest.mark.parametrize("profile", [ROCE, INFINIBAND])
def test_dc_gets_more_credits(perftest, profile):
    """The target answers a request for them at the address that its completion gives."""
    perftest({"tag": "-t tag_sync_bw -s 24"}, profile, settings("dc_mlx5") | {"UCX_DC_MLX5_FC_WND_SIZE": "4"})


@pytest.mark.parametrize("transport", ["rc_mlx5", "dc_mlx5"])
def test_the_cards_atomics_give_the_right_results(launcher, atomics_program, transport):
    env = settings(transport) | {"UCX_ATOMIC_MODE": "device"}
    assert launcher.run(atomics_program, flags=FLAGS, env=env) == "14 results are right\n"


@pytest.mark.parametrize("transport", ["rc_mlx5", "dc_mlx5"])
def test_io_demo_checks_its_data(launcher, ucx, transport):
    port = free_tcp_port()
    program = [ucx / "bin/io_demo", "-q", "-p", port, "-d", "8:300000", "-s", 1]
    options = {"flags": FLAGS, "env": settings(transport) | {"UCX_SOCKADDR_TLS_PRIORITY": "rdmacm"}}
    server = launcher.start(*program, **options).listening_on_rdma(port)
    output = launcher.run(*program, "-o", "read,write", "-w", 8, "-i", 60, "-c", 1, LOOPBACK, **options)
    check_silence(output + server.output)
    assert "Client exit with status 'OK'" in output and server.popen.poll() is None, output + server.output


@pytest.mark.parametrize("profile", [ROCE, INFINIBAND])
@pytest.mark.parametrize("transport", TRANSPORTS)
def test_open_mpi(launcher, namespace, mpi_program, transport, profile):
    mpirun = (
        "mpirun.openmpi --allow-run-as-root --oversubscribe -n 2 --mca pml ucx --mca osc ucx --mca btl self"
    )
    any_device = "--mca pml_ucx_tls any --mca pml_ucx_devices any"
    env = settings(transport) | {"UCX_TLS": f"{TRANSPORTS[transport]},self"}
    output = launcher.run(
        *mpirun.split(),
        *any_device.split(),
        mpi_program,
        profile=profile,
        flags=FLAGS,
        within=namespace,
        env=env,
    )
    check_silence(output)
    assert sorted(re.findall(r"^rank (\d) of 2 checked its data$", output, re.MULTILINE)) == ["0", "1"], (
        output
    )
