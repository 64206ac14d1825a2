"""What the emulated card cannot do is checked by the calls that reach libmlx5. See docs/mlx5-offloads.md."""

import ast
import errno
import inspect
import pathlib
import re
import subprocess
import sys

import pytest
from launch import BUILD, Launcher
from offloads.covered import own_classes, signature_classes

HERE = pathlib.Path(__file__).with_name("offloads")
SCENES = HERE / "scenes.py"
MLX5 = ["--card", "mlx5"]


@pytest.fixture(scope="module")
def record(tmp_path_factory):
    """Gives the lines that a program and the recorder print together."""
    recorder = tmp_path_factory.mktemp("recorder") / "recorder.so"
    build = ["cc", "-shared", "-fPIC", "-Wall", "-Werror", HERE / "recorder.c", "-o", recorder, "-libverbs"]
    subprocess.run(build, check=True)

    def run(*program, env=None):
        # It must come after the card's library, which looks for what is next.
        preload = ["sh", "-c", 'LD_PRELOAD="$LD_PRELOAD:$0" exec "$@"', recorder]
        with Launcher() as launcher:
            return launcher.run(*preload, *program, flags=MLX5, env=env).splitlines()

    return run


@pytest.fixture(scope="module")
def debians(record):
    return record("/usr/bin/python3", SCENES, "both")


def expected(name):
    return (HERE / name).read_text().splitlines()


def newest(conda):
    return {"LD_LIBRARY_PATH": f"{conda}/lib"}


def test_ours_makes_the_calls_that_debians_makes(record, debians):
    ours = record(sys.executable, SCENES, "both")
    assert ours[: len(debians)] == debians
    # Debian's leaks the two flow actions of the last scene.
    assert [line.partition("(")[0] for line in ours[len(debians) :]] == ["ibv_destroy_flow_action"] * 2
    assert not [line for line in debians if "UNKNOWN" in line or "DESTROYED" in line]


def test_one_wrong_bit_behind_a_pointer_shows(record, debians):
    program = f"""
import sys
sys.path.insert(0, {str(HERE)!r})
import scenes
right = scenes.Mlx5FlowMatchParameters._of_
scenes.Mlx5FlowMatchParameters._of_ = lambda *given: right(*given).replace(b"\\x16", b"\\x17")
scenes.play(scenes.GROUPS["both"])"""
    differences = [a for a, b in zip(record(sys.executable, "-c", program), debians, strict=False) if a != b]
    assert [line.partition("(")[0] for line in differences] == ["mlx5dv_dr_rule_create"]


def test_what_only_the_newest_has(record, conda):
    assert record(sys.executable, SCENES, "ours", env=newest(conda)) == expected("newest.txt")


def test_what_only_cpp_has(record):
    assert record(BUILD / "tests/cards/offload_scenes") == expected("cpp.txt")


def test_the_scenes_use_every_class_and_method():
    nodes = list(ast.walk(ast.parse(SCENES.read_text())))
    used = {getattr(node, "attr", None) or getattr(node, "id", None) for node in nodes}
    kinds = own_classes() + signature_classes()
    methods = {name for kind in kinds for name, member in vars(kind).items() if inspect.isroutine(member)}
    assert len(kinds) >= 46
    assert {kind.__name__ for kind in kinds} | {name for name in methods if name[0] != "_"} <= used


def test_every_function_that_the_wrappers_call_is_recorded(debians):
    sources = [BUILD.parent / f"src/mlx5/{name}.cpp" for name in ("crypto", "flow", "steering", "vfio")]
    text = "".join(path.read_text() for path in sources)
    called = set(re.findall(r"VERBSMITH_(?:MLX5|STEERING|DECLARE_MLX5_KIND)\([^()]*?(\w+)\)", text)) - {
        "symbol"
    }
    recorded = {line.partition("(")[0] for line in debians + expected("newest.txt") + expected("cpp.txt")}
    assert len(called) > 50
    assert called - recorded == set()


def test_bad_input_is_refused(record, conda):
    lines = record(sys.executable, HERE / "bad_input.py", env=newest(conda))
    assert [line for line in lines if line.startswith("!!") or "UNKNOWN" in line or "DESTROYED" in line] == []
    assert int(lines[-1].split()[0]) > 600


def test_the_real_libmlx5_answers_for_the_card(launcher):
    lines = launcher.run(sys.executable, HERE / "real_calls.py", "mlx5_0", flags=MLX5).splitlines()
    outcomes = dict(line.split(" ", 1) for line in lines)
    assert outcomes["DrActionDrop"] == outcomes["DrActionTag"] == "made"
    assert outcomes["DrActionQp"].startswith(f"{errno.EINVAL} ") and "raw packet QP" in outcomes["DrActionQp"]
    for name in "Mlx5CryptoLogin", "Mlx5DEK", "crypto_login":
        assert outcomes[name].startswith(f"{errno.EOPNOTSUPP} ") and "lacks this feature" in outcomes[name]
    assert "bound to vfio-pci" in outcomes["Mlx5VfioContext"]


@pytest.mark.parametrize(("flags", "device"), [(["--card", "efa"], "efa_0"), ([], "soft0")])
def test_another_vendors_device_is_refused_by_name(launcher, flags, device):
    env = {"VERBSMITH_DRIVER": "system" if flags else "soft"}
    command = ["env", *(f"{name}={value}" for name, value in env.items()), sys.executable]
    lines = launcher.run(*command, HERE / "real_calls.py", device, flags=flags).splitlines()
    outcomes = dict(line.split(" ", 1) for line in lines)
    without_device = [outcomes.pop(name) for name in ("DrActionDrop", "DrActionTag", "Mlx5VfioContext")]
    assert flags or all("the soft device has no mlx5dv_" in outcome for outcome in without_device)
    for outcome in outcomes.values():
        assert outcome.startswith(f"{errno.EOPNOTSUPP} ") and f"{device} is not an mlx5 device" in outcome
