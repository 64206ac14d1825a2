"""`verbsmith info`, and the way from its JSON to a profile."""

import json

import pytest
from command import ROOT, Report, run, saved

from pyverbs.cq import CQ
from pyverbs.device import Context
from pyverbs.libibverbs_enums import IBV_QPT_RC
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsRDMAError
from pyverbs.qp import QP, QPCap, QPInitAttr

STORED = ROOT / "tests/profile/stored"


def described(*arguments, **options):
    result = run("info", "--json", *arguments, **options)
    assert result.returncode == 0, result.stderr
    return json.loads(result.stdout)


def test_text_and_json_describe_the_same_device():
    device = described()["devices"][0]
    text = run("info", device["name"]).stdout
    port = device["ports"][0]
    for fact in device["name"], device["node_guid"], f"MTU {port['active_mtu']}", port["gids"][0]["gid"]:
        assert fact in text


def test_the_inline_limit_is_the_largest_that_a_qp_is_granted():
    device = described()["devices"][0]
    limit = device["max_inline_data"]
    assert f"{limit:,} bytes on an RC QP" in run("info", device["name"]).stdout
    with Context(name=device["name"]) as context:
        assert context.query_inline_limit() == limit
        pd, cq = PD(context), CQ(context, 2)
        QP(pd, QPInitAttr(IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap(1, 1, max_inline_data=limit)))
        with pytest.raises(PyverbsRDMAError, match=str(limit)):
            QP(pd, QPInitAttr(IBV_QPT_RC, scq=cq, rcq=cq, cap=QPCap(1, 1, max_inline_data=limit + 1)))


def test_the_first_device_passes_the_check():
    report = Report(run("check", described()["devices"][0]["name"], "--json", "--timeout", "60"))
    assert report.status == 0, report
    assert {"cm", "cq_ud", "cq_rc"} <= set(report.named("passed"))


def test_an_unknown_device_lists_the_known_ones():
    result = run("info", "nonesuch0")
    assert (result.returncode, result.stdout) == (1, "")
    assert "nonesuch0" in result.stderr
    assert described()["devices"][0]["name"] in result.stderr


def test_a_wrong_driver_is_named():
    result = run("info", VERBSMITH_DRIVER="hard")
    assert result.returncode == 1
    assert "VERBSMITH_DRIVER" in result.stderr


def test_a_full_disk_is_an_error():
    with open("/dev/full", "w") as full:
        result = run("info", "--json", stdout=full)
    assert result.returncode == 1
    assert "No space left" in result.stderr


@pytest.mark.parametrize(("name", "encoding"), [("", "utf-8"), ("ib", "utf-8-sig"), ("mlx5", "utf-16")])
def test_a_soft_device_survives_the_round_trip(tmp_path, name, encoding):
    original = described(profile=name)
    assert described(profile=saved(tmp_path, original, encoding)) == original


def test_this_machine_loads_as_a_profile(tmp_path):
    real = described()
    imitation = described(profile=saved(tmp_path, real))["devices"][0]
    device, own = real["devices"][0], described(profile="")["devices"][0]
    assert (imitation["name"], imitation["node_guid"]) == (device["name"], device["node_guid"])
    assert imitation["ports"][0]["active_mtu"] == device["ports"][0]["active_mtu"]
    for limit in "max_qp", "max_qp_wr", "max_cqe", "max_sge", "max_qp_rd_atom":
        assert imitation[limit] == min(device[limit], own[limit])
    assert set(imitation["device_cap_flags"]) == set(device["device_cap_flags"]) & set(
        own["device_cap_flags"]
    )


def test_stored_version_1_profiles_keep_loading():
    """The files are as `info --json` wrote them, and must never be edited."""
    rxe = described(profile=STORED / "version-1-rxe.json")["devices"][0]
    assert (rxe["name"], rxe["max_cqe"], rxe["tso_caps"]["max_tso"]) == ("rxe0", 32767, 0)
    assert "XRC" not in rxe["device_cap_flags"]

    path = STORED / "version-1-scripted-mlx5.json"
    card, stored = described(profile=path)["devices"][0], json.loads(path.read_text())["devices"][0]
    assert stored["mlx5"].items() <= card["mlx5"].items()
    assert (card["ports"][0]["link_layer"], card["ports"][0]["lid"]) == ("InfiniBand", 7)


def test_several_devices_and_ports(tmp_path):
    path = saved(tmp_path, {"devices": [{}, {"name": "twin", "ports": [{"link_layer": "InfiniBand"}, {}]}]})
    assert [device["name"] for device in described(profile=path)["devices"]] == ["soft0", "twin"]
    (twin,) = described("twin", profile=path)["devices"]
    assert [port["link_layer"] for port in twin["ports"]] == ["InfiniBand", "Ethernet"]


def test_the_mlx5_profile_shows_its_capabilities_and_what_it_is():
    text = run("info", profile="mlx5").stdout
    assert "illustration" in text
    assert "VXLAN, GRE, GENEVE" in text
    assert "mlx5" not in run("info", profile="").stdout


def test_a_broken_profile_names_the_file_and_the_place(tmp_path):
    path = saved(tmp_path, {"devices": [{"max_pq": 1}]})
    result = run("info", profile=path)
    assert (result.returncode, result.stdout) == (1, "")
    assert f"{path}, line 4: devices[0].max_pq is an unknown key" in result.stderr


def test_the_text_names_features_in_words_and_says_which_are_missing(tmp_path):
    def rows(profile):
        lines = run("info", profile=profile).stdout.splitlines()
        return {line[:20].strip(): line[20:] for line in lines}

    full = rows("")
    assert full["QPs"] == "16,384, each with 32,768 requests of 32 SGEs"
    assert (full["TSO"], full["Memory windows"]) == ("up to 1 MiB a request", "type 1, type 2B")
    assert full["GID 1 (default)"].startswith("::ffff:127.0.0.1 ")
    assert "XRC" in full["Queues"]

    device = {"device_cap_flags": [], "atomic_cap": "NONE", "max_srq": 0, "tso_caps": {"max_tso": 0}}
    poor = rows(saved(tmp_path, {"devices": [device]}))
    assert {poor[label] for label in ("TSO", "Memory windows", "Atomics", "SRQs")} == {"none"}
    assert "XRC" not in poor["Queues"]


def test_a_port_that_is_down_points_to_the_check():
    assert "down; `verbsmith check`" in run("info", profile="", VERBSMITH_FAULTS="port-down").stdout
