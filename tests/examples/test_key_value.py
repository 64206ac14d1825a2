"""examples/key_value.cpp: no client, however it ends, costs the server a buffer."""

import subprocess
import sys

import pytest
from test_examples import PROGRAMS, address, endpoint, listening, started, succeed  # noqa: F401

pytestmark = pytest.mark.rdma_strict_off("loopback-listener")

KEY_VALUE = PROGRAMS / "key-value"
NONE_LEFT = b"drained a client: 0 remain, and hold 0 buffers\n"
# It posts no receive, so the answers pile up in the server.
DEAF_CLIENT = """
import sys
from pyverbs.cm_enums import RDMA_PS_TCP
from pyverbs.cmid import CMID, AddrInfo
from pyverbs.qp import QPCap, QPInitAttr

host, port, count, size = sys.argv[1:]
client = CMID(creator=AddrInfo(host, port, RDMA_PS_TCP), qp_init_attr=QPInitAttr(cap=QPCap()))
client.connect()
request = client.reg_msgs(int(size))
for _ in range(int(count)):
    client.post_send(request)
    if client.get_send_comp(timeout=60).status != 0:
        break
print("sent", flush=True)
sys.stdin.read()
"""


@pytest.fixture
def server(endpoint):  # noqa: F811
    with listening(KEY_VALUE, "server", *endpoint) as process:
        process.endpoint = endpoint
        yield process
        assert ask(process, "put still here", "get still") == ["stored", "value here"]


def ask(server, *requests):
    lines = "".join(f"{request}\n" for request in requests)
    return succeed(KEY_VALUE, "client", *server.endpoint, input=lines).splitlines()


def test_clients_share_the_table(server):
    longest = "v" * (1024 - len("put k "))
    assert ask(server, "put a one two", f"put k {longest}", "get b") == ["stored", "stored", "missing"]
    assert server.stdout.readline() == NONE_LEFT
    answers = ask(server, "", "drop a", "get a", *["get k"] * 200)
    assert [answer.startswith("error") for answer in answers[:2]] == [True, True]
    assert answers[2:] == ["value one two", *[f"value {longest}"] * 200]


def test_a_killed_client_with_unsent_answers_is_drained(server):
    with started(sys.executable, "-c", DEAF_CLIENT, *server.endpoint, "30", "8") as deaf:
        assert deaf.stdout.readline() == b"sent\n"
        assert ask(server, "get a") == ["missing"]
        assert server.stdout.readline() == b"drained a client: 1 remain, and hold 30 buffers\n"
    assert server.stdout.readline() == NONE_LEFT


@pytest.mark.parametrize(("count", "size"), [(33, 8), (1, 1025)], ids=["never reads", "too long"])
def test_a_client_that_breaks_the_rules_is_dismissed(server, count, size):
    with started(sys.executable, "-c", DEAF_CLIENT, *server.endpoint, str(count), str(size)):
        assert server.stdout.readline() == NONE_LEFT


def test_the_client_refuses_a_request_that_is_too_long(server):
    command = [KEY_VALUE, "client", *server.endpoint]
    result = subprocess.run(command, input="x" * 1025, capture_output=True, text=True)
    assert (result.returncode, "at most 1024 bytes" in result.stderr) == (1, True)
