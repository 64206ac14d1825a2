"""What a report holds, how a run ends, the switches, sandboxes, and the device's unkindness."""

import ctypes
import errno
import os
import pathlib
import platform
import re
import struct
import sys

import pytest
from launch import BUILD

HERE = pathlib.Path(__file__).parent


def line_of(file, text):
    [number] = [n for n, line in enumerate((HERE / file).read_text().splitlines(), 1) if text in line]
    return number


@pytest.mark.parametrize("flags", [[], ["--card", "mlx5"]])
def test_report_says_what_where_and_what_to_do(cases, strictly, flags):
    _, output, [report] = strictly(cases, "deregistered", flags=flags)
    assert output.startswith(report["text"]) and output.endswith("strict: 1 report\n")
    request = report["request"]
    assert (request["operation"], request["wr_id"], request["bytes"]) == ("RDMA_WRITE", 7, 4096)
    line = line_of("ownership.c", "TOO_EARLY(1, ibv_dereg_mr(rig.here));")
    for words in (
        "strict: region-deregistered: the program deregistered",
        f"RDMA_WRITE of 4096 bytes, wr_id 7 (0x7), on QP {report['qp']:#x}; "
        f"4096 bytes at {request['address']:#x}",
        f"ownership.c:{line - 1}\n",
        f"ownership.c:{line}\n",
        "  On a NIC: It looks the key up",
        "  Cure: Deregister after",
    ):
        assert words in output
    assert list(report["stacks"]) == ["posted", "deregistered"]
    assert [frame["function"] for frame in report["stacks"]["posted"]][-4:] == [
        "submit",
        "post",
        "deregistered",
        "main",
    ]


def test_request_has_its_place_whichever_thread_reads_it_from_a_card(cases, strictly):
    name = "change_buffers_while_another_thread_reads_the_queue"
    _, output, reports = strictly(cases, name, flags=["--card", "mlx5"])
    found = [
        (report["request"]["wr_id"], report["stacks"]["posted"][-1].get("function")) for report in reports
    ]
    assert found == [(7, "main")], output


def test_frees_that_could_not_be_noted_do_not_pass_in_silence(cases, strictly):
    assert strictly(cases, "freed_after_too_many_others", "fixed") == (0, "", [])
    output = strictly(cases, "freed_after_too_many_others")[1]
    assert "the rule buffer-freed is off for some requests: more was freed" in output


def test_off_it_says_nothing(cases, launcher):
    assert launcher.run(cases, "deregistered") == ""
    assert launcher.run(cases, "deregistered", env={"VERBSMITH_STRICT": "0"}) == ""


def test_variable_fails_the_process_and_flag_the_whole_run(cases, launcher):
    assert launcher.start(cases, "freed", env={"VERBSMITH_STRICT": "1"}).status() == 66
    assert launcher.start("sh", "-c", f"{cases} freed; true", flags=["--strict"]).status() == 66
    assert launcher.start("sh", "-c", f"{cases} freed; exit 3", flags=["--strict"]).status() == 3


def test_child_that_calls_underscore_exit_fails_too(cases, launcher):
    name = "write_to_a_stale_region_of_another_process"
    assert launcher.start(cases, name, env={"VERBSMITH_STRICT": "1"}).status() == 66


def test_only_the_named_rules_are_off(cases, strictly):
    flags = ["--strict-off", "empty-sge,buffer-changed", "--strict-off", "low-port"]
    assert strictly(cases, "rc_send_changed", flags=flags) == (0, "", [])
    assert strictly(cases, "port_below_1024", flags=flags) == (0, "", [])
    assert strictly(cases, "freed", flags=flags)[0] == 66


@pytest.mark.parametrize(
    ("flags", "env", "words"),
    [
        (["--strict-off", "low-port"], {}, "--strict-off needs --strict"),
        (["--strict-json", "file"], {}, "--strict-json needs --strict"),
        (["--strict", "--strict-json", "/nowhere/file"], {}, "reports cannot go to /nowhere/file"),
        (["--strict", "--seed", "x"], {}, "a whole number"),
        (["--card", "efa", "--strict", "--strict-off", "x"], {}, "no rule 'x'; it has buffer-changed,"),
        ([], {"VERBSMITH_STRICT": "yes"}, "VERBSMITH_STRICT is 'yes'; it can be 1 or 0"),
    ],
)
def test_bad_setting(launcher, flags, env, words):
    process = launcher.start("true", flags=flags, env=env)
    assert process.status() == 2 and words in process.output


def deny_userfaultfd(and_populating=False):
    """As Docker's default filter does. Before Linux 5.14, `madvise` also lacks MADV_POPULATE_READ."""
    number, madvise = {"x86_64": (323, 28), "aarch64": (282, 233)}[platform.machine()]
    load, jump_if, give, fail, allow = 0x20, 0x15, 0x06, 0x50000, 0x7FFF0000
    steps = [(load, 0, 0, 0), (jump_if, 0, 1, number), (give, 0, 0, fail | errno.EPERM)]
    if and_populating:
        steps += [
            (jump_if, 0, 3, madvise),
            (load, 0, 0, 32),
            (jump_if, 0, 1, 22),
            (give, 0, 0, fail | errno.EINVAL),
        ]
    steps.append((give, 0, 0, allow))
    code = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *step) for step in steps))
    prctl, no_new_privileges, set_seccomp = ctypes.CDLL(None).prctl, 38, 22
    assert prctl(no_new_privileges, 1, 0, 0, 0) == 0
    assert prctl(set_seccomp, 2, struct.pack("HP", len(steps), ctypes.addressof(code))) == 0


def test_sandbox_gets_one_line_and_the_other_rules(cases, strictly):
    status, output, _ = strictly(cases, "mapped_over", preexec_fn=deny_userfaultfd)
    line = r"verbsmith\[\d+\]: strict: the rule stale-registration is off: userfaultfd fails: .*\n"
    assert status == 0 and re.fullmatch(line, output)
    for name, rule in ("rc_send_changed", "buffer-changed"), ("freed", "buffer-freed"):
        assert [report["rule"] for report in strictly(cases, name, preexec_fn=deny_userfaultfd)[2]] == [rule]
    assert strictly(cases, "unmapped", preexec_fn=deny_userfaultfd)[0] == 0  # and it does not crash
    flags = ["--strict-off", "stale-registration"]
    assert strictly(cases, "mapped_over", flags=flags, preexec_fn=deny_userfaultfd) == (0, "", [])


def test_older_kernel_in_a_sandbox_still_finds_changes(cases, strictly):
    reports = strictly(cases, "rc_send_changed", preexec_fn=lambda: deny_userfaultfd(and_populating=True))[2]
    assert [report["rule"] for report in reports] == ["buffer-changed"]


def test_without_addr2line_frames_have_their_modules(cases, strictly):
    status, output, _ = strictly(cases, "freed", env={"PATH": "/nowhere"})
    assert status == 66 and f"{cases}+0x" in output


def test_completions_are_late_by_the_seed(cases, strictly, launcher):
    def polls(*flags):
        return [int(word) for word in strictly(cases, "count_empty_polls", flags=flags)[1].split()]

    # A delay ends early on a busy machine, so each seed's is the longest of several runs.
    def delays(seed):
        return [max(runs) for runs in zip(*(polls("--seed", seed) for _ in range(4)), strict=True)]

    assert any(delays(1)) and delays(1) == delays(1) != delays(2)
    assert not any(polls("--strict-off", "late-completions"))
    assert set(launcher.run(cases, "count_empty_polls").split()) == {"0"}
    assert any(polls("--card", "mlx5"))


@pytest.mark.parametrize("flags", [[], ["--card", "mlx5"]])
def test_held_completion_raises_its_event(cases, strictly, flags):
    assert strictly(cases, "completion_that_was_held_back_raises_its_event", flags=flags) == (0, "", [])


def test_failed_completion_has_garbage_by_the_seed(cases, strictly):
    def fields(*flags):
        return strictly(cases, "print_a_failed_completion", flags=flags)[1]

    assert fields("--strict-off", "garbage-fields") == "1 8" != fields() == fields() != fields("--seed", "1")
    assert fields("--card", "mlx5") == fields("--card", "mlx5") != fields("--card", "mlx5", "--seed", "1")


@pytest.mark.parametrize("device", [[], ["--card", "mlx5"]])
def test_extended_poll_has_the_same_garbage(cases, strictly, device):
    def fields(*flags):
        return strictly(cases, "print_a_failed_completion_of_an_extended_poll", flags=[*device, *flags])[1]

    assert fields() == strictly(cases, "print_a_failed_completion", flags=device)[1] != fields("--seed", "1")
    assert fields("--strict-off", "garbage-fields") != fields()


@pytest.mark.parametrize("device", [[], ["--card", "mlx5"]])
def test_no_order_of_bytes_is_promised(cases, strictly, device):
    """A program that got a 1 here would be right to watch a message's last byte."""
    assert strictly(cases, "print_promises_of_order", flags=device) == (0, "0 0 0", [])


def test_last_byte_says_nothing_of_the_others(cases, strictly):
    def count_torn_writes():
        status, torn, _ = strictly(cases, "count_torn_writes")
        assert status == 0
        return int(torn)

    # The watcher sees a gap only if it has a CPU just then. On a busy machine, half of the runs see none.
    assert any(count_torn_writes() > 0 for _ in range(30))
    assert strictly(cases, "count_torn_writes", flags=["--strict-off", "unordered-bytes"]) == (0, "0", [])


@pytest.mark.parametrize("python", [sys.executable, "/usr/bin/python3"], ids=["ours", "Debian's"])
def test_python_gets_its_own_lines_once_each(strictly, python):
    if os.system(f"{python} -c 'import pyverbs.qp' 2>/dev/null") != 0:
        pytest.skip("it has no pyverbs")
    status, output, reports = strictly(python, HERE / "mistakes.py")
    assert status == 66, output
    places = [[(frame["function"], frame["line"]) for frame in r["stacks"]["posted"]][-2:] for r in reports]
    post = ("write", line_of("mistakes.py", "qp.post_send"))
    assert places == [
        [post, ("<module>", line_of("mistakes.py", f"# the {n} place"))] for n in ("first", "second")
    ]


@pytest.mark.parametrize(
    ("name", "rules"),
    [
        ("changed", ["buffer-changed"]),
        ("deleted", ["buffer-freed"]),
        ("raw_listener", ["loopback-listener"]),
        ("empty_slice", ["empty-sge"]),
        ("no_slice", []),
        ("guarded", []),
    ],
)
@pytest.mark.parametrize("driver", ["soft", "system"])
def test_library(strictly, name, rules, driver):
    status, output, reports = strictly(
        BUILD / "tests/strict/library_mistakes", name, env={"VERBSMITH_DRIVER": driver}
    )
    assert [report["rule"] for report in reports] == rules and status == (66 if rules else 0), output
    assert not rules or (f"{name}()" in output and "verbsmith::soft" not in output)
