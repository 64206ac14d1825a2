"""Breaks each part of a real kernel's RDMA setup, and reads what `verbsmith check` says of it.

`scripts/test rxe` runs this last, in its virtual machine. pytest collects the file only if it is named, and
every command goes through `shell`, which refuses to run anywhere else."""

import shutil
import subprocess
from pathlib import Path

import pytest
from command import COMMAND, Report

# Where an ordinary user can run it, whoever owns the checkout.
COPY = "/dev/shm/verbsmith"
CHECK = f"{COPY} check --json --timeout 60"
NOBODY = "setpriv --reuid 65534 --regid 65534 --clear-groups"
# The kernel brings its GIDs in line with the addresses in the background.
HAS_GID = "grep -qs ffff:c000:0201 /sys/class/infiniband/rxe0/ports/1/gids/[0-3]"


def require_the_virtual_machine():
    """Only scripts/rxe-vm boots a kernel with this word, and a root that it throws away."""
    marked = "rxe_vm.disposable" in Path("/proc/cmdline").read_text().split()
    if not marked or "upperdir=/scratch/upper" not in Path("/proc/mounts").read_text():
        pytest.fail("these tests break the host, so they run only under scripts/rxe-vm", pytrace=False)


def shell(script, check=True):
    """Runs with mounts of its own, which need no undoing."""
    require_the_virtual_machine()
    return subprocess.run(
        ["unshare", "--mount", "sh", "-ec", f"unset VERBSMITH_DRIVER; {script}"],
        stdout=subprocess.PIPE,
        text=True,
        timeout=200,
        check=check,
    )


def checked(preparation="", arguments=""):
    return Report(shell(f"{preparation} {CHECK} {arguments}", check=False))


def hiding(library):
    return f"mount --bind /dev/null /usr/lib/x86_64-linux-gnu/{library};"


@pytest.fixture(scope="module", autouse=True)
def _copy_of_the_command():
    require_the_virtual_machine()
    shutil.copy(COMMAND, COPY)


@pytest.fixture
def change():
    undoing = []

    def apply(script, undo):
        shell(script)
        undoing.append(undo)

    yield apply
    for script in reversed(undoing):
        shell(script)


def test_all_is_well_before_anything_is_broken():
    """Once rdma0 has been down and has lost its address, rxe0's connection manager stays silent."""
    report = checked(NOBODY)
    assert (report.status, report.document["driver"]) == (0, "system"), report
    assert report.named("passed", "traffic") == ["cm", "cq_ud", "cq_rc"]
    assert report.named("unsupported") == ["cq_xrc", "tso", "mlx5"]
    assert report["fork"]["result"] == "passed"


def test_no_libibverbs():
    checked(hiding("libibverbs.so.1")).blames("libibverbs", "cannot be loaded", "libibverbs1")


def test_no_provider():
    checked("mount -t tmpfs none /etc/libibverbs.d;").blames("provider", "rxe0", "ibverbs-providers")


def test_no_librdmacm():
    checked(hiding("librdmacm.so.1")).blames("rdma_cm", "librdmacm.so.1 cannot be loaded", "librdmacm1")


def test_no_device_nodes_as_in_a_container():
    report = checked("mount -t tmpfs none /dev/infiniband;")
    assert (report.status, report.named("failed")) == (3, ["rdma_cm", "node"]), report
    assert "/dev/infiniband/uverbs0 is missing" in report["node"]["reason"]
    assert "--device /dev/infiniband" in report["node"]["advice"]


def test_nodes_that_may_not_be_opened_as_in_a_container():
    nodes = "cp -a /dev/infiniband/* /mnt; mount --move /mnt /dev/infiniband;"
    report = checked(f"mount -t tmpfs -o nodev none /mnt; {nodes}")
    assert (report.status, report.named("failed")) == (3, ["rdma_cm", "permissions"]), report
    assert "--device /dev/infiniband" in report["permissions"]["advice"]


@pytest.mark.parametrize(("node", "name"), [("uverbs0", "permissions"), ("rdma_cm", "rdma_cm")])
def test_permissions(change, node, name):
    path = f"/dev/infiniband/{node}"
    change(f"chmod 600 {path}", undo=f"chmod 666 {path}")
    checked(NOBODY).blames(name, f"User 65534 may not read and write {path}", f"chmod 666 {path}")


def test_memlock_too_low_for_anything():
    checked(f"prlimit --memlock=65536 {NOBODY}").blames("memlock", "only 64 KiB", "limits.conf")


def test_a_low_memlock_is_a_warning_unless_the_process_is_exempt():
    report = checked(f"prlimit --memlock=1048576:unlimited {NOBODY}")
    assert (report.status, report.named("warning")) == (0, ["memlock"]), report
    assert "ulimit -l unlimited" in report["memlock"]["advice"]
    exempt = checked("prlimit --memlock=65536")
    assert (exempt.status, exempt["memlock"]["result"]) == (0, "passed"), exempt


def test_a_second_device_that_is_down(change):
    change(
        "ip link add spare type veth; rdma link add rxe1 type rxe netdev spare",
        undo="rdma link delete rxe1; ip link delete spare",
    )
    report = checked()
    assert (report.status, report.named("warning")) == (0, ["port"]), report


def test_port_down(change):
    change("ip link set rdma0 down", undo="ip link set rdma0 up")
    checked().blames("port", "down", "ip link set rdma0 up")


def test_no_usable_gid(change):
    change(
        f"ip address flush dev rdma0; while {HAS_GID}; do :; done",
        undo=f"ip address add 192.0.2.1/24 dev rdma0; until {HAS_GID}; do :; done",
    )
    checked().blames("gid", "rdma0 has no IP address", "dev rdma0")


def test_unknown_device():
    checked(arguments="mlx5_0").blames("device", "'mlx5_0'", "rxe0")
    checked(arguments="soft0").blames("device", "'soft0'", "VERBSMITH_DRIVER=soft")


def test_no_rdma_ucm_leaves_the_verbs_working(change):
    # The boot image, which is the first process's root, has the module's file.
    change("rmmod rdma_ucm", undo="insmod /proc/1/root/modules/rdma_ucm.ko")
    report = checked()
    report.blames("rdma_cm", "rdma_ucm is not loaded", "modprobe rdma_ucm")
    assert (report.named("skipped"), report.named("passed", "traffic")) == (["cm"], ["cq_ud", "cq_rc"])


def test_no_kernel_modules():
    """It comes last and undoes nothing, since loading the modules again is slow under emulation."""
    shell("rdma link delete rxe0; rmmod rdma_ucm rdma_cm iw_cm ib_cm rdma_rxe ib_uverbs ib_core")
    checked("VERBSMITH_DRIVER=system").blames("hardware", "modules are not loaded", "modprobe rdma_rxe")
    report = checked()
    assert (report.status, report.document["driver"]) == (0, "soft"), report
