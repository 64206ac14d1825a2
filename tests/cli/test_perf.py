"""`verbsmith perf`. It checks the data itself, so these tests look at its output and its errors."""

import json
import os
import subprocess
from pathlib import Path

import pytest

COMMAND = [Path(__file__).parents[2] / "build/bin/verbsmith", "perf"]
ENVIRONMENT = os.environ | {"VERBSMITH_FABRIC": f"perf-{os.getpid()}"}


def perf(*arguments):
    command = [*COMMAND, *([] if "--seconds" in arguments else ["--seconds", "0.01"]), *arguments]
    return subprocess.run(command, env=ENVIRONMENT, capture_output=True, text=True, timeout=120)


@pytest.fixture(scope="module")
def local_report():
    result = perf("--json", "--sizes", "1,64K")
    assert (result.returncode, result.stderr) == (0, "")
    return json.loads(result.stdout)


def test_two_local_processes(local_report):
    rows = local_report["results"]
    expected = [(operation, size) for operation in ("send", "write", "read") for size in (1, 65536)]
    assert [(row["operation"], row["bytes"]) for row in rows] == expected
    for row in rows:
        latency = row["latency_us"]
        assert 0 < latency["p50"] <= latency["p99"] <= latency["p99.9"] <= latency["max"]
        assert row["bytes_per_second"] == pytest.approx(row["messages_per_second"] * row["bytes"])


def test_the_path_options_reach_the_qp(local_report):
    options = ["--device", local_report["device"], "--traffic-class", "106", "--service-level", "3"]
    result = perf("--json", "--sizes", "8", "--operations", "write", *options, "--ack-timeout", "19")
    report = json.loads(result.stdout)
    assert (report["traffic_class"], report["ack_timeout"]) == (106, 19)
    assert report["service_level"] == (0 if report["device"].startswith("rxe") else 3)  # rxe keeps none


def test_a_server_takes_one_client_after_another(local_report):
    command = [*COMMAND, "--listen", "--port", "0"]
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as server:
        try:
            address = [local_report["server"], "--port", server.stdout.readline().strip().rpartition(":")[2]]
            for operation in "write", "read":
                result = perf("--sizes", "8", "--operations", operation, *address)
                assert result.returncode == 0, result.stderr
                assert result.stdout.splitlines()[-1].split()[:2] == [operation, "8"]
        finally:
            server.kill()
    result = perf(*address)
    assert (result.returncode, "nobody listens" in result.stderr) == (1, True)


def test_a_server_at_loopback_serves_no_other_address(local_report):
    other = "127.0.0.2" if local_report["server"] == "127.0.0.1" else local_report["server"]
    command = [*COMMAND, "--listen", "127.0.0.1", "--port", "0"]
    with subprocess.Popen(command, env=ENVIRONMENT, stdout=subprocess.PIPE, text=True) as server:
        try:
            result = perf(other, "--port", server.stdout.readline().strip().rpartition(":")[2])
        finally:
            server.kill()
    assert (result.returncode, "Connection refused" in result.stderr) == (1, True), result.stderr


@pytest.mark.parametrize(
    ("arguments", "status", "words"),
    [
        (["--sizes", "0"], 2, "--sizes"),
        (["--sizes", "2G"], 2, "--sizes"),
        (["--operations", "copy"], 2, "copy"),
        (["--seconds", "nan"], 2, "nan is not"),
        (["--device", "absent0"], 1, "absent0"),
        (["--traffic-class", "256"], 2, "--traffic-class"),
        (["--ack-timeout", "32"], 2, "--ack-timeout"),
        (["--service-level", "8"], 1, "0 to 7 on RoCE"),
    ],
)
def test_bad_arguments(arguments, status, words):
    result = perf(*arguments)
    assert (result.returncode, result.stdout) == (status, "")
    assert words in result.stderr
