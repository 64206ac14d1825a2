"""Protection domains."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

from pyverbs import libibverbs_enums as e
from pyverbs._arguments import expect
from pyverbs._binding import field, link, native
from pyverbs._endpoint import Endpoint
from pyverbs.base import Importable, PyverbsObject, Struct
from pyverbs.device import Context
from pyverbs.pyverbs_error import PyverbsUserError

if TYPE_CHECKING:
    from pyverbs.cmid import CMID
    from pyverbs.wr import SGE


class PD(Importable, c_type="ibv_pd"):
    """The scope within which queues and memory may be used together."""

    handle = field()

    def __init__(
        self,
        creator: Context | CMID | None = None,
        *,
        context: Context | None = None,
        handle: int | None = None,
        **ignored: object,
    ) -> None:
        """Allocate a PD in a context, import the one with `handle`, or view that of a CMID.

        `context` is the older name of `creator`.
        """
        creator = context if creator is None else creator
        if creator is None:
            raise TypeError("Argument 'creator' must not be None")
        if not isinstance(creator, Context):
            self._share_(_pd_of_endpoint(creator, "PD"))
        elif handle is None:
            self._create_(creator)
        else:
            self._import_(creator, handle)
            self._imported_ = True
        self._depend_on_(creator)

    @property
    def pd(self) -> int:
        """The address of the `ibv_pd`."""
        return self._address_()

    @native(failure="Failed to advise MR")
    def advise_mr(self, advise: int, flags: int, sg_list: Iterable[SGE]) -> None:
        """Ask for on-demand pages ahead of their use."""

    @native(failure="Failed to allocate PD")
    def _create_(self, creator: Context) -> None: ...

    @native(failure="Failed to import PD")
    def _import_(self, creator: Context, handle: int) -> None: ...

    @native
    def _share_(self, other: PD) -> None: ...


def _pd_of_endpoint(creator: object, product: str) -> PD:
    if not isinstance(creator, Endpoint):
        raise PyverbsUserError(f"Cannot create {product} from {type(creator).__name__}")
    return creator._require_pd_()


class ParentDomainContext(PyverbsObject):
    """The allocator from which the device takes the memory of its queues."""

    user_data: Any = None

    def __init__(
        self,
        pd: PD,
        alloc_func: Callable[[PD, ParentDomainContext, int, int, int], int | None],
        free_func: Callable[[PD, ParentDomainContext, int, int], object],
        user_data: Any = None,
    ) -> None:
        """Take `alloc_func(pd, self, size, alignment, type)` and `free_func(pd, self, address, type)`."""
        expect(pd, PD, "ParentDomainContext: pd")
        if not callable(alloc_func) or not callable(free_func):
            raise TypeError("ParentDomainContext: alloc_func and free_func must be callable")
        self._pd_, self._alloc_func_, self._free_func_, self.user_data = pd, alloc_func, free_func, user_data

    def _allocate_(self, size: int, alignment: int, resource_type: int) -> int | None:
        return self._alloc_func_(self._pd_, self, size, alignment, resource_type)

    def _free_(self, address: int, resource_type: int) -> None:
        self._free_func_(self._pd_, self, address, resource_type)


class ParentDomainInitAttr(Struct, c_type="ibv_parent_domain_init_attr"):
    """What a parent domain is made of."""

    __slots__ = ("_links_",)
    comp_mask = field()
    pd = link(PD, doc="The protection domain that it extends.")
    pd_context = link(ParentDomainContext, doc="Its allocator.")

    def __init__(self, pd: PD, pd_context: ParentDomainContext | None = None, comp_mask: int = 0) -> None:
        """With `pd_context`, `comp_mask` gains the bits for an allocator."""
        expect(pd, PD, "ParentDomainInitAttr: pd")
        self.pd, self.pd_context, self.comp_mask = pd, pd_context, comp_mask
        allocator = e.IBV_PARENT_DOMAIN_INIT_ATTR_ALLOCATORS | e.IBV_PARENT_DOMAIN_INIT_ATTR_PD_CONTEXT
        if pd_context is not None:
            self.comp_mask |= allocator
        elif self.comp_mask & allocator:
            raise PyverbsUserError(
                "ParentDomainInitAttr: comp_mask names an allocator, but pd_context is None"
            )


class ParentDomain(PD):
    """A PD together with an allocator. It serves wherever a PD does."""

    def __init__(self, context: Context, attr: ParentDomainInitAttr) -> None:
        expect(attr, ParentDomainInitAttr, "ParentDomain: attr")
        self._open_(context, attr.pd, attr.pd_context, attr.comp_mask)
        self._depend_on_(context, attr.pd)

    @native(failure="Failed to allocate Parent Domain")
    def _open_(self, context: Context, pd: PD | None, pd_context: object, comp_mask: int) -> None: ...
