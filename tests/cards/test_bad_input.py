"""A program that writes the mlx5 card's queues and commands itself: raw_queues.cpp has the scenes."""

import errno
import re
import shutil

import pytest
from launch import BUILD

PROGRAM = BUILD / "tests/cards/raw_queues"

# The syndromes of <infiniband/mlx5dv.h>.
LOCAL_LENGTH, LOCAL_OPERATION, LOCAL_PROTECTION, BIND = 0x01, 0x02, 0x04, 0x06
REMOTE_INVALID_REQUEST, REMOTE_ACCESS = 0x12, 0x13


@pytest.fixture
def play(launcher):
    def play(scene, variant=0, *, logs=True, **env):
        if logs:
            env["VERBSMITH_LOG"] = "errors"
        return launcher.run(PROGRAM, scene, variant, flags=["--card", "mlx5"], env=env)

    return play


@pytest.mark.parametrize("scene", ["transfers", "wrapping", "masked_atomics"])
def test_good_entries_are_carried_out(play, rdma_core, scene):
    assert play(scene, logs=False, LD_LIBRARY_PATH=str(rdma_core / "lib")) == ""


@pytest.mark.parametrize(
    ("scene", "entry_size", "places"),
    [
        ("scatter", 64, "cqe32 cqe32 buffer buffer buffer"),
        ("scatter", 128, "cqe32 cqe32 cqe64 cqe64 buffer"),
        ("no_scatter", 128, "buffer buffer buffer buffer buffer"),
    ],
)
def test_messages_of_1_32_33_64_and_65_bytes_go_into_the_cqe_if_they_fit(play, scene, entry_size, places):
    assert play(scene, entry_size, logs=False).split() == places.split()


MALFORMED = {
    "unknown_opcode": (
        LOCAL_OPERATION,
        r"WQE 1 \(opcode 0x7f unknown, .*: 0000017f .*does not have that opcode",
    ),
    "opcode_of_another_type": (LOCAL_OPERATION, r"WQE 1 \(opcode 0x0e TSO.*of type RC, does not have"),
    "unknown_modifier": (LOCAL_OPERATION, r"SEND, modifier 3.*knows no modifier"),
    "size_of_zero": (LOCAL_OPERATION, r"RDMA_WRITE.*its size is 0"),
    "missing_segment": (LOCAL_OPERATION, r"16 bytes.*it ends within its remote address"),
    "inline_data_past_the_end": (LOCAL_OPERATION, r"it ends within its inline data, which needs 2147483651"),
    "inline_read": (LOCAL_OPERATION, r"RDMA_READ.*cannot have inline data"),
    "too_many_segments": (LOCAL_OPERATION, r"384 bytes.*more data segments than the QP was made for"),
    "masked_atomic_of_no_size": (LOCAL_OPERATION, r"ATOMIC_MASKED_FA, modifier 0.*needs the modifier 8"),
    "short_atomic": (LOCAL_LENGTH, r"ATOMIC_FA.*have 4 bytes, and the atomic 8"),
    "unaligned_atomic": (REMOTE_INVALID_REQUEST, r"must be a multiple of 8"),
    "bad_lkey": (LOCAL_PROTECTION, r"the request in WQE 1 .*lkey 0xabcd00 is not the key of any region"),
    "bad_local_address": (LOCAL_PROTECTION, r"WQE 1 .*starts at 0x\w+, the entry at 0x0"),
    "length_of_zero": (LOCAL_LENGTH, r"WQE 1 .*2147483648 bytes"),
    "bad_rkey": (REMOTE_ACCESS, r"rkey 0xabcd00 is not the key of any region"),
    "write_past_the_region": (REMOTE_ACCESS, r"covers 8192 bytes, the write ends at 8193"),
    "copy_with_a_bad_key": (LOCAL_PROTECTION, r"MMO.*the key 0xabcd00 does not allow its destination"),
    "change_of_no_key": (BIND, r"UMR.*0x0 is no window or indirect key"),
}


@pytest.mark.parametrize("name", MALFORMED)
def test_a_malformed_entry_fails_in_its_turn_and_is_decoded(play, name):
    syndrome, line = MALFORMED[name]
    output = play("entry", name)
    assert f"syndrome {syndrome:#x}\n" in output
    assert re.search(line, output), output


@pytest.mark.parametrize(
    ("scene", "variant", "syndrome", "line"),
    [
        ("short_receive", 199, LOCAL_LENGTH, "the receive in WQE 0: it holds 199 bytes, and 200 came"),
        ("receive_with_a_bad_key", 200, LOCAL_PROTECTION, "the receive in WQE 0: lkey 0xabcd00 is not"),
        ("record_within_an_entry", 0, LOCAL_OPERATION, "it reaches past what the doorbell record counts"),
    ],
)
def test_a_bad_receive_or_a_torn_entry_fails(play, scene, variant, syndrome, line):
    output = play(scene, variant)
    assert f"syndrome {syndrome:#x}\n" in output
    assert line in output


@pytest.mark.parametrize(
    ("scene", "count", "line"),
    [
        ("send_record", 5000, "says 5000 after 1, but its send queue has room for only"),
        ("send_record", 0, "says 0 after 1"),
        ("receive_record", 0xFFFFFFFF, "says 65535 after 0, but its ring has room for only 8"),
        ("srq_record", 0, "says 1000 after 0"),
        ("cq_record", 0, "says 1000, but the card has written only 0"),
        ("overrun", 0, "a CQ of 3 entries overran"),
    ],
)
def test_a_wild_record_or_a_full_cq_raises_an_event(play, scene, count, line):
    assert line in play(scene, count)


COMMANDS = {
    "unknown_command": (errno.EOPNOTSUPP, "mlx5_0 has no command 0x7f"),
    "unknown_method": (errno.EPROTONOSUPPORT, "mlx5_0 has no method 0x0 of the object 0x1fff"),
    "bad_header_pointer": (errno.EFAULT, r"24 bytes at 0x\w+ cannot be read"),
    "bad_header_length": (errno.EINVAL, "a command of 89 bytes cannot have 4 attributes"),
    "bad_request_pointer": (errno.EFAULT, r"ibv_create_cq .*32 bytes at 0x\w+ cannot be read"),
    "bad_response_pointer": (errno.EFAULT, r"ibv_reg_mr .*8 bytes at 0x\w+ cannot be written"),
    "missing_attribute": (errno.EINVAL, "ibv_create_cq .*lacks its attribute"),
    "bad_handle": (errno.ENOENT, "ibv_reg_mr .*protection domain"),
    "unmapped_region": (errno.EFAULT, "ibv_reg_mr .*is not readable"),
    "bad_channel": (errno.EBADF, "1 is no event channel"),
    "ring_of_odd_size": (errno.EINVAL, "a ring cannot have 5 entries"),
    "unmapped_ring": (errno.EFAULT, "ibv_create_cq .*is not readable"),
    "unmapped_record": (errno.EFAULT, "ibv_create_cq .*is not readable"),
}


@pytest.mark.parametrize("name", COMMANDS)
def test_a_bad_command_is_refused_and_leaves_nothing_behind(play, name):
    code, line = COMMANDS[name]
    output = play("command", name)
    assert f"errno {code}\n" in output
    assert re.search(line, output), output


def test_the_command_that_those_spoil_is_good(play):
    assert play("command", "unspoilt", logs=False) == "errno 0\n"


@pytest.mark.parametrize("with_fork_init", [0, 1])
def test_a_child_has_queues_of_its_own_and_leaves_its_parents_alone(play, with_fork_init):
    assert play("fork", with_fork_init, logs=False) == ""


@pytest.mark.parametrize("scene", ["exit", "close"])
def test_a_program_may_end_with_busy_queues(play, scene):
    play(scene)


def test_an_unknown_card_is_one_line(launcher):
    process = launcher.start("true", flags=["--card", "mlx4"])
    assert process.status() == 2
    assert process.output == "verbsmith run: there is no card 'mlx4'; choose mlx5 or efa\n"


@pytest.mark.parametrize("card", ["mlx5", "efa"])
def test_a_missing_provider_is_one_line_with_its_package(launcher, tmp_path, card):
    # The loader gives up at a file of that name that is no library.
    (tmp_path / f"lib{card}.so.1").touch()
    process = launcher.start(
        shutil.which("true"), flags=["--card", card], env={"LD_LIBRARY_PATH": str(tmp_path)}
    )
    assert process.status() == 2
    [line] = process.output.splitlines()
    assert f"lib{card}.so.1" in line
    assert "install ibverbs-providers" in line
