"""The ordinary mistakes, made with each kind of resource."""

import copy
import gc
import inspect
import pickle
import re

import pytest
from declared import classes
from every_resource import RECIPES, Made, extended_attr
from rdma import run_program

import pyverbs.enums as e
from pyverbs.base import Resource
from pyverbs.cq import CQ, CQEX, CompChannel, CqInitAttrEx
from pyverbs.device import Context
from pyverbs.mr import MR
from pyverbs.pd import PD, ParentDomain, ParentDomainInitAttr
from pyverbs.pyverbs_error import PyverbsRDMAError, PyverbsUserError
from pyverbs.qp import QP, QPInitAttr
from pyverbs.srq import SRQ
from pyverbs.wq import WQ, WQInitAttr

each_kind = pytest.mark.parametrize("kind", RECIPES, ids=lambda kind: kind.__name__)
#: They need nothing of the device, or only repeat what the program gave.
HARMLESS = {
    "close",
    "set_log_level",
    "open",
    "cq_context",
    "comp_channel",
    "event_channel",
    "id",
    "listen_id",
}
HARMLESS |= {"get_addrinfo", "ind_table", "wqs"}


@pytest.fixture
def made(device_name):
    return Made(device_name)


def use(resource, name):
    """Read an attribute, or call a method with 1 for each argument."""
    member = getattr(resource, name)
    if inspect.isroutine(member):
        parameters = inspect.signature(member).parameters.values()
        result = member(*[1 for parameter in parameters if parameter.default is parameter.empty])
        if name == "batch":  # it begins with its `with` block
            result.__enter__()


def unrefused_uses(resource):
    wrong = {}
    for name in {name for name in dir(resource) if not name.startswith("_")} - HARMLESS:
        try:
            use(resource, name)
            wrong[name] = "no error"
        except PyverbsUserError:
            continue
        except TypeError as error:
            if not re.search("not .?int", str(error)):
                wrong[name] = error
        except Exception as error:
            if name != "to_dict" or resource._shown_:
                wrong[name] = error
    if not resource._shown_:
        del wrong["to_dict"]
    return wrong


def test_the_table_has_every_kind():
    kinds = {kind for kind in classes() if issubclass(kind, Resource)}
    kinds -= {kind for kind in kinds if ".providers." in kind.__module__}  # tests/cards has these
    bases = {"Resource", "Importable", "BaseCQ", "_Parent"}
    need_hardware = {"DmaBuf", "DmaBufMR"}
    assert {kind.__name__ for kind in kinds - set(RECIPES)} <= bases | need_hardware


@each_kind
def test_every_use_after_close_is_refused(made, kind):
    made[kind].close()
    made[kind].close()
    assert unrefused_uses(made[kind]) == {}
    assert kind.__name__ in str(made[kind])


@each_kind
def test_every_use_without_init_is_refused(kind):
    resource = kind.__new__(kind)
    assert unrefused_uses(resource) == {}
    assert kind.__name__ in str(resource)
    resource.close()


@each_kind
def test_a_second_init_is_refused_and_changes_nothing(device_name, made, kind):
    resource, other = made[kind], Made(device_name)
    before = dict(vars(resource)), resource.to_dict()
    with pytest.raises(PyverbsUserError, match="open already"):
        resource.__init__(*other.arguments(kind))
    assert (vars(resource), resource.to_dict()) == before


@each_kind
@pytest.mark.parametrize("duplicate", [copy.copy, copy.deepcopy, pickle.dumps])
def test_copying_is_refused(made, kind, duplicate):
    with pytest.raises(TypeError, match=kind.__name__):
        duplicate(made[kind])


@pytest.mark.parametrize(
    ("kind", "parent"),
    [(kind, parent) for kind, (_, parents) in RECIPES.items() for parent in parents],
    ids=lambda kind: kind.__name__,
)
def test_a_parent_closed_first_takes_it_along_and_makes_no_other(made, kind, parent):
    resource, arguments = made[kind], made.arguments(kind)
    made[parent].close()
    assert unrefused_uses(resource) == {}
    with pytest.raises(PyverbsUserError, match="is closed"):
        kind(*arguments)


@each_kind
def test_it_outlives_every_reference_to_its_parents(made, kind):
    resource = made[kind]
    before = resource.to_dict()
    made.clear()
    gc.collect()
    assert resource._is_open_ and resource.to_dict() == before
    resource.close()


@each_kind
@pytest.mark.parametrize("wrong", [None, "text", object()], ids=["None", "str", "object"])
def test_a_parent_of_the_wrong_type_is_refused(made, kind, wrong):
    arguments = made.arguments(kind)
    places = [place for place, value in enumerate(arguments) if isinstance(value, Resource)]
    for place in places:
        if wrong is None and (kind.__name__, place) in {("CQ", 3), ("CMID", 0), ("MREx", 7)}:
            continue
        with pytest.raises((TypeError, PyverbsUserError)):
            kind(*arguments[:place], wrong, *arguments[place + 1 :])


@pytest.mark.parametrize("ending", ["pass", "made.clear()", "[item.close() for item in made.values()]"])
@pytest.mark.rdma_strict_off("buffer-changed")
def test_a_forked_child_ends_quietly_and_leaves_the_parent_whole(device_name, ending):
    run_program(f"""
        import os, warnings
        from every_resource import *
        from rdma import *
        warnings.simplefilter("ignore", DeprecationWarning)
        made = Made({device_name!r})
        for kind in RECIPES:
            with contextlib.suppress(pytest.skip.Exception):
                made[kind]
        side = Side({device_name!r})
        side.connect(side)
        side.post_recv()
        made["side"] = side.ctx
        if os.fork() == 0:
            {ending}
            sys.exit()
        assert os.wait()[1] == 0
        side.send(b"still here")
        assert [done.status for done in completions(side.cq, 2)] == [0, 0]
        assert made[QP].query(e.IBV_QP_STATE)[0].qp_state == e.IBV_QPS_RESET
    """)


@pytest.mark.parametrize(
    "mix",
    [
        lambda own, other: CQ(own[Context], 8, None, other[CompChannel]),
        lambda own, other: CQEX(own[Context], CqInitAttrEx(8, other[CompChannel])),
        lambda own, other: QP(own[PD], QPInitAttr(scq=other[CQ], rcq=own[CQ])),
        lambda own, other: QP(own[PD], QPInitAttr(scq=own[CQ], rcq=other[CQ])),
        lambda own, other: QP(own[PD], QPInitAttr(scq=own[CQ], rcq=own[CQ], srq=other[SRQ])),
        lambda own, other: QP(own[Context], extended_attr(other)),
        lambda own, other: ParentDomain(own[Context], ParentDomainInitAttr(other[PD])),
        lambda own, other: WQ(own[Context], WQInitAttr(None, own[PD], other[CQ])),
        lambda own, other: own[MR].rereg(e.IBV_REREG_MR_CHANGE_PD, other[PD]),
    ],
)
def test_objects_of_two_contexts_do_not_mix(device_name, made, mix):
    with pytest.raises(PyverbsRDMAError, match="belongs to another context"):
        mix(made, Made(device_name))


def test_a_channel_does_not_wait_for_a_cq_of_another(made):
    with pytest.raises(PyverbsUserError, match="not created with this channel"):
        made[CompChannel].get_cq_event(CQ(made[Context], 8), timeout=1)
