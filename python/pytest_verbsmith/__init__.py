"""pytest fixtures for RDMA code: a private fabric, connected pairs, other programs, faults and hosts.

pytest imports this in every run, so it lies outside `verbsmith` and loads that only for a fixture.
"""

from __future__ import annotations

import contextlib
import os
import signal
import subprocess
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import pytest

from pytest_verbsmith.strict import StrictRun
from pytest_verbsmith.strict import pytest_runtest_protocol as pytest_runtest_protocol

if TYPE_CHECKING:
    import verbsmith
    from pytest_verbsmith.cluster import Cluster
    from pytest_verbsmith.fabric import Endpoint, Fabric

# A process keeps its fabric for life, over any number of sessions.
_FABRIC_NAME = f"pytest-{os.urandom(8).hex()}"


def _choose_fabric(config: pytest.Config) -> None:
    """The settings last for the whole run, so that any test's children are where its own process is."""
    patch = pytest.MonkeyPatch()
    config.add_cleanup(patch.undo)
    patch.setenv("VERBSMITH_FABRIC", _FABRIC_NAME)
    if os.environ.get("VERBSMITH_DRIVER", "") in ("", "auto"):
        patch.setenv("VERBSMITH_DRIVER", "soft")


def _is_wanted(items: Sequence[pytest.Item]) -> bool:
    return any("rdma_fabric" in getattr(item, "fixturenames", ()) for item in items)


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("verbsmith")
    group.addoption(
        "--rdma-strict", action="store_true", help="fail the tests in which strict mode finds an RDMA mistake"
    )
    group.addoption(
        "--rdma-strict-off", action="append", default=[], metavar="RULE,...", help="switch rules of it off"
    )


def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line(
        "markers", "rdma_strict_off(*rules): this test may break these rules of --rdma-strict"
    )
    if config.getoption("rdma_strict"):
        _choose_fabric(config)  # since checking the settings starts the device
        config.pluginmanager.register(StrictRun(config))
    elif config.getoption("rdma_strict_off"):
        raise pytest.UsageError("--rdma-strict-off needs --rdma-strict")
    config.addinivalue_line(
        "markers", "rdma_qp_pair(qp_type='rc', extended_cq=False, wc_flags=0): the options of that fixture"
    )


@pytest.hookimpl(tryfirst=True)
def pytest_collection_finish(session: pytest.Session) -> None:
    """Choose before any test runs: the first one to use RDMA would settle driver and fabric for all."""
    if _is_wanted(session.items):
        _choose_fabric(session.config)


def pytest_report_collectionfinish(config: pytest.Config, items: Sequence[pytest.Item]) -> list[str]:
    """Say so, since the choice holds for the other tests too."""
    if not _is_wanted(items) or config.getoption("verbose") < 0:
        return []
    return [f"verbsmith: driver {os.environ.get('VERBSMITH_DRIVER')}, fabric {_FABRIC_NAME}"]


@pytest.fixture(scope="session")
def rdma_fabric(pytestconfig: pytest.Config) -> Fabric:
    """A fabric that only this pytest process and its children reach. It has `address` and `device`."""
    _choose_fabric(pytestconfig)  # for `getfixturevalue`, which collection does not show
    from pytest_verbsmith.fabric import Fabric

    return Fabric._join(_FABRIC_NAME)


@pytest.fixture
def rdma_pair(rdma_fabric: Fabric) -> Iterator[tuple[verbsmith.Peer, verbsmith.Peer]]:
    """The client's and the server's `verbsmith.Peer` of one connection."""
    client, server = rdma_fabric.pair()
    with client, server:
        yield client, server


@pytest.fixture
def rdma_qp_pair(rdma_fabric: Fabric, request: pytest.FixtureRequest) -> Iterator[tuple[Endpoint, Endpoint]]:
    """Two connected QPs with nothing posted. Each end has pyverbs' `context`, `pd`, `cq` and `qp`.

    They are RC, unless the marker `rdma_qp_pair` or an indirect parameter gives `rdma_fabric.qp_pair` other
    options. The parameter is a QP type or a dict of options, and overrides the marker.
    """
    first, second = rdma_fabric.qp_pair(**_qp_pair_options(request))
    with first.context, second.context:
        yield first, second


def _qp_pair_options(request: pytest.FixtureRequest) -> dict[str, Any]:
    def by_name(qp_type: object = None, **options: Any) -> dict[str, Any]:
        return options if qp_type is None else {"qp_type": qp_type, **options}

    options: dict[str, Any] = {}
    for marker in reversed(list(request.node.iter_markers("rdma_qp_pair"))):  # the closest comes last
        if len(marker.args) > 1:
            pytest.fail("The marker rdma_qp_pair takes one QP type, and then only keywords", pytrace=False)
        options |= by_name(*marker.args, **marker.kwargs)
    parameter = getattr(request, "param", None)
    return options | (by_name(**parameter) if isinstance(parameter, Mapping) else by_name(parameter))


@pytest.fixture
def rdma_faults(rdma_fabric: Fabric) -> Iterator[Callable[..., verbsmith.Faults]]:
    """`rdma_faults(rules, seed=0)` returns `verbsmith.Faults` that are lifted after the test."""
    import verbsmith

    if verbsmith.driver_name() != "soft":
        pytest.skip("only the soft device can rehearse failures")
    with contextlib.ExitStack() as stack:
        yield lambda rules, seed=0: stack.enter_context(verbsmith.Faults(rules, seed))


@pytest.fixture
def rdma_run(rdma_fabric: Fabric) -> Iterator[Callable[..., subprocess.Popen[Any]]]:
    """`rdma_run(*command, **options)` is the `Popen` of any RDMA program, killed after the test.

    It leads a process group, so that its children end with it.
    """
    with contextlib.ExitStack() as stack:

        def start(*command: object, **options: Any) -> subprocess.Popen[Any]:
            options.setdefault("start_new_session", "process_group" not in options)
            process = stack.enter_context(subprocess.Popen(rdma_fabric.command(*command), **options))
            stack.callback(_kill_with_children, process)
            return process

        yield start


@pytest.fixture
def rdma_cluster(rdma_fabric: Fabric, rdma_run: Callable[..., subprocess.Popen[Any]]) -> Iterator[Cluster]:
    """Hosts to run programs on, to partition and to give fault rules. All of that ends with the test."""
    import verbsmith
    from pytest_verbsmith.cluster import Cluster
    from pyverbs.device import Context

    if verbsmith.driver_name() != "soft":
        pytest.skip("only the soft device has hosts on one machine")
    cluster = Cluster(rdma_run)
    # These keep this process on the fabric, where it keeps the partitions while no host has a process.
    with Context(name=rdma_fabric.device), verbsmith.Faults(""):
        yield cluster
        cluster.heal()


def _kill_with_children(process: subprocess.Popen[Any]) -> None:
    """A server that a script has left behind would keep its ports from the next test."""
    pid_was_reused = process.returncode is not None and os.path.exists(f"/proc/{process.pid}")
    if not pid_was_reused:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.kill()
