"""Declares what the extension module implements.

A class describes each attribute and method once, in typed Python. As the class is created, its
declarations are replaced by native descriptors:

    class Example(Struct, c_type="ibv_qp_attr"):
        qkey = field()                                    # an integer member of the C struct
        max_send_wr = field("cap.max_send_wr")            # one under another name
        cap = converted(Nested(QPCap))                    # one that passes through a codec
        pd = link(PD)                                     # another object, for native code to point to

        @native
        def check(self, strict: bool = False) -> int:     # def("Example.check", ...) in python/src
            '''The docstring.'''

The build reads `c_type`, `field` and `converted` from the source (generate/layouts.py), so their names
and paths must be written as literals.
"""

from __future__ import annotations

import dataclasses
import enum
import functools
import inspect
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, cast, overload

from pyverbs import _native
from pyverbs._arguments import expect
from pyverbs._nested import read_member

if TYPE_CHECKING:
    from typing_extensions import Buffer, Self
else:
    Buffer = bytes | bytearray | memoryview


class Tensor(Protocol):
    """An array that shares its memory by DLPack, as those of PyTorch do."""

    @property
    def __dlpack__(self) -> Callable[..., object]: ...


Column = int | Buffer
Memory = Buffer | Tensor

__all__ = ["Attribute", "Buffer", "Column", "Memory", "accessor", "converted", "field", "link", "native"]

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])
Show = Callable[[Any], str]


@dataclasses.dataclass
class Declaration:
    """What native code needs to know about a function's signature."""

    qualified_name: str
    parameters: list[tuple[str, str]]  # names and annotations
    defaults: dict[str, object]
    positional: int
    doc: str
    failure: str

    @classmethod
    def of(cls, function: Callable[..., Any], failure: str) -> Declaration:
        """Read a Python function."""
        signature = inspect.signature(function)
        parameters = list(signature.parameters.values())
        defaults = {item.name: item.default for item in parameters if item.default is not item.empty}
        # CPython finds a signature at the start of a native docstring, if the defaults are literals.
        literals = {
            key: int(value) if isinstance(value, enum.IntEnum) else value for key, value in defaults.items()
        }
        bare = [
            item.replace(annotation=item.empty, default=literals.get(item.name, item.empty))
            for item in parameters
        ]
        text = str(inspect.Signature(bare)).replace("(self", "($self")
        if any(item.kind is item.KEYWORD_ONLY and item.name not in defaults for item in parameters):
            raise TypeError(
                f"{function.__qualname__}: a native function's keyword-only parameters need defaults"
            )
        owner = function.__qualname__.partition(".")[0]
        return cls(
            function.__qualname__,
            [
                (item.name, owner if item.annotation is item.empty else str(item.annotation))
                for item in parameters
            ],
            defaults,
            sum(item.kind is not item.KEYWORD_ONLY for item in parameters),
            f"{function.__name__}{text}\n--\n\n{inspect.getdoc(function) or ''}",
            failure,
        )


@overload
def native(function: F, /) -> F: ...
@overload
def native(*, failure: str) -> Callable[[F], F]: ...
def native(function: F | None = None, /, *, failure: str = "") -> F | Callable[[F], F]:
    """Mark a function whose body is in C++. `failure` begins the message of its PyverbsRDMAError."""

    def declare(function: F) -> F:
        declaration = Declaration.of(function, failure)
        is_method = "." in declaration.qualified_name
        return cast(
            F, declaration if is_method else _native.install_function(function.__module__, declaration)
        )

    return declare(function) if function else declare


class Attribute(Generic[T]):
    """A declared attribute. Unless `show` is None, it appears in the printed form of its object."""

    name: str

    def __init__(self, show: Show | None, doc: str) -> None:
        self.show = show
        self.__doc__ = doc

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def install(self, owner: type) -> object:
        """Return the descriptor that takes the place of this declaration."""
        return self

    if TYPE_CHECKING:

        @overload
        def __get__(self, instance: None, owner: type | None = None) -> Self: ...
        @overload
        def __get__(self, instance: object, owner: type | None = None) -> T: ...
        def __get__(self, instance: object, owner: type | None = None) -> Self | T: ...
        def __set__(self, instance: object, value: T) -> None: ...


class _Field(Attribute[int]):
    def __init__(
        self, path: str | None, show: Show | None, doc: str, optional: bool = False, writable: bool = False
    ) -> None:
        super().__init__(show, doc)
        self.path, self.optional, self.writable = path, optional, writable

    def install(self, owner: type) -> object:
        path = self.path or self.name
        source = f"{owner._c_type_}.{path}"  # type: ignore[attr-defined]
        # The struct of a resource belongs to its driver.
        writable = self.writable or issubclass(owner, _native.Struct)
        descriptor = _native.install_field(owner, self.name, path, self.__doc__ or f"`{source}`", writable)
        if descriptor is None and not self.optional:
            raise ImportError(f"{source} is not in the headers that the extension was built with")
        return descriptor or property(lambda _: 0, doc=f"0, since the headers of this build lack `{source}`")


def field(
    path: str | None = None,
    *,
    show: Show | None = str,
    doc: str = "",
    optional: bool = False,
    writable: bool = False,
) -> Attribute[int]:
    """Declare an integer member of the class's C struct.

    An `optional` one reads 0 if the headers lack it. That of a resource is read-only unless it is `writable`.
    """
    return _Field(path, show, doc, optional, writable)


class Codec(Protocol[T]):
    """Translates between a member, which is an int or else bytes, and what Python shows of it."""

    def decode(self, raw: Any) -> T:
        """Return the value that a member stands for."""

    def encode(self, value: T) -> int | bytes:
        """Return the member for a value, or raise if there is none."""


class _Converted(Attribute[T]):
    def __init__(self, codec: Codec[T], path: str | None, show: Show | None, doc: str) -> None:
        super().__init__(show, doc)
        self.codec, self.raw = codec, _Field(path, None, doc)

    def install(self, owner: type) -> object:
        self.raw.name = self.name
        raw, codec = cast(Any, self.raw.install(owner)), self.codec
        nested_class = getattr(codec, "nested_class", None)

        def read(instance: object) -> object:
            if nested_class is None:
                return codec.decode(raw.__get__(instance))
            return read_member(nested_class, raw.__get__(instance), functools.partial(raw.__set__, instance))

        return property(
            read,
            lambda instance, value: raw.__set__(instance, codec.encode(value)),
            doc=raw.__doc__,
        )


def converted(
    codec: Codec[T], path: str | None = None, *, show: Show | None = str, doc: str = ""
) -> Attribute[T]:
    """Declare a member of the class's C struct that passes through a codec."""
    return _Converted(codec, path, show, doc)


class _Accessor(Attribute[Any]):
    def __init__(self, expected: str, show: Show | None, doc: str) -> None:
        super().__init__(show, doc)
        self.expected = expected

    def install(self, owner: type) -> object:
        return _native.install_accessor(owner, self.name, self.expected, self.__doc__ or "")


def accessor(expected: str, *, doc: str, show: Show | None = None) -> Attribute[Any]:
    """Declare an attribute that C++ implements with `def_property`. `expected` names its type in errors."""
    return _Accessor(expected, show, doc)


class _Link(Attribute[T | None]):
    def __init__(self, kind: type[T], doc: str) -> None:
        super().__init__(None, doc)
        self.kind = kind

    def install(self, owner: type) -> object:
        def write(instance: Any, value: object) -> None:
            expect(value, self.kind, f"{owner.__name__}.{self.name}", or_none=True)
            instance._links_ = getattr(instance, "_links_", {}) | {self.name: value}

        return property(
            lambda instance: getattr(instance, "_links_", {}).get(self.name), write, doc=self.__doc__
        )


def link(kind: type[T], *, doc: str) -> Attribute[T | None]:
    """Declare an attribute that holds an object of that kind, or None. The class needs the slot `_links_`."""
    return _Link(kind, doc)


def install_declarations(owner: type) -> dict[str, Show]:
    """Replace the declarations of a new class, and return how to print its attributes."""
    shown = {}
    for name, declared in list(vars(owner).items()):
        if isinstance(declared, Declaration):
            setattr(owner, name, _native.install_function(owner, declared))
        elif isinstance(declared, Attribute):
            setattr(owner, name, declared.install(owner))
            if declared.show:
                shown[name] = declared.show
    return shown
