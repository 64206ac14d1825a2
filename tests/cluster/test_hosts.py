"""Hosts that VERBSMITH_ADDRESS makes: their addresses and ports, and delivery by address."""

import errno

import pytest
from stage import A, B, C, Failure, dial, wire

MAPPED_A = "0000:0000:0000:0000:0000:ffff:0a09:0001"


def test_each_host_has_its_own_gids_guid_and_lid(stage):
    facts = "[(c := open_device()).query_device().node_guid, c.query_gid(1, 0).gid, c.query_port(1).lid]"
    first, twin, other, default = (actor(facts) for actor in stage.actors(A, A, B, "", profile="ib"))
    assert first == twin
    assert all(len(set(values)) == 3 for values in zip(first, other, default, strict=True))
    assert stage.actor(A)("End().card()")["gid"] == MAPPED_A


def test_hosts_have_the_same_ports_and_their_own_loopback(any_stage):
    a, b, c = any_stage.actors(A, B, C)
    for server in a, b:
        server("(server := listen('0.0.0.0', 7471))")
    with pytest.raises(Failure, match="in use"):
        a("listen('0.0.0.0', 7471)")
    for server, address in (a, A), (b, B):
        server.begin("(peer := server.accept(timeout=PATIENCE)).recv(timeout=PATIENCE)")
        c(f"(peer := connect({address!r}, 7471)).send(b'for {address}')")
        assert server.result() == f"for {address}"
    with pytest.raises(Failure, match="nobody listens"):
        c("connect('127.0.0.1', 7471)")
    with pytest.raises(Failure, match="not an address of this host"):
        c(f"listen({A!r})")


@pytest.mark.parametrize(("addresses", "profile"), [(("fd00::1", "fd00::2"), ""), ((A, B), "ib")])
def test_the_connection_manager_over_ipv6_and_infiniband(any_stage, addresses, profile):
    client, server = any_stage.actors(*addresses, profile=profile)
    dial(client, server, addresses[1])
    client("peer.send(b'x' * 100_000)")
    assert server("peer.recv(timeout=PATIENCE)") == "x" * 100_000


@pytest.mark.parametrize("kind", ["RC", "UC", "UD"])
@pytest.mark.parametrize(
    ("profile", "gid_index", "field"), [("", 1, "gid"), ("", 0, "gid"), ("ib", None, "lid")]
)
def test_the_right_qp_at_another_hosts_address_is_nobody(stage, kind, profile, gid_index, field):
    sender, receiver, bystander = stage.actors(A, B, C, profile=profile)
    make = f"(end := End({kind!r}, {gid_index})).card()"
    right, elsewhere = receiver(make), bystander(make)
    own = sender(make)
    receiver(f"end.connect({own})")
    for wrong in elsewhere, own:
        sender(f"(lost := End({kind!r}, {gid_index})).connect({right | {field: wrong[field]}})")
        assert sender("lost.send('lost')") == ("RETRY_EXC_ERR" if kind == "RC" else "SUCCESS")
    assert not receiver("end.has_received()")
    sender(f"end.connect({right})")
    assert sender("end.send('found')") == "SUCCESS"
    assert receiver("end.receive()") == "found"


def test_a_qp_of_this_host_is_not_at_another_hosts_address(any_stage):
    sender, neighbour, other = any_stage.actors(A, A, B)
    card = neighbour("(end := End()).card()")
    neighbour(f"end.connect({sender('(end := End()).card()')})")
    sender(f"end.connect({card | {'gid': other('(end := End()).card()')['gid']}})")
    assert sender("end.send('lost')") == "RETRY_EXC_ERR"


def test_a_named_host_talks_with_the_default_one_but_not_over_loopback(stage):
    named, default = stage.actors(A, "")
    wire(named, default, options="gid_index=0")
    assert (named("end.send('there')"), default("end.receive()")) == ("SUCCESS", "there")
    wire(default, named, "loop", "gid_index=1")
    assert default("loop.send('lost')") == "RETRY_EXC_ERR"


def test_an_address_that_no_host_has_is_refused_with_advice(stage):
    actor = stage.actor(A)
    with pytest.raises(Failure, match=r"10\.9\.0\.2 is on another host.*--fabric-dir") as failure:
        actor(f"connect({B!r}, 7471)")
    assert failure.value.errno == errno.EHOSTUNREACH
    with pytest.raises(Failure, match=r"no other host of the fabric has it.*--fabric-dir"):
        actor("End().connect({'qp': 1, 'lid': 0, 'gid': '0000:0000:0000:0000:0000:ffff:0a09:0002'})")
    with pytest.raises(Failure, match=r"nobody listens.*--fabric-dir"):
        actor(f"connect({A!r}, 7471)")


def test_an_xrc_domain_ends_at_its_host(any_stage, tmp_path):
    (tmp_path / "domain").touch()
    opening = "(domain := xrc_domain({!r}, {}))".format
    maker, neighbour, stranger = any_stage.actors(A, A, B)
    maker(opening(str(tmp_path / "domain"), "os.O_CREAT"))
    neighbour(opening(str(tmp_path / "domain"), 0))
    with pytest.raises(Failure, match="no XRC domain on this host"):
        stranger(opening(str(tmp_path / "domain"), 0))


@pytest.mark.parametrize(
    ("address", "cause"),
    [
        ("node7", "must be an IP address"),
        ("10.9.0.1/24", "must be an IP address"),
        ("10.9.0.1\n\x1b[2J", r"10.9.0.1\n\x1b[2J"),
        ("127.0.0.2", "loopback"),
        ("0.0.0.0", "not the address of one host"),
        ("ff02::1", "not the address of one host"),
    ],
)
def test_a_bad_address_gives_one_line(stage, address, cause):
    assert cause in stage.refusal("run", "--address", address, "--", "true")


def test_hosts_of_different_subnets_differ_too(stage):
    facts = "[(c := open_device()).query_device().node_guid, c.query_port(1).lid]"
    hosts = stage.actors("172.17.0.2", "172.18.0.2", "10.1.0.2", "fd00:1::2", profile="ib")
    assert [len(set(values)) for values in zip(*(host(facts) for host in hosts), strict=True)] == [4, 4]


@pytest.mark.parametrize(
    ("ours", "theirs", "outcome"),
    [(3, 3, "SUCCESS"), (2, 2, "SUCCESS"), (2, 3, "RETRY_EXC_ERR"), (3, 2, "RETRY_EXC_ERR")],
)
def test_roce_v1_and_v2_do_not_understand_each_other(stage, ours, theirs, outcome):
    a, b = stage.actors(A, B, profile="connectx6-roce")
    cards = a(f"(end := End('RC', {ours})).card()"), b(f"(end := End('RC', {theirs})).card()")
    a(f"end.connect({cards[1]})")
    b(f"end.connect({cards[0]})")
    assert a("end.send('hello')") == outcome


def test_a_host_connects_over_its_own_loopback(stage):
    client, server = stage.actors(A, A)
    dial(client, server, "127.0.0.1")
    client("peer.send(b'near')")
    assert server("peer.recv(timeout=PATIENCE)") == "near"
