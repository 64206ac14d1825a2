"""`verbsmith check`, on soft devices that work or are made to fail, and on made-up sysfs trees.

broken_host.py breaks a real kernel's setup."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from broken_host import require_the_virtual_machine
from command import COMMAND, TRAFFIC, Report, once, run, saved

pytestmark = once

RELIABLE = ["cm", "cq_rc", "cq_xrc", "mlx5"]
# Ample for a check that passes, also on a busy host. One that loses a message waits for all of it.
PATIENT = ("--timeout", "60")
# libibverbs finds a kernel's devices through netlink, whatever SYSFS_PATH says.
without_hardware = pytest.mark.skipif(
    any(Path("/sys/class/infiniband").glob("*")), reason="this host has an RDMA device"
)


def checked(*arguments, **options):
    return Report(run("check", "--json", *arguments, **options))


def with_faults(rules, *arguments):
    return checked(*arguments, profile="mlx5", VERBSMITH_FAULTS=rules)


def on_host(sysfs, *arguments, driver="auto"):
    return checked(*arguments, SYSFS_PATH=str(sysfs), VERBSMITH_DRIVER=driver)


def write(folder, **files):
    folder.mkdir(parents=True)
    for name, text in files.items():
        (folder / name).write_text(text + "\n")
    return folder


def test_each_capability_passes_where_the_device_has_it():
    report = checked(*PATIENT, profile="mlx5")
    assert (report.status, report.named("passed", "traffic")) == (0, TRAFFIC)
    assert (report.document["version"], report.document["driver"]) == (1, "soft")
    assert report["tso"] == {
        "name": "tso",
        "stage": "traffic",
        "device": "mlx5_0",
        "port": 1,
        "result": "passed",
        "reason": "8501 bytes in 9 frames, with checksums.",
        "advice": None,
    }


@pytest.mark.parametrize(
    ("device", "lacking"),
    [
        ({}, ["mlx5"]),
        ({"ports": [{"link_layer": "InfiniBand"}]}, ["tso", "mlx5"]),
        ({"device_cap_flags": [], "tso_caps": {"max_tso": 0}}, ["cq_xrc", "tso", "mlx5"]),
        ({"device_cap_flags": ["MANAGED_FLOW_STEERING"], "tso_caps": {"max_tso": 1500}}, ["cq_xrc", "mlx5"]),
        ({"max_qp_wr": 2, "max_sge": 1, "ports": [{"active_mtu": 256}]}, ["mlx5"]),
    ],
)
def test_what_the_device_lacks_is_unsupported_and_the_rest_passes(tmp_path, device, lacking):
    report = checked(*PATIENT, profile=saved(tmp_path, {"devices": [device]}))
    assert (report.status, report.named("unsupported")) == (0, lacking), report
    assert report.named("passed", "traffic") == [name for name in TRAFFIC if name not in lacking]


def test_each_port_of_each_device_is_checked_unless_one_is_named(tmp_path):
    profile = saved(tmp_path, {"devices": [{}, {"name": "twin", "ports": [{}, {}]}]})

    def places(*arguments, **variables):
        report = checked(*PATIENT, *arguments, profile=profile, **variables)
        assert report.status == 0, report
        return [(c["device"], c["port"]) for c in report.checks if c["name"] == "cq_rc"]

    assert places() == [("soft0", 1), ("twin", 1), ("twin", 2)]
    assert places("twin") == [("twin", 1), ("twin", 2)]
    assert places("twin", VERBSMITH_FAULTS="port-down:device=twin,port=1") == [("twin", 2)]


@pytest.mark.parametrize(
    ("rules", "failed", "reason"),
    [
        ("fail:status=REM_ACCESS_ERR", TRAFFIC, "remote access error"),
        ("fail:nth=200,status=LOC_PROT_ERR", ["cm"], "round trip 100 of 100"),
        ("verb:name=ibv_reg_mr,errno=ENOMEM", TRAFFIC, "register"),
        ("verb:name=ibv_post_send,errno=EOPNOTSUPP", TRAFFIC, "post"),
        ("verb:name=ibv_create_qp,nth=2", ["cm"], "create"),  # the server's
        ("verb:name=ibv_open_xrcd", ["cq_xrc"], "XRC"),
        ("verb:name=ibv_create_ah", ["cq_ud"], "address handle"),
        ("verb:name=ibv_create_flow", ["tso"], "flow"),
    ],
)
def test_a_failure_shows_with_its_cause(rules, failed, reason):
    report = with_faults(rules, *PATIENT)
    assert (report.status, report.named("failed")) == (1, failed), report
    assert all(reason in report[name]["reason"] for name in failed), report


def test_wrong_bytes_show():
    """Reliable transports discard a duplicate. Elsewhere it takes the place of the next message."""
    report = with_faults("duplicate", *PATIENT)
    assert (report.status, report.named("failed")) == (1, ["cq_ud", "tso"]), report
    assert "round trip 2 of 100: byte 0 of 1 is" in report["cq_ud"]["reason"]
    assert "frame 2 of 9: byte 19 of 1054 is 0x01 instead of 0x02" in report["tso"]["reason"]


@pytest.mark.parametrize(
    ("rules", "failed", "endless"), [("drop", TRAFFIC, "cq_ud"), ("rnr", RELIABLE, "cq_rc")]
)
def test_traffic_that_never_ends_runs_out_of_time(rules, failed, endless):
    report = with_faults(rules, "--timeout", "0.2")
    assert report.status == 1
    assert set(failed) <= set(report.named("failed"))
    assert "timed out" in report[endless]["reason"]


def test_it_is_no_success_if_no_traffic_could_be_tried(tmp_path):
    device = {"device_cap_flags": [], "ports": [{"link_layer": "InfiniBand"}]}
    profile = saved(tmp_path, {"devices": [{}, device]})
    result = run(
        "check", "soft1", profile=profile, VERBSMITH_FAULTS="verb:name=ibv_create_qp,errno=EOPNOTSUPP"
    )
    assert result.returncode == 1
    assert "No traffic could be tried." in result.stdout


def test_a_port_that_is_down_gets_no_traffic():
    report = with_faults("port-down")
    report.blames("port", "down", "VERBSMITH_FAULTS")
    assert report.checks[-1]["name"] == "port"


@pytest.mark.parametrize(("unplugged", "plugged"), [("mlx5_0", "mlx5_1"), ("mlx5_1", "mlx5_0")])
def test_a_card_with_two_devices_and_one_cable(tmp_path, unplugged, plugged):
    profile = saved(tmp_path, {"devices": [{"name": "mlx5_0"}, {"name": "mlx5_1"}]})
    card = {"profile": profile, "VERBSMITH_FAULTS": f"port-down:device={unplugged}"}
    report = checked(*PATIENT, **card)
    ports = {check["device"]: check["result"] for check in report.checks if check["name"] == "port"}
    assert (report.status, ports) == (0, {unplugged: "warning", plugged: "passed"}), report
    checked(unplugged, **card).blames("port", "down", "VERBSMITH_FAULTS")
    no_cable = checked(profile=profile, VERBSMITH_FAULTS="port-down")
    assert (no_cable.status, no_cable.named("failed")) == (3, ["port", "port"])


def test_a_device_without_rc_is_not_told_to_get_an_address(tmp_path):
    profile = saved(tmp_path, {"devices": [{}, {"ports": [{"link_layer": "InfiniBand"}]}]})
    assert checked("soft1", *PATIENT, profile=profile)["cm"]["result"] == "skipped"
    efa = checked("soft1", profile=profile, VERBSMITH_FAULTS="verb:name=ibv_create_qp,errno=EOPNOTSUPP")
    assert (efa["cm"]["result"], efa["cm"]["advice"]) == ("unsupported", None)
    assert "no RC" in efa["cm"]["reason"]


def test_a_device_that_does_not_open():
    report = with_faults("verb:name=ibv_open_device")
    assert (report.status, report.named("failed")) == (3, ["device"])
    assert "cannot open mlx5_0" in report["device"]["reason"]


def test_an_unknown_device():
    checked("mlx5_9", profile="mlx5").blames("device", "'mlx5_9'", "mlx5_0")


@pytest.mark.parametrize(
    ("name", "value", "reason"),
    [
        ("DRIVER", "hard", "VERBSMITH_DRIVER"),
        ("PROFILE", "/nonesuch.json", "/nonesuch.json"),
        ("FAULTS", "melt", "melt"),
        ("FABRIC", "x" * 49, "VERBSMITH_FABRIC"),
    ],
)
def test_a_wrong_setting(name, value, reason):
    checked(**{"VERBSMITH_DRIVER": "soft", f"VERBSMITH_{name}": value}).blames("settings", reason, "unset")


@pytest.mark.parametrize("name", ["PROFILE", "CAPTURE"])
def test_a_missing_file_is_said_once(name):
    report = checked(VERBSMITH_DRIVER="soft", **{f"VERBSMITH_{name}": "/nonesuch/file"})
    assert report["settings"]["reason"].count("No such file") == 1


@pytest.mark.parametrize("driver", ["soft", pytest.param("auto", marks=without_hardware)])
def test_settings_that_leave_no_device_are_not_blamed_on_the_host(tmp_path, driver):
    empty = str(saved(tmp_path, {"devices": []}))
    for name, value in ("VERBSMITH_FAULTS", "remove-device"), ("VERBSMITH_PROFILE", empty):
        checked(VERBSMITH_DRIVER=driver, **{name: value}).blames("settings", "no device", name)


HOLD_NAMES = """
import os, resource, socket, sys
resource.setrlimit(resource.RLIMIT_NOFILE, [resource.getrlimit(resource.RLIMIT_NOFILE)[1]] * 2)
fabric, held = sys.argv[1], [socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) for _ in range(1024)]
for slot, holder in enumerate(held):
    holder.bind(f"\\0verbsmith/{os.geteuid()}/{len(fabric)}:{fabric}/node/{slot}")
print(flush=True)
sys.stdin.read()
"""


def test_a_fabric_whose_names_are_held_by_a_stranger():
    fabric = f"held-{os.getpid()}"
    command = [sys.executable, "-c", HOLD_NAMES, fabric]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as holder:
        holder.stdout.readline()
        settings = {"VERBSMITH_DRIVER": "soft", "VERBSMITH_FABRIC": fabric}
        checked(**settings).blames("settings", "other user or program", "VERBSMITH_FABRIC to another name")
        assert "other user or program" in run("perf", **settings).stderr


def test_fault_rules_in_force_are_pointed_out():
    report = with_faults("drop:nth=1000000", *PATIENT)
    assert (report.status, report.named("warning")) == (0, ["settings"])
    assert "VERBSMITH_FAULTS" in report["settings"]["reason"]
    assert with_faults("", *PATIENT).named("warning") == []


@pytest.mark.parametrize("seconds", ["0", "-1", "nan", "inf", "soon", "3601"])
def test_a_wrong_timeout(seconds):
    result = run("check", "--timeout", seconds)
    assert (result.returncode, result.stdout) == (2, "")
    assert f"--timeout: {seconds} is not a number of seconds from 0.001 to 3600" in result.stderr


@pytest.mark.parametrize("driver", ["soft", "auto"])
def test_it_runs_on_the_preload_library(driver):
    check = [COMMAND, "check", "mlx5_0", "--json", *PATIENT]
    report = Report(run("run", "--profile", "mlx5", "--", *check, VERBSMITH_DRIVER=driver))
    assert report.named("passed", "traffic") == TRAFFIC, report


@without_hardware
def test_a_host_without_hardware_says_so_and_checks_the_soft_device(tmp_path):
    result = run("check", SYSFS_PATH=str(tmp_path), VERBSMITH_DRIVER="auto")
    assert result.returncode == 0
    for words in "This host has no RDMA hardware", "soft0, port 1", "The soft device works.":
        assert words in result.stdout
    on_host(tmp_path, driver="system").blames("hardware", "no RDMA hardware", "rdma_rxe")
    assert on_host(tmp_path, "mlx5_0").named("failed") == ["hardware", "device"]


@without_hardware
@pytest.mark.parametrize(
    ("vendor", "kind", "driver", "result", "advice"),
    [
        ("0x15b3", "0x020000", "mlx5_core", "failed", "modprobe mlx5_ib"),
        ("0x15b3", "0x020700", None, "failed", "modprobe mlx5_ib"),
        ("0x8086", "0x020700", None, "failed", "lspci -k -s 0000:3b:00.0"),
        ("0x8086", "0x020000", "ice", "warning", "modprobe irdma"),
        ("0x15b3", "0x020000", "vfio-pci", "unsupported", "Soft-RoCE"),
        ("0x8086", "0x020000", "e1000e", "unsupported", "Soft-RoCE"),
    ],
)
def test_a_card_without_its_module(tmp_path, vendor, kind, driver, result, advice):
    card = write(tmp_path / "bus/pci/devices/0000:3b:00.0", vendor=vendor, **{"class": kind})
    if driver:
        (card / "driver").symlink_to(f"../../drivers/{driver}")
    report = on_host(tmp_path)
    assert (report["hardware"]["result"], report.status) == (result, 3 if result == "failed" else 0)
    assert advice in report["hardware"]["advice"]


@without_hardware
def test_a_device_without_ib_uverbs(tmp_path):
    """Soft-RoCE cannot be loaded without that module, so broken_host.py cannot show this."""
    write(tmp_path / "class/infiniband/mlx5_3")
    report = on_host(tmp_path)
    assert (report.status, report.document["driver"], report["module"]["result"]) == (3, None, "failed")
    assert "modprobe ib_uverbs" in report["module"]["advice"]


@without_hardware
def test_the_tests_that_break_a_host_refuse_this_one():
    with pytest.raises(pytest.fail.Exception, match="only under scripts/rxe-vm"):
        require_the_virtual_machine()
