"""An MR holds the memory of a buffer or a DLPack tensor in place, and is a buffer itself."""

import array
import ctypes
import gc
import mmap
import weakref

import numpy as np
import pytest
from rdma import FULL_ACCESS, skip_if_unsupported, succeeded

import pyverbs.enums as e
from pyverbs.mr import MR, _view_of
from pyverbs.pyverbs_error import PyverbsUserError
from pyverbs.wr import SGE, RecvWR

MESSAGE = bytes(range(1, 49))


class Tensor:
    """Shares an array by DLPack alone, as a PyTorch tensor does."""

    def __init__(self, values, device=1):
        self.values, self.device = values, device

    def __dlpack__(self, **options):
        return self.values.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.device, 0


class LegacyTensor(Tensor):
    def __dlpack__(self, stream=None):
        return self.values.__dlpack__()


def capsule(values):
    return values.__dlpack__(max_version=(1, 0))


def legacy_capsule(values):
    return values.__dlpack__()


def gpu_capsule():
    """A DLTensor begins with its address and then its device's type, of which 2 is CUDA."""
    held = legacy_capsule(np.zeros(4))
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    tensor = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(held, b"dltensor")
    ctypes.c_int32.from_address(tensor + ctypes.sizeof(ctypes.c_void_p)).value = 2
    return held


def frozen():
    return np.frombuffer(MESSAGE, np.uint8)


def receive_into(pair, mr):
    sender, receiver = pair
    receiver.qp.post_recv(RecvWR(sg=[SGE(mr.buf, mr.length, mr.lkey)]))
    sender.send(MESSAGE[: mr.length])
    succeeded(receiver.cq)


BUFFERS = {
    "bytearray": lambda: bytearray(48),
    "mmap": lambda: mmap.mmap(-1, 48),
    "array": lambda: array.array("d", bytes(48)),
    "memoryview": lambda: memoryview(bytearray(64))[8:56],
    "ctypes": lambda: (ctypes.c_uint32 * 12)(),
}
ARRAYS = {
    "C order": lambda: np.zeros((2, 3)),
    "Fortran order": lambda: np.zeros((2, 3), order="F"),
    "rows of a larger one": lambda: np.zeros((5, 3))[2:4],
    "one row by a step": lambda: np.zeros((4, 6))[::4],
    "no dimensions": lambda: np.zeros((), np.int64),
}
each_export = pytest.mark.parametrize("export", [np.asarray, Tensor, LegacyTensor, capsule, legacy_capsule])


@pytest.mark.parametrize("make", BUFFERS.values(), ids=BUFFERS)
def test_data_arrives_in_the_buffer(pair, make):
    buffer = make()
    receive_into(pair, MR(pair[1].pd, access=FULL_ACCESS, address=buffer))
    assert bytes(buffer) == MESSAGE


@each_export
@pytest.mark.parametrize("make", ARRAYS.values(), ids=ARRAYS)
def test_data_arrives_in_the_array(pair, make, export):
    values = make()
    mr = MR(pair[1].pd, access=FULL_ACCESS, address=export(values))
    assert (mr.buf, mr.length) == (values.ctypes.data, values.nbytes)
    receive_into(pair, mr)
    assert values.tobytes("A") == bytes(mr) == MESSAGE[: values.nbytes]


@each_export
@pytest.mark.parametrize("make", [*ARRAYS.values(), lambda: np.zeros((3, 0))])
def test_flat_view_needs_no_registration(make, export):
    values = make()
    _view_of(export(values))[:] = MESSAGE[: values.nbytes]
    assert values.tobytes("A") == MESSAGE[: values.nbytes]


@pytest.mark.parametrize("dtype", ["datetime64[s]", [("Odd", "i4"), ("O", "f4")]])
def test_any_plain_element_type_will_do(pd, dtype):
    assert MR(pd, access=FULL_ACCESS, address=np.zeros(3, dtype)).length == 24


def test_pinned_tensor_is_host_memory(pd):
    assert MR(pd, access=FULL_ACCESS, address=Tensor(np.zeros(3), device=3)).length == 24


@each_export
def test_memory_lives_as_long_as_the_region_or_a_view_of_it(pair, export):
    values = np.zeros(48, np.uint8)
    mr, alive = MR(pair[1].pd, access=FULL_ACCESS, address=export(values)), weakref.ref(values)
    del values
    gc.collect()
    receive_into(pair, mr)
    view = np.asarray(mr)
    mr.close()
    assert alive().tobytes() == view.tobytes() == MESSAGE
    del view
    assert alive() is None


def test_view_outlives_the_memory_of_its_own_region(pd):
    mr = MR(pd, 1 << 20, FULL_ACCESS)
    view = memoryview(mr)
    view[-2:] = b"ok"
    assert mr.read(2, mr.length - 2) == b"ok"
    mr.close()
    del mr
    gc.collect()
    assert view[-2:] == b"ok"


@pytest.mark.parametrize(
    ("kind", "move"),
    [
        ("bytearray", lambda buffer: buffer.clear()),
        ("array", lambda buffer: buffer.extend(range(1000))),
        ("mmap", lambda buffer: buffer.close()),
        ("mmap", lambda buffer: buffer.resize(1)),
        ("memoryview", lambda buffer: buffer.release()),
    ],
)
def test_buffer_cannot_move_while_it_is_registered(pd, kind, move):
    buffer = BUFFERS[kind]()
    with MR(pd, access=FULL_ACCESS, address=buffer), pytest.raises(BufferError):
        move(buffer)
    move(buffer)


def test_array_cannot_be_resized_while_it_is_registered(pd):
    values = np.zeros(4)
    with MR(pd, access=FULL_ACCESS, address=values), pytest.raises(ValueError, match="resize"):
        values.resize(1 << 20)
    values.resize(1 << 20)


UNFIT = {
    "bytes": (lambda: MESSAGE, "read-only"),
    "frozen array": (frozen, "read-only"),
    "frozen tensor": (lambda: Tensor(frozen()), "read-only"),
    "frozen legacy tensor": (lambda: LegacyTensor(frozen()), "does not share.*readonly"),
    "stepped view": (lambda: memoryview(bytearray(8))[::2], "strided"),
    "column": (lambda: np.zeros((4, 4))[:, 0], "strided"),
    "column tensor": (lambda: Tensor(np.zeros((4, 4))[:, :2]), "strided"),
    "reversed tensor": (lambda: Tensor(np.zeros(4)[::-1]), "strided"),
    "GPU tensor": (lambda: Tensor(None, device=2), "GPU.*type 2"),
    "GPU capsule": (gpu_capsule, "GPU.*type 2"),
    "objects": (lambda: np.array([None]), "references"),
    "record with objects": (lambda: np.zeros(1, "i8,O"), "references"),
    "record with dates and objects": (lambda: np.zeros(1, "M8[s],O"), "references"),
    "short": (lambda: bytearray(3), "3 bytes"),
}


@pytest.mark.parametrize(("make", "reason"), UNFIT.values(), ids=UNFIT)
def test_unfit_memory_is_refused(pd, make, reason):
    with pytest.raises(PyverbsUserError, match=reason):
        MR(pd, 4, FULL_ACCESS, make())


def test_what_has_no_memory_is_refused(pd):
    with pytest.raises(TypeError, match="a buffer or a DLPack tensor, not list"):
        MR(pd, access=FULL_ACCESS, address=[1, 2])


def test_capsule_serves_once(pd):
    held = capsule(np.zeros(4))
    MR(pd, access=FULL_ACCESS, address=held)
    with pytest.raises(PyverbsUserError, match="used already"):
        MR(pd, access=FULL_ACCESS, address=held)


@pytest.mark.parametrize("export", [np.asarray, Tensor])
def test_read_only_memory_can_be_a_source(pd, export):
    mr = MR(pd, access=e.IBV_ACCESS_REMOTE_READ, address=export(frozen()))
    assert memoryview(mr).readonly
    assert bytes(mr) == MESSAGE
    with pytest.raises(PyverbsUserError, match="read-only"):
        mr.write(b"x")


def test_rereg_never_makes_read_only_memory_writable(pd):
    with pytest.raises(PyverbsUserError, match="read-only"):
        MR(pd, 8, FULL_ACCESS).rereg(e.IBV_REREG_MR_CHANGE_TRANSLATION, addr=MESSAGE)
    with pytest.raises(PyverbsUserError, match="read-only"):
        MR(pd, address=MESSAGE).rereg(e.IBV_REREG_MR_CHANGE_ACCESS, access=FULL_ACCESS)


def test_rereg_takes_all_of_a_tensor(pd):
    mr = MR(pd, 8, FULL_ACCESS)
    with skip_if_unsupported():
        mr.rereg(e.IBV_REREG_MR_CHANGE_TRANSLATION, addr=Tensor(np.ones(5, np.uint8)))
    assert (mr.length, bytes(mr)) == (5, b"\1" * 5)


@pytest.mark.parametrize("memory", [np.zeros(4), np.array([5]), bytearray(4)], ids=repr)
def test_memory_in_place_of_the_length_names_the_keyword(pd, memory):
    with pytest.raises(TypeError, match="pass it as address="):
        MR(pd, memory)
    with pytest.raises(TypeError, match="MR: access must be a whole number, not "):
        MR(pd, 4, memory)
    assert MR(pd, np.array(5)).length == MR(pd, np.int64(5)).length == 5
