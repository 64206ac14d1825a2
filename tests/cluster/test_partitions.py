"""`verbsmith fault`: partitions, and rules for processes that are running."""

import errno

import pytest
from stage import A, B, C, Failure, dial, eventually, wire


def hears_nothing(actor):
    with pytest.raises(Failure) as failure:
        actor("peer.recv(timeout=0.3)")
    return failure.value.errno == errno.ETIMEDOUT


def test_a_partition_cuts_one_pair_both_ways_until_it_is_healed(any_stage):
    a, b, c = any_stage.actors(A, B, C)
    wire(a, b, "brief")
    wire(a, b, "patient", timeout=18)
    wire(a, b, "datagram", "'UD'")
    wire(a, c, "third")
    any_stage.command("fault", "partition", A, B)
    assert any_stage.status()["partitions"] == [[A, B]]

    a("patient.post('late')")
    assert [end("brief.send('lost')") for end in (a, b)] == ["RETRY_EXC_ERR"] * 2
    assert [end("datagram.send('lost')") for end in (a, b)] == ["SUCCESS"] * 2
    assert not any(end("datagram.has_received()") or end("patient.has_received()") for end in (a, b))
    assert (a("third.send('fine')"), c("third.receive()")) == ("SUCCESS", "fine")

    any_stage.command("fault", "heal", B, A)
    assert (b("patient.receive()"), a("patient.outcome()")) == ("late", "SUCCESS")
    assert any_stage.status()["partitions"] == []


@pytest.mark.parametrize("ending", ["close", "death"])
def test_the_end_of_a_peer_does_not_cross_until_the_healing(any_stage, ending):
    client, server = any_stage.actors(A, B)
    port = dial(client, server, B)
    any_stage.command("fault", "partition", A, B)
    if ending == "death":
        server.die()
    else:
        with pytest.raises(Failure, match="timed out"):
            server("[server.close(), peer.close(timeout=0.1)]")
    assert hears_nothing(client)
    with pytest.raises(Failure, match="partitioned"):
        client(f"connect({B!r}, {port})")
    any_stage.command("fault", "heal")
    with pytest.raises(Failure) as failure:
        client("peer.recv(timeout=PATIENCE)")
    assert failure.value.errno != errno.ETIMEDOUT


@pytest.mark.parametrize("rule", ["port-down", f"partition:peer={A}"])
def test_one_sides_rule_hides_its_death(stage, rule):
    client, server = stage.actors(A, B)
    dial(client, server, B)
    server(f"(faults := verbsmith.Faults({rule!r}))")
    server.die()
    assert hears_nothing(client)


def test_one_sides_rule_also_stops_what_comes_in(stage):
    a, b = stage.actors(A, B)
    wire(a, b)
    port = b(f"(server := listen({B!r})).port")
    stage.command("fault", "add", "--host", B, f"partition:peer={A}")
    assert a("end.send('lost')") == "RETRY_EXC_ERR"
    assert not b("end.has_received()")
    with pytest.raises(Failure, match="partitioned"):
        a(f"connect({B!r}, {port})")


def test_a_partition_holds_for_later_processes_and_ends_with_the_fabric(any_stage):
    first = any_stage.actor(A)
    first("(end := End())")
    done = any_stage.attempt("fault", "partition", A, B)
    assert (done.returncode, f"{B} has no process" in done.stderr) == (0, True)
    heir = any_stage.actor(C)
    heir("(end := End())")
    first.die()

    later = any_stage.actors(A, B)
    wire(*later)
    assert later[0]("end.send('lost')") == "RETRY_EXC_ERR"
    for actor in heir, *later:
        actor.die()
    anew = any_stage.actors(A, B)
    wire(*anew)
    assert anew[0]("end.send('fine')") == "SUCCESS"


def test_a_stopped_process_follows_when_it_goes_on(stage):
    a, b = stage.actors(A, B)
    wire(a, b)
    stage.command("fault", "partition", A, B)
    with b.stopped():
        assert f"process {b.pid} does not answer" in stage.attempt("fault", "heal").stderr
    eventually(lambda: not stage.status()["partitions"])
    assert a("end.send('fine')") == "SUCCESS"


def test_rules_go_to_a_host_or_a_process_and_may_name_a_peer(any_stage):
    a, twin, b, c = any_stage.actors(A, A, B, C)
    for sender in a, twin:
        wire(sender, b, f"to_b{sender.pid}", "'UD'")
    wire(a, c, "to_c", "'UD'")
    rule = f"drop:peer={B}"
    any_stage.command("fault", "add", "--host", A, rule)
    any_stage.command("fault", "lift", "--pid", twin.pid, rule)
    for sender, end in (a, f"to_b{a.pid}"), (twin, f"to_b{twin.pid}"), (a, "to_c"):
        sender(f"{end}.send('hello')")
    assert b(f"to_b{twin.pid}.receive()") == c("to_c.receive()") == "hello"
    assert not b(f"to_b{a.pid}.has_received()")
    assert [any_stage.status_of(actor)["rules"] for actor in (a, twin, b)] == [
        [{"rule": rule, "hits": 1}],
        [],
        [],
    ]


def test_a_rule_from_the_environment_can_be_lifted(stage):
    a, b = stage.actor(A, faults="drop"), stage.actor(B)
    wire(a, b)
    stage.command("fault", "lift", "--host", A)
    assert a("end.send('fine')") == "SUCCESS"


def test_bad_requests_give_one_line(stage):
    assert "no process at all" in stage.refusal("fault", "partition", A, B)
    stage.actor(A)("(end := End())")
    for arguments, cause in [
        (["partition", B, C], f"neither {B} nor {C} is a host with a running process; its hosts are {A}"),
        (["partition", A, A], "the same host"),
        (["partition", A, "node7"], "must be an IP address"),
        (["partition", A, "127.0.0.1"], "loopback"),
        (["heal", A, B], "no partition between"),
        (["add", "--host", B, "drop"], f"no process on the host {B}; its hosts are {A}"),
        (["add", "--pid", "1", "drop"], "no process 1"),
        (["add", "drop:peer=node7"], "peer must be an IP address"),
        (["add", "partition"], "needs peer"),
        (["add", "drop " * 1000], "the limit is 4096"),
        (["add", "drop:device=mlx5_9"], "the devices are: soft0"),
        (["lift", "drop"], "no chosen process has a rule"),
    ]:
        assert cause in stage.refusal("fault", *arguments)


def test_the_death_of_a_peer_that_missed_the_healing_is_reported(stage):
    client, server = stage.actors(A, B)
    dial(client, server, B)
    stage.command("fault", "partition", A, B)
    with server.stopped():
        stage.command("fault", "heal")
        server.die()
    with pytest.raises(Failure) as failure:
        client("peer.recv(timeout=PATIENCE)")
    assert failure.value.errno != errno.ETIMEDOUT


def test_a_newcomer_on_the_default_host_learns_the_partitions(stage):
    keeper, newcomer = stage.actors(A, "")
    keeper("(end := End())")
    stage.command("fault", "partition", A, B)
    newcomer("(end := End())")
    keeper.die()
    assert stage.status()["partitions"] == [[A, B]]


def test_a_newcomer_learns_them_from_a_stopped_process(stage):
    keeper, newcomer = stage.actors(A, B)
    keeper("(end := End())")
    stage.command("fault", "partition", A, B)
    stage.command("fault", "add", "drop")

    def has_snapshot():
        with keeper.stopped():
            return stage.status_of(keeper)["rules"]

    eventually(has_snapshot)
    with keeper.stopped():
        newcomer("(end := End())")
        keeper.die()
    assert stage.status()["partitions"] == [[A, B]]


def test_a_forked_child_follows_the_healing(stage):
    client, server = stage.actors(A, B)
    port = dial(client, server, B)
    stage.command("fault", "partition", A, B)
    client("(gate := os.pipe())")
    child = f"os.read(gate[0], 1) and os._exit(connect({B!r}, {port}, timeout=PATIENCE) and 7)"
    client(f"(child := os.fork()) or {child}")
    stage.command("fault", "heal")
    server.begin("(second := server.accept(timeout=PATIENCE))")
    assert client("os.write(gate[1], b'.') and os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])") == 7


def test_an_address_handle_does_not_tell_that_a_host_behind_a_cut_has_gone(stage):
    a, b = stage.actors(A, B)
    card = b("(end := End('UD')).card()")
    a("(end := End('UD'))")
    stage.command("fault", "partition", A, B)
    b.die()
    a(f"end.connect({card})")
    assert a("end.send('lost')") == "SUCCESS"
