"""The base classes."""

from __future__ import annotations

import ctypes
import logging
import textwrap
import weakref
from typing import TYPE_CHECKING, Any, ClassVar

from pyverbs import _native
from pyverbs._binding import Attribute, Show, accessor, install_declarations, native
from pyverbs.pyverbs_error import PyverbsRDMAError, PyverbsUserError

if TYPE_CHECKING:
    from typing_extensions import Self

LOG_LEVEL = logging.INFO


class PyverbsObject(_native.Object):
    """The base of all classes. It prints the attributes that a class declares."""

    __slots__ = ()
    _c_type_: ClassVar[str | None] = None
    _shown_: ClassVar[dict[str, Show]] = {}
    _is_open_: Attribute[bool] = accessor("bool", doc="Whether the object can be used.")

    def __init_subclass__(
        cls, c_type: str | None = None, quick: tuple[str, ...] = (), **options: Any
    ) -> None:
        super().__init_subclass__(**options)
        # The interpreter takes its fast path to a native method only for the class that has it itself.
        for name in quick:
            setattr(cls, name, _native.install_inherited(cls, name))
        if c_type:
            cls._c_type_ = c_type
            _native.install_class(cls)
        inherited = {
            name: show for base in cls.__bases__ for name, show in getattr(base, "_shown_", {}).items()
        }
        cls._shown_ = inherited | install_declarations(cls)

    def set_log_level(self, val: int | str) -> None:
        """Set the level of the logger that is named after this class."""
        logging.getLogger(type(self).__name__).setLevel(val)

    def to_dict(self) -> dict[str, Any]:
        """Return the printed attributes as plain values, ready for JSON."""
        return {name: _plain(getattr(self, name)) for name in self._shown_}

    def __str__(self) -> str:
        if not self._shown_ or not self._is_open_:
            return repr(self)
        width = max(map(len, self._shown_))
        lines = []
        for name, show in self._shown_.items():
            text = show(getattr(self, name))
            is_block = "\n" in text
            lines.append(
                f"{name}:\n{textwrap.indent(text, '  ')}" if is_block else f"{name:{width}} : {text}\n"
            )
        return "".join(lines)

    def __repr__(self) -> str:
        if not self._shown_:
            return object.__repr__(self)
        if not self._is_open_:
            return f"<closed {type(self).__name__}>"
        return (
            f"{type(self).__name__}({', '.join(f'{name}={getattr(self, name)!r}' for name in self._shown_)})"
        )


def _plain(value: object) -> object:
    if isinstance(value, list):
        return [_plain(item) for item in value]
    return value.to_dict() if isinstance(value, PyverbsObject) else value


install_declarations(PyverbsObject)


class PyverbsCM(PyverbsObject):
    """An object that can be closed, and so a context manager. Once closed, it raises on any use."""

    __slots__ = ()

    def close(self) -> None:
        """Release the object. Closing it again does nothing."""
        self._release_()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @native
    def _release_(self) -> None: ...


class Struct(_native.Struct, PyverbsObject):
    """An object that owns the C struct which its class names as `c_type`."""

    __slots__ = ()

    @native
    def _raw_(self) -> bytes: ...

    @native
    def _load_(self, raw: bytes) -> None: ...


class Resource(_native.Resource, PyverbsCM):
    """Something that the device holds. It keeps what it was made from alive, and is closed with it."""

    _parents_: tuple[Resource, ...] = ()
    _children_: weakref.WeakValueDictionary[int, Resource] | None = None

    def close(self) -> None:
        """Close what depends on this object, cancel waits on it, and release it. May be repeated."""
        children, self._children_ = self._children_, None
        try:
            for child in reversed(list(children.values()) if children else []):
                child.close()
        finally:
            self._release_()
            self._leave_(*self._parents_)

    def _depend_on_(self, *parents: Resource | None) -> None:
        for parent in parents:
            if parent is not None:
                if parent._children_ is None:
                    parent._children_ = weakref.WeakValueDictionary()
                parent._children_[id(self)] = self
                self._parents_ += (parent,)

    def _is_at_(self, address: int) -> bool:
        """Whether an asynchronous event with this pointer is about the object."""
        return False

    def _descendant_at_(self, address: int) -> Resource | None:
        for child in list(self._children_.values()) if self._children_ else []:
            found = child if child._is_open_ and child._is_at_(address) else child._descendant_at_(address)
            if found is not None:
                return found
        return None

    def _leave_(self, *parents: Resource) -> None:
        for parent in parents:
            if parent._children_:
                parent._children_.pop(id(self), None)
        self._parents_ = tuple(
            kept for kept in self._parents_ if not any(kept is parent for parent in parents)
        )

    def _check_open_(self) -> None:
        if not self._is_open_:
            raise PyverbsUserError(f"The {type(self).__name__} is closed")

    @native
    def _address_(self) -> int: ...

    @classmethod
    def _blank_(cls, *parents: Resource | None) -> Self:
        """Return an instance for native code to open with `hold`."""
        resource = cls.__new__(cls)
        resource._depend_on_(*parents)
        return resource


class Importable(Resource):
    """A resource that another context of the same device can import by its handle."""

    _imported_ = False

    def unimport(self) -> None:
        """Close an imported object, leaving the original as it is."""
        if not self._imported_:
            raise PyverbsUserError(f"The {type(self).__name__} was not imported: use close()")
        self.close()


def PyverbsRDMAErrno(msg: str) -> PyverbsRDMAError:
    """Return an error that carries this thread's C errno."""
    return PyverbsRDMAError(msg, _errno_location().contents.value)


_errno_location = ctypes.CDLL(None).__errno_location
_errno_location.restype = ctypes.POINTER(ctypes.c_int)


@native
def inc_rkey(rkey: int) -> int:
    """Return the key under which to bind a memory window next."""
