"""The compiled part. Its functions are declared, with `@native`, in the modules that offer them."""

from collections.abc import Callable

from typing_extensions import disjoint_base

from pyverbs._binding import Declaration

version: str

@disjoint_base
class Object:
    """An object whose attributes may be the members of a C struct."""

@disjoint_base
class Struct(Object):
    """An object that owns its C struct."""

@disjoint_base
class Request(Struct):
    """A work request, with its scatter list and the objects that it points to."""

@disjoint_base
class Resource(Object):
    """An object that holds a handle of the C++ library."""

class Region(Resource):
    """A resource that is also a buffer."""

    def __buffer__(self, flags: int, /) -> memoryview: ...

install_class: Callable[[type], None]
install_function: Callable[[type | str, Declaration], object]
install_inherited: Callable[[type, str], object]
install_accessor: Callable[[type, str, str, str], object]
install_field: Callable[[type, str, str, str, bool], object | None]
