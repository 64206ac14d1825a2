"""`verbsmith profile`, and what version 2 of the format keeps."""

import json
import re
import subprocess
from pathlib import Path

import pytest
from command import COMMAND, ROOT, Report, once, run, saved

import verbsmith

pytestmark = once

STORED = ROOT / "tests/profile/stored"
CARDS = ["connectx6-roce", "connectx6-ib", "e810"]


def devices(profile):
    result = run("info", "--json", profile=profile)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)["devices"]


def shape(port):
    return [(row["index"], row["type"], row["gid"].startswith("::ffff:")) for row in port["gids"]]


@pytest.mark.parametrize(
    "source", [*CARDS, "ib", "mlx5", *sorted(STORED.iterdir())], ids=lambda x: Path(x).name
)
def test_the_json_loads_as_the_same_devices(tmp_path, source):
    result = run("profile", source, VERBSMITH_DRIVER="no driver is needed")
    assert (result.returncode, result.stderr) == (0, "")
    assert devices(saved(tmp_path, json.loads(result.stdout))) == devices(source)


def test_the_cards_own_values_are_printed_and_notes_go_to_standard_error():
    text = "hca_id: big0\ndevice_cap_flags: 0x1000\nmax_qp: 900000\n"
    result = subprocess.run(
        [COMMAND, "profile", "-"], input=text, capture_output=True, text=True, timeout=120
    )
    assert json.loads(result.stdout)["devices"][0]["max_qp"] == 900000
    assert "no port of big0" in result.stderr


def test_python_converts_as_the_command_does():
    source = STORED / "devinfo-roce.txt"
    assert verbsmith.convert_profile(source) == (run("profile", source).stdout, [])


def test_a_bad_source_gives_one_line(tmp_path):
    (tmp_path / "card.txt").write_text("hca_id: a\nmax_qp: many\n")
    for source, cause in (tmp_path / "card.txt", "card.txt, line 2: max_qp"), ("e180", "e810"):
        result = run("profile", source)
        assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
        assert cause in result.stderr


def test_the_built_in_cards():
    roce, infiniband, e810 = (devices(name)[0] for name in CARDS)
    v1, v2 = "RoCE v1", "RoCE v2"
    assert shape(roce["ports"][0]) == [(0, v1, False), (1, v2, False), (2, v1, True), (3, v2, True)]
    assert (infiniband["ports"][0]["link_layer"], infiniband["num_comp_vectors"]) == ("InfiniBand", 63)
    assert (e810["max_inline_data"], e810["max_qp_rd_atom"], e810["atomic_cap"]) == (101, 8, "NONE")
    assert "101 bytes" in run("info", profile="e810").stdout


@pytest.mark.parametrize("name", CARDS)
def test_a_built_in_card_does_what_it_announces(name):
    report = Report(run("check", "--json", "--timeout", "60", profile=name))
    assert report.status == 0, report
    assert {"cm", "cq_ud", "cq_rc"} <= set(report.named("passed"))


def test_the_stored_version_2_profile_keeps_loading():
    """The file is as `info --json` wrote it, and must never be edited."""
    (card,) = devices(STORED / "version-2-two-ports.json")
    assert (card["max_inline_data"], card["num_comp_vectors"]) == (101, 17)
    assert [port["state"] for port in card["ports"]] == ["DOWN", "ACTIVE"]
    assert [row["index"] for row in card["ports"][1]["gids"]] == [0, 1, 4, 5, 70]


def test_a_device_that_makes_no_qp_is_still_described(tmp_path):
    (device,) = devices(saved(tmp_path, {"devices": [{"max_qp": 0}]}))
    assert "max_inline_data" not in device


def test_every_member_of_the_c_structs_is_a_key(tmp_path):
    folder = Path(
        re.search(r"RDMA_CORE_INCLUDE_DIR:\w+=(.*)", (ROOT / "build/CMakeCache.txt").read_text())[1]
    )
    source = "".join((folder / "infiniband" / name).read_text() for name in ("verbs.h", "mlx5dv.h"))
    source = re.sub(r"(?s)/\*.*?\*/", "", source)
    source = re.sub(r"(?s)struct \{([^{}]*)\} (\w+);", r"struct \2 \2; @\1@", source)
    inner = dict(re.findall(r"struct (\w+) \1; @([^@]*)@", source))
    source = re.sub(r"@[^@]*@", "", source)
    words = {"fw_ver": "1", "state": "ACTIVE", "atomic_cap": "HCA", "link_layer": "Ethernet"}
    words |= dict.fromkeys(["max_mtu", "active_mtu"], 1024)
    words |= dict.fromkeys(["node_guid", "sys_image_guid"], "0000:0000:0000:0001")

    def members(struct):
        body = inner.get(struct) or re.search(rf"struct {struct} \{{([^}}]*)\}}", source)[1]
        declared = re.findall(r"(?:struct\s+(\w+)\s+|[\s*])(\w+)(?:\[\d+\])?;", body)
        return {name: members(nested) if nested else words.get(name, 1) for nested, name in declared}

    device = members("ibv_device_attr_ex")
    assert len(device["orig_attr"]) >= 40
    device |= {"ports": [members("ibv_port_attr")], "mlx5": members("mlx5dv_context")}
    assert devices(saved(tmp_path, {"version": 2, "devices": [device]}))[0]["max_cqe"] == 1
