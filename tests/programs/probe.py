"""Loads rdma-core's libraries at run time, as many programs do, and prints what it finds as JSON."""

import ctypes
import errno
import json
import os
import random
import sys
from ctypes import POINTER, byref, c_bool, c_char_p, c_void_p

libc = ctypes.CDLL(None)


def function(library, name, result):
    found = getattr(ctypes.CDLL(library, use_errno=True), name)
    found.restype = result
    return found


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
        code = ctypes.get_errno()
        return "EOPNOTSUPP" if code == errno.EOPNOTSUPP else code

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


def devices(suffix):
    """Whether librdmacm's first device is libibverbs' first, and whether libmlx5 accepts it."""
    device = function("libibverbs" + suffix, "ibv_get_device_list", POINTER(c_void_p))(None)[0]
    count = ctypes.c_int()
    contexts = function("librdmacm" + suffix, "rdma_get_devices", POINTER(POINTER(c_void_p)))(byref(count))
    return {
        "shared": count.value > 0 and contexts[0][0] == device,  # a context begins with its device
        "mlx5": function("libmlx5" + suffix, "mlx5dv_is_supported", c_bool)(c_void_p(device)),
    }


if __name__ == "__main__":
    print(json.dumps(globals()[sys.argv[1]](*sys.argv[2:])))
