"""Containers that share a folder: each has its own network, PID, IPC and mount namespaces, and user."""

import fcntl
import json
import os
import pathlib
import re
import subprocess
import tempfile

import pytest
import yaml
from launch import BUILD, COMMAND, Process, free_tcp_port

FIRST, SECOND = "10.9.0.1", "10.9.0.2"

pytestmark = pytest.mark.skipif(
    os.geteuid() != 0 or subprocess.run(["unshare", "-n", "true"], capture_output=True).returncode != 0,
    reason="only root can make namespaces for two other users",
)


@pytest.fixture
def networks():
    """The pids of two processes, whose network namespaces a veth pair joins."""
    hold = ["unshare", "-n", "sh", "-c", "echo && exec cat"]
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen(hold, **pipes) as first, subprocess.Popen(hold, **pipes) as second:
        for holder in first, second:
            holder.stdout.readline()
        link = f"ip link add wire type veth peer name wire netns {second.pid} && "
        for holder, start, address in (first, link, FIRST), (second, "", SECOND):
            script = f"{start}ip addr add {address}/24 dev wire && ip link set wire up && ip link set lo up"
            subprocess.run(["nsenter", "-t", str(holder.pid), "-n", "sh", "-c", script], check=True)
        yield first.pid, second.pid


@pytest.fixture
def volume():
    with tempfile.TemporaryDirectory() as path:
        os.chmod(path, 0o1777)
        yield pathlib.Path(path)


@pytest.fixture
def container(networks, volume, installed_command):
    """Gives the options with which the launcher runs a program in container 0 or 1."""

    def options(index, user=None, flags=("--fabric-dir", volume)):
        user = user or 1001 + index
        within = ["nsenter", "-t", networks[index], "-n", "unshare", "-pfi", "--kill-child", "--mount-proc"]
        within += ["setpriv", "--reuid", user, "--regid", user, "--clear-groups"]
        return {"within": within, "command": installed_command, "flags": flags, "cwd": "/"}

    return options


@pytest.fixture
def outside(launcher, volume):
    """Runs `verbsmith ps` or `fault` from outside both containers."""

    def run(*arguments):
        fabric = ["--fabric", launcher.fabric, "--fabric-dir", volume]
        return subprocess.check_output([COMMAND, *arguments, *fabric], text=True)

    return run


def start_rping(launcher, outside, *arguments, **options):
    server = launcher.start("rping", "-s", "-V", *arguments, **options)
    return server.wait_until(lambda: "listener" in outside("ps"))


def test_rping_between_two_users(launcher, container, outside):
    server = start_rping(launcher, outside, "-a", "0.0.0.0", "-C", 20, "-S", 60_000, **container(0))
    (process,) = json.loads(outside("ps", "--json"))["processes"]
    assert (process["user"], process["addresses"], process["command"]) == (1001, [FIRST], "rping")
    launcher.converse(server, "rping", "-c", "-V", "-a", FIRST, "-C", 20, "-S", 60_000, **container(1))


@pytest.mark.parametrize(("program", "size"), [("ibv_rc_pingpong", 1 << 20), ("ibv_ud_pingpong", 1024)])
def test_pingpong_with_the_usual_gid_index(launcher, container, program, size):
    port = free_tcp_port()
    arguments = [program, "-g", 1, "-p", port, "-s", size, "-n", 50, "-c"]
    server = launcher.start(*arguments, **container(0)).listening_on_tcp(port)
    _, output = launcher.converse(server, *arguments, FIRST, **container(1))
    assert f"GID ::ffff:{FIRST}" in output
    assert "invalid data" not in server.output


def test_the_manuals_compose_file(launcher, container, volume, installed_command):
    (text,) = re.findall(r"```yaml\n(.*?)```", (BUILD.parent / "docs/ci.md").read_text(), re.DOTALL)
    services = yaml.safe_load(text)["services"]

    def start(name, command):
        service = services[name]
        (mount_point,) = (entry.partition(":")[2] for entry in service["volumes"])
        environment = {
            key: value.replace(mount_point, str(volume)) for key, value in service["environment"].items()
        }
        environment["PATH"] = f"{installed_command.parent}:{os.environ['PATH']}"
        within = container(list(services).index(name), user=service.get("user", "0"))["within"]
        process = Process(
            [*within, "sh", "-c", re.sub(r"\bserver\b", FIRST, command)], None, env=environment, cwd="/"
        )
        launcher.callback(process.close)
        return process

    server = start("server", services["server"]["command"])
    server.wait_until(lambda: start("server", services["server"]["healthcheck"]["test"]).status() == 0)
    start("client", services["client"]["command"]).succeed()


def test_a_partition_between_containers(launcher, container, outside):
    start_rping(launcher, outside, "-P", "-a", FIRST, **container(0))
    client = ["rping", "-c", "-V", "-a", FIRST, "-C", 3]
    outside("fault", "partition", FIRST, SECOND)
    cut_off = launcher.start(*client, env={"VERBSMITH_LOG": "errors"}, **container(1))
    assert cut_off.status() != 0
    assert f"partitioned from {FIRST}" in cut_off.output
    outside("fault", "heal")
    launcher.run(*client, **container(1))


def test_another_user_takes_the_port_of_a_killed_server(launcher, container, outside, volume):
    start_rping(launcher, outside, "-a", FIRST, **container(0)).close()
    with (volume / "verbsmith/locks").open("r+") as locks:
        fcntl.lockf(locks, fcntl.LOCK_EX)  # waits until it holds no name
    assert any(path.is_socket() for path in (volume / "verbsmith").iterdir())
    server = launcher.start("rping", "-s", "-a", FIRST, "-C", 1, **container(0, user=1003))
    # `ps` clears stale files away too, so it must not come first.
    server.wait_until(
        lambda: {path.lstat().st_uid for path in volume.glob("*/*") if path.is_socket()} == {1003}
    )
    server.wait_until(lambda: "listener" in outside("ps"))
    launcher.converse(server, "rping", "-c", "-a", FIRST, "-C", 1, **container(1))


def test_the_folders_permissions_decide_who_joins(launcher, container, volume):
    os.chown(volume, 1001, 1001)
    volume.chmod(0o755)
    launcher.run("ibv_devinfo", **container(0))
    stranger = launcher.start("ibv_devinfo", **container(1))
    assert stranger.status() != 0
    assert (
        stranger.output == f"verbsmith run: the fabric's folder {volume} is not writable: Permission denied\n"
    )


def test_libfabric_finds_its_containers_address(launcher, container):
    port = free_tcp_port()
    arguments = ["fi_pingpong", "-p", "verbs", "-e", "msg", "-I", 3, "-S", 64, "-c"]
    server = launcher.start(*arguments, "-B", port, **container(0)).listening_on_tcp(port)
    launcher.converse(server, *arguments, "-P", port, FIRST, **container(1))


def test_with_no_folder_the_client_is_told_of_it(launcher, container):
    launcher.start("rping", "-s", "-a", FIRST, "-p", 7471, **container(0, flags=())).listening_on_rdma(7471)
    for index in 0, 1:
        client = launcher.start(
            "rping", "-c", "-a", FIRST, "-p", 7471, **container(index, user=1003, flags=())
        )
        assert client.status() != 0
        assert client.output.count("--fabric-dir") == 1


def test_addresses_that_are_also_on_an_interface_can_be_partitioned(launcher, networks):
    within = ["nsenter", "-t", str(networks[0]), "-n"]
    subprocess.run([*within, "ip", "addr", "add", SECOND, "dev", "lo"], check=True)
    status = [*within, COMMAND, "ps", "--fabric", launcher.fabric]
    for flags in [], ["--address", FIRST], ["--address", SECOND]:
        server = launcher.start("rping", "-s", within=within, flags=flags)
    server.wait_until(lambda: subprocess.check_output(status, text=True).count("listener") == 3)
    subprocess.run(
        [*within, COMMAND, "fault", "--fabric", launcher.fabric, "partition", FIRST, SECOND], check=True
    )
    assert f"partition between {FIRST} and {SECOND}" in subprocess.check_output(status, text=True)
