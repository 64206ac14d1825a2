"""The soft devices' files in /sys and /dev, as programs list, walk and resolve them."""

import json
import os
import re
import shlex
import sys

import pytest
from launch import BUILD, COMMAND, LOOPBACK

CLASS = "/sys/class/infiniband"
PCI = "/sys/devices/pci50f7:00/50f7:00:00.0"
PORT = f"{CLASS}/soft0/ports/1"
ROOTS = [CLASS, "/sys/class/infiniband_verbs", "/dev/infiniband", os.path.dirname(PCI)]
FIND = ["find", *ROOTS, "-mindepth", 1, "-printf", r"%y %p\n"]
WITH_ADMINISTRATORS_TOOLS = {"PATH": os.environ["PATH"] + ":/usr/sbin:/sbin"}


def python(launcher, script, **options):
    return launcher.run(sys.executable, "-Sc", script, **options)


def lines(text):
    return sorted(text.splitlines())


@pytest.mark.parametrize(
    "means", ["scandir", "glob", "descriptors", "nftw", "filesystem", "os.walk", "os.fwalk"]
)
def test_every_way_to_walk_finds_the_same(launcher, means):
    expected = lines(launcher.run(*FIND))
    assert {
        f"l {CLASS}/soft0",
        "l /sys/class/infiniband_verbs/uverbs0",
        "c /dev/infiniband/uverbs0",
        f"d {PCI}/infiniband/soft0/ports/1",
        f"f {PCI}/infiniband/soft0/ports/1/gids/63",
    } <= set(expected)
    if means.startswith("os."):
        script = f"""import os
for root in {ROOTS}:
    for folder, folders, files, *_ in {means}(root):
        for name in folders + files: print(folder + "/" + name)"""
        assert lines(python(launcher, script)) == sorted(line[2:] for line in expected)
    else:
        assert lines(launcher.run(BUILD / "tests/programs/walker", means, *ROOTS)) == expected


def test_every_file_can_be_read_listed_and_copied(launcher, tmp_path):
    script = (
        f"ls -lR {shlex.join(ROOTS)} >/dev/null && cp -r {PCI} copy && diff -r --no-dereference {PCI} copy"
    )
    assert launcher.run("sh", "-c", script, cwd=tmp_path) == ""
    assert (tmp_path / "copy/infiniband/soft0/ports/1/rate").read_text() == "100 Gb/sec (4X EDR)\n"


@pytest.mark.parametrize(
    ("path", "resolved"),
    [
        (f"{CLASS}/soft0", f"{PCI}/infiniband/soft0"),
        (f"{CLASS}/soft0/../..", PCI),
        (f"{CLASS}//./soft0/device/", PCI),
        ("/sys/class/infiniband_verbs/uverbs0/device", PCI),
        ("/sys/bus/pci/devices/50f7:00:00.0", PCI),
        (f"{CLASS}/../net/lo", os.path.realpath("/sys/class/net/lo")),
        ("../sys/class/infiniband/soft0/device", PCI),
    ],
)
def test_resolving(launcher, path, resolved):
    script = f"""import ctypes, os
libc = ctypes.CDLL(None)
libc.realpath.restype = ctypes.c_char_p
print(libc.realpath(b"{path}", None).decode(), os.path.realpath("{path}", strict=True))"""
    assert python(launcher, script, cwd="/usr").split() == [resolved] * 2


@pytest.mark.parametrize(
    ("call", "error"),
    [
        (f"os.stat('{PORT}/nothing')", "ENOENT"),
        (f"os.stat('{PORT}/rate/')", "ENOTDIR"),
        (f"os.listdir('{PORT}/rate')", "ENOTDIR"),
        (f"os.chdir('{PORT}/rate')", "ENOTDIR"),
        (f"os.readlink('{PORT}')", "EINVAL"),
        (f"open('{PORT}/rate', 'w')", "EACCES"),
        (f"open('{PORT}')", "EISDIR"),
        (f"os.open('{CLASS}/soft0', os.O_NOFOLLOW)", "ELOOP"),
        ("os.write(os.open('/dev/infiniband/uverbs0', os.O_RDWR), b'command')", "ENOSPC"),
        ("os.stat('rate', dir_fd=os.memfd_create('no folder'))", "ENOTDIR"),
    ],
)
def test_errors(launcher, call, error):
    script = f"import errno, os\ntry: {call}\nexcept OSError as error: print(errno.errorcode[error.errno])"
    assert python(launcher, script) == error + "\n"


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_children_inherit_a_working_directory_in_the_tree(launcher, shell, tmp_path):
    script = f"""set -e
        echo /sys/class/infini*; cd /sys/class; cd infiniband; cd -P */ports/1
        cat link_layer ../../device/numa_node; ls ..; /bin/pwd; test ! -e nothing
        cd {tmp_path}; echo real >link_layer; cat link_layer"""
    node = "0" if os.path.exists("/sys/devices/system/node/node0") else "-1"
    printed = launcher.run(shell, "-c", script)
    assert printed.splitlines() == [
        f"{CLASS} {CLASS}_verbs",
        "Ethernet",
        node,
        "1",
        f"{PCI}/infiniband/soft0/ports/1",
        "real",
    ]


def test_real_folders_keep_their_entries(launcher, tmp_path):
    (tmp_path / "infiniband").mkdir()
    (tmp_path / "infiniband/mine").write_text("my own\n")
    assert launcher.run("cat", "infiniband/mine", cwd=tmp_path) == "my own\n"
    expected = {*os.listdir("/sys/class"), "infiniband", "infiniband_verbs"}
    assert lines(launcher.run("ls", "/sys/class")) == sorted(expected)


def test_the_nodes_are_those_that_the_devices_name(launcher):
    script = """import ctypes, os, pathlib
verbs = ctypes.CDLL("libibverbs.so.1")
verbs.ibv_get_device_list.restype = ctypes.POINTER(ctypes.c_void_p)
node = ctypes.string_at(verbs.ibv_get_device_list(None)[0] + 88).decode()  # dev_name
number = os.stat("/dev/infiniband/" + node).st_rdev
folder = pathlib.Path("/sys/class/infiniband_verbs", node)
assert (folder / "dev").read_text() == f"{os.major(number)}:{os.minor(number)}\\n"
assert os.access("/dev/infiniband/verbsmith0", os.R_OK | os.W_OK)
print((folder / "ibdev").read_text(), end="")"""
    assert python(launcher, script) == "soft0\n"


def test_each_device_of_a_profile_has_its_own_parent(launcher, tmp_path):
    profile = tmp_path / "profile.json"
    profile.write_text(json.dumps({"devices": [{"name": f"card{index}"} for index in range(40)]}))
    assert (
        len(set(launcher.run("sh", "-c", f"realpath -e {CLASS}/card*/device", profile=profile).split())) == 40
    )


def test_looking_is_no_call_for_the_fault_rules(launcher):
    flags = ["--fault", "verb:name=ibv_open_device"]
    assert launcher.run("cat", f"{PORT}/rate", flags=flags) == "100 Gb/sec (4X EDR)\n"


@pytest.mark.parametrize("mounted", [False, True], ids=["made up", "mounted"])
def test_counters_follow_other_processes_in_a_file_that_stays_open(launcher, request, mounted):
    if mounted:
        request.getfixturevalue("may_mount")
    monitor = f"""import os, time
sent, received = (os.open(f"{PORT}/counters/port_{{way}}_data", os.O_RDONLY) for way in ("xmit", "rcv"))
def again(file):
    os.lseek(file, 0, os.SEEK_SET)
    return int(os.read(file, 99))
print("first", int(os.read(sent, 99)), int(os.read(received, 99)), flush=True)
while int(os.pread(sent, 99, 0)) == 0 or again(received) == 0:
    time.sleep(0.01)
print("errors", open("{PORT}/hw_counters/req_cqe_error").read(), end="")"""
    bypass = ["env", "-u", "LD_PRELOAD"] if mounted else []
    watching = launcher.start(
        *bypass, sys.executable, "-Sc", monitor, flags=["--mount-sysfs"] if mounted else []
    )
    watching.wait_until(lambda: "first" in watching.output)
    rping = ["rping", "-a", LOOPBACK, "-p", 7471]
    launcher.start(*rping, "-s").listening_on_rdma(7471)
    launcher.start(*rping, "-c")
    assert watching.succeed() == "first 0 0\nerrors 0\n"


def test_counters_count_words_packets_and_errors(launcher):
    script = f"""import pathlib
from pyverbs import enums as e
from pyverbs.addr import AHAttr, GlobalRoute
from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD
from pyverbs.qp import QP, QPAttr, QPCap, QPInitAttr
from pyverbs.wr import SGE, SendWR
context = Context(name="soft0")
pd, cq = PD(context), CQ(context, 4)
access = e.IBV_ACCESS_LOCAL_WRITE | e.IBV_ACCESS_REMOTE_WRITE
mr, qp = MR(pd, 16384, access), QP(pd, QPInitAttr(qp_type=e.IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap()))
path = QPAttr(path_mtu=e.IBV_MTU_1024)
path.dest_qp_num, path.qp_access_flags, path.timeout, path.retry_cnt = qp.qp_num, access, 14, 7
path.ah_attr = AHAttr(is_global=1, port_num=1, gr=GlobalRoute(dgid=context.query_gid(1, 1), sgid_index=1))
qp.to_rts(path)
def write(rkey):
    request = SendWR(opcode=e.IBV_WR_RDMA_WRITE, num_sge=1, sg=[SGE(mr.buf, 8192, mr.lkey)])
    request.set_wr_rdma(rkey, mr.buf + 8192)
    qp.post_send(request)
    while cq.poll()[0] == 0: pass
def show(*names):
    print(*(int(pathlib.Path("{PORT}", name).read_text()) for name in names))
write(mr.rkey)
show(*(f"counters/port_{{way}}_{{what}}" for what in ("data", "packets") for way in ("xmit", "rcv")))
write(mr.rkey + 1)
show("hw_counters/resp_cqe_error", "hw_counters/out_of_buffer")"""
    assert launcher.run(sys.executable, "-c", script) == "2048 2048 8 8\n1 0\n"


def test_a_read_only_file_system(launcher, may_mount):
    script = f"""
        for folder in /tmp /dev/shm; do
            mount --rbind $folder $folder && mount -o remount,bind,ro $folder && test ! -w $folder || exit
        done
        {COMMAND} run -- sh -c 'ibv_devices && ls {CLASS} && cat {PORT}/state'"""
    assert launcher.run("unshare", "-rm", "sh", "-c", script).endswith("soft0\n4: ACTIVE\n")


def test_no_file_is_left(launcher):
    holder = launcher.start("sh", "-c", f"cd {PORT} && echo ready && exec sleep 120")
    holder.wait_until(lambda: "ready" in holder.output)
    stand_in = os.readlink(f"/proc/{holder.popen.pid}/cwd")
    assert stand_in.endswith(" (deleted)") and not os.path.exists(stand_in.removesuffix(" (deleted)"))


@pytest.mark.parametrize(("profile", "link_layer"), [(None, "Ethernet"), ("ib", "InfiniBand")])
@pytest.mark.parametrize("tool", ["ibstat", "ibstatus"])
def test_diagnostic_tools_agree_with_verbs(launcher, tool, profile, link_layer):
    lid = int(re.search(r"port_lid:\s+(\d+)", launcher.run("ibv_devinfo", profile=profile))[1])
    output = launcher.run(tool, profile=profile, env=WITH_ADMINISTRATORS_TOOLS).lower()
    assert "'soft0'" in output and re.search(r"state:\s+(4: )?active", output)
    assert re.search(r"rate:\s+100\b", output) and re.search(rf"link.layer:\s+{link_layer.lower()}", output)
    assert int(re.search(r"base lid:\s+(\w+)", output)[1], 0) == lid


@pytest.mark.parametrize(
    "within",
    [[], ["unshare", "--user", "--map-user=1000", "--map-group=1000"]],
    ids=["as is", "unprivileged"],
)
def test_the_mounted_tree_is_the_same(launcher, may_mount, within):
    script = f"{shlex.join(map(str, FIND))}; grep -r '' {PCI}; ls /sys/class /dev; cat /sys/class/net/lo/mtu"
    mounted = launcher.run(
        "env", "-u", "LD_PRELOAD", "sh", "-c", script, flags=["--mount-sysfs"], within=within
    )
    assert lines(mounted) == lines(launcher.run("sh", "-c", script))
    assert not os.path.exists(PCI)


def test_mounting_nests_and_leaves_terminals_and_verbs_working(launcher, may_mount):
    script = f"cd {PORT} && busybox cat rate && ibv_devices && {sys.executable} -Sc 'import os; os.openpty()'"
    output = launcher.run(COMMAND, "run", "--mount-sysfs", "sh", "-c", script, flags=["--mount-sysfs"])
    assert output.startswith("100 Gb/sec") and "soft0" in output


def test_mounting_where_it_is_not_allowed(launcher, may_mount):
    # A user without a name in its namespace may make no further one.
    refused = launcher.start("echo", "started", flags=["--mount-sysfs"], within=["unshare", "--user"])
    assert refused.status() == 2
    assert re.fullmatch(r"verbsmith run: --mount-sysfs cannot make a user namespace: .*\n", refused.output)


def test_counters_outlast_the_processes_and_follow_a_rewind(launcher):
    script = f"""import ctypes, subprocess
libc = ctypes.CDLL(None)
libc.fopen.restype = ctypes.c_void_p
stream = ctypes.c_void_p(libc.fopen(b"{PORT}/counters/port_xmit_packets", b"r"))
for _ in range(3):
    libc.rewind(stream)
    libc.fscanf(stream, b"%ld", ctypes.byref(count := ctypes.c_long()))
    print(count.value)
    subprocess.run(["{BUILD}/tests/programs/host", "write_often"], check=True)"""
    before, once, twice = map(int, launcher.run(sys.executable, "-Sc", script).split())
    assert before == 0 < once == twice - once
