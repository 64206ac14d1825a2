"""The mlx5 card's firmware commands: their layouts, their effects and their refusals."""

import pathlib


def test_commands(launcher):
    client = pathlib.Path(__file__).with_name("devx_client.py")
    options = {"profile": "connectx6-ib", "flags": ["--card", "mlx5"], "env": {"VERBSMITH_LOG": "errors"}}
    output = launcher.run("/usr/bin/python3", "-B", client, **options)
    assert "(0x900) has the status 0x2: the card does not have that opcode" in output
    assert "CREATE_CQ (0x400) has the status 0x3: bit 0x91 of its input is set" in output
