"""conda-forge's Python is built for a C library that has no memfd_create."""

import ctypes

ALLOW_SEALING = 2


def memfd_create(name, flags=1):
    descriptor = ctypes.CDLL(None).memfd_create(name.encode(), flags)
    assert descriptor >= 0
    return descriptor
