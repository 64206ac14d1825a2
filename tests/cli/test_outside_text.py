"""Text from a profile, sysfs, a peer or the command line cannot steer the terminal or forge a line."""

import os
import subprocess
import sys

import pytest
from command import once, run, saved

pytestmark = once

HOSTILE = "a\033]0;b\a\nforged\u009b"
SPELLED = r"a\x1b]0;b\x07\nforged"

REJECTING_SERVER = f"""
from pyverbs.cm_enums import RAI_PASSIVE
from pyverbs.cmid import CMID, AddrInfo
listener = CMID(creator=AddrInfo(src="127.0.0.1", src_service=0, flags=RAI_PASSIVE))
listener.listen()
print(listener.local_address[1], flush=True)
listener.get_request(timeout=60).reject({HOSTILE!r})
"""


def assert_plain(result):
    output = result.stdout + result.stderr
    assert SPELLED in output
    assert all(character.isprintable() for character in output.replace("\n", ""))


def test_a_firmware_version(tmp_path):
    assert_plain(run("info", profile=saved(tmp_path, {"devices": [{"fw_ver": HOSTILE}]})))


def test_a_firmware_version_in_another_program(tmp_path):
    result = run("run", "--", "ibv_devinfo", profile=saved(tmp_path, {"devices": [{"fw_ver": HOSTILE}]}))
    assert SPELLED in result.stdout and "\033" not in result.stdout


@pytest.mark.parametrize(("text", "kept"), [("\033" * 63, r"\x1b" * 15), ("\n" + "é" * 31, r"\n" + "é" * 30)])
def test_a_firmware_version_that_its_escapes_make_too_long(tmp_path, text, kept):
    result = run("run", "--", "ibv_devinfo", profile=saved(tmp_path, {"devices": [{"fw_ver": text}]}))
    assert f"\t{kept}\n" in result.stdout


@pytest.mark.parametrize("command", [["info"], ["check"], ["perf"], ["run", "true"]])
def test_a_profile_that_is_refused(tmp_path, command):
    assert_plain(run(*command, profile=saved(tmp_path, {"devices": [{"name": HOSTILE}]})))


@pytest.mark.parametrize(
    "command", [[], ["info"], ["check"], ["check", "--timeout"], ["perf", "--device"], ["run"]]
)
def test_an_argument(command):
    assert_plain(run(*command, HOSTILE, VERBSMITH_DRIVER="soft"))


def test_a_name_in_sysfs(tmp_path):
    (tmp_path / "class/infiniband" / HOSTILE).mkdir(parents=True)
    assert_plain(run("check", SYSFS_PATH=str(tmp_path), VERBSMITH_DRIVER="auto"))


def test_the_reason_of_a_server():
    settings = {"VERBSMITH_DRIVER": "soft", "VERBSMITH_FABRIC": f"text-{os.getpid()}"}
    command = [sys.executable, "-c", REJECTING_SERVER]
    with subprocess.Popen(command, env=os.environ | settings, stdout=subprocess.PIPE, text=True) as server:
        assert_plain(run("perf", "127.0.0.1", "--port", server.stdout.readline().strip(), **settings))


def test_the_reason_of_the_driver_in_an_exception():
    script = f"import verbsmith; verbsmith.Faults({HOSTILE!r})"
    environment = os.environ | {"VERBSMITH_DRIVER": "soft"}
    result = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, timeout=120)
    assert rb"fault rule 'a\x1b" in result.stderr
    assert b"\033" not in result.stderr
