"""Loads rdma-core's libraries at run time, as many programs do, and prints what it finds as JSON."""

import ctypes
import errno
import json
import os
import random
import struct
import sys
from ctypes import POINTER, byref, c_bool, c_char_p, c_size_t, c_uint64, c_void_p

libc = ctypes.CDLL(None)


def function(library, name, result):
    found = getattr(ctypes.CDLL(library, use_errno=True), name)
    found.restype = result
    return found


def last_error():
    code = ctypes.get_errno()
    return "EOPNOTSUPP" if code == errno.EOPNOTSUPP else errno.errorcode.get(code)


def owners(library, *symbols):
    """The file that defines each NAME or NAME@VERSION."""
    handle = c_void_p(ctypes.CDLL(library)._handle)
    libc.dlsym.restype = libc.dlvsym.restype = c_void_p

    def owner(symbol):
        address = (libc.dlvsym if "@" in symbol else libc.dlsym)(handle, *symbol.encode().split(b"@"))
        place = (c_char_p * 4)()
        return os.path.basename(place[0].decode()) if libc.dladdr(c_void_p(address), place) else None

    return {symbol: owner(symbol) for symbol in symbols}


def errors(library, *names):
    """The errno that each function leaves."""

    def error(name):
        ctypes.set_errno(0)
        function(library, name, None)(*[None] * 6)
        return last_error()

    return {name: error(name) for name in names}


def helpers():
    """The results of the functions that need no device."""
    verbs = "libibverbs.so.1"
    results = {}
    for library, name, count in [
        (verbs, "ibv_node_type_str", 8),
        (verbs, "ibv_port_state_str", 6),
        (verbs, "ibv_event_type_str", 20),
        (verbs, "ibv_wc_status_str", 24),
        ("librdmacm.so.1", "rdma_event_str", 16),
    ]:
        results[name] = [
            function(library, name, c_char_p)(value).decode() for value in [*range(count), -1, 99]
        ]
    for there, back in [("ibv_rate_to_mult", "mult_to_ibv_rate"), ("ibv_rate_to_mbps", "mbps_to_ibv_rate")]:
        results[there] = [function(verbs, there, ctypes.c_int)(rate) for rate in range(-1, 25)]
        results[back] = [function(verbs, back, ctypes.c_int)(value) for value in [*results[there], 0, 3]]
    for name in ["ah_attr_from", "qp_attr_from", "path_rec_from", "path_rec_to"]:
        target = ctypes.create_string_buffer(256)
        function(verbs, f"ibv_copy_{name}_kern", None)(target, random.Random(1).randbytes(256))
        results[name] = target.raw.hex()
    return results


def buffers():
    """What registering parts of a provider buffer gives: the region's length, or an errno."""
    verbs = "libibverbs.so.1"

    def call(name, *arguments):
        return c_void_p(function(verbs, name, c_void_p)(*arguments))

    def outcome(region):
        return ctypes.cast(region, POINTER(c_size_t))[3] if region else last_error()

    device = function(verbs, "ibv_get_device_list", POINTER(c_void_p))(None)[0]
    context = call("ibv_open_device", c_void_p(device))
    pd, other_pd, handle = call("ibv_alloc_pd", context), call("ibv_alloc_pd", context), c_void_p()
    start = call("ibv_alloc_buf", pd, c_size_t(4096), byref(handle)).value
    results = [
        outcome(call("ibv_reg_buf_mr", domain, handle, c_void_p(start + offset), c_size_t(length), 0))
        for domain, offset, length in [(pd, 96, 4000), (pd, 97, 4000), (pd, -1, 1), (other_pd, 0, 1)]
    ]
    for mask in 0b10, 0b110, 0, 1 << 40:  # an address; with a descriptor; neither; an unknown bit
        results.append(outcome(call("ibv_reg_mr_ex", pd, struct.pack("NiQQP", 64, 0, mask, 0, start))))
    function(verbs, "ibv_free_buf", None)(handle)
    return [*results, outcome(call("ibv_reg_mr", pd, c_void_p(start), c_size_t(1), 0))]


def hints_and_counters():
    """What the calls on DMA handles, port speed, dma-bufs and completion counters give."""
    verbs = "libibverbs.so.1"

    def make(name, *arguments):
        return c_void_p(function(verbs, name, c_void_p)(*arguments))

    def call(name, *arguments):
        code = function(verbs, name, ctypes.c_int)(*arguments)
        return last_error() if code == -1 else errno.errorcode.get(code, 0)

    def read(name, *arguments):
        value = c_uint64()
        return call(name, *arguments, byref(value)) or value.value

    device = function(verbs, "ibv_get_device_list", POINTER(c_void_p))(None)[0]
    context = make("ibv_open_device", c_void_p(device))
    pd, buffer = make("ibv_alloc_pd", context), c_void_p()
    start = make("ibv_alloc_buf", pd, c_size_t(4096), byref(buffer)).value
    hints = make("ibv_alloc_dmah", context, struct.pack("IIBBxx", 0b10, 0, 3, 0))
    region = make("ibv_reg_mr_ex", pd, struct.pack("NiQQPiQP", 64, 0, 0b10010, 0, start, 0, 0, hints.value))
    results = {
        "speed": read("ibv_query_port_speed", context, 1),
        "export": call("ibv_export_buf_dmabuf_fd", buffer),
        "hints": [
            call("ibv_dealloc_dmah", hints),
            call("ibv_dereg_mr", region),
            call("ibv_dealloc_dmah", hints),
        ],
    }

    limits = ctypes.create_string_buffer(16)
    counter = make("ibv_create_comp_cntr", context, bytes(12))
    cq = make("ibv_create_cq", context, 1, None, None, 0).value
    qp = make(
        "ibv_create_qp",
        pd,
        ctypes.create_string_buffer(struct.pack("4P7I", 0, cq, cq, 0, 1, 1, 1, 1, 0, 2, 0)),
    )
    results["counter"] = [
        call("_ibv_query_comp_cntr_caps", context, limits, c_size_t(16)),
        call("ibv_qp_attach_comp_cntr", qp, counter, struct.pack("II", 0, 1)),
        *[
            call(f"ibv_{name}_comp_cntr", counter, c_uint64(value))
            for name, value in [("set", 5), ("inc", 2), ("set_err", 30), ("inc_err", 1)]
        ],
        read("ibv_read_comp_cntr", counter),
        read("ibv_read_err_comp_cntr", counter),
        call("ibv_destroy_comp_cntr", counter),
        call("ibv_destroy_qp", qp),
        call("ibv_destroy_comp_cntr", counter),
    ]
    return results


def devices(suffix):
    """Whether librdmacm's device is libibverbs', and whether libmlx5 accepts, opens and queries it."""
    device = function("libibverbs" + suffix, "ibv_get_device_list", POINTER(c_void_p))(None)[0]
    count = ctypes.c_int()
    contexts = function("librdmacm" + suffix, "rdma_get_devices", POINTER(POINTER(c_void_p)))(byref(count))
    mlx5 = "libmlx5" + suffix
    supported = function(mlx5, "mlx5dv_is_supported", c_bool)(c_void_p(device))
    opened = function(mlx5, "mlx5dv_open_device", c_void_p)(c_void_p(device), bytes(16))
    answer = ctypes.create_string_buffer(512)
    queried = function(mlx5, "mlx5dv_query_device", ctypes.c_int)(contexts[0], answer) == 0
    return {
        "shared": count.value > 0 and contexts[0][0] == device,  # a context begins with its device
        "mlx5": [supported, bool(opened), queried],
    }


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
