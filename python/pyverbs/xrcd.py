"""XRC domains."""

from __future__ import annotations

from pyverbs import libibverbs_enums as e
from pyverbs._binding import field, native
from pyverbs._codecs import bits_of
from pyverbs.base import Resource, Struct
from pyverbs.device import Context


class XRCDInitAttr(Struct, c_type="ibv_xrcd_init_attr"):
    """The file that names a domain, or -1 for none, and the flags of open(2) to open it with."""

    __slots__ = ()
    comp_mask = field(show=bits_of(e.ibv_xrcd_init_attr_mask))
    oflags = field()
    fd = field()

    def __init__(self, comp_mask: int, oflags: int, fd: int) -> None:
        self.comp_mask, self.oflags, self.fd = comp_mask, oflags, fd


class XRCD(Resource):
    """The scope within which XRC receive QPs deliver to shared receive queues."""

    def __init__(self, context: Context, init_attr: XRCDInitAttr) -> None:
        self._open_(context, init_attr)
        self._depend_on_(context)

    @native(failure="Failed to allocate XRCD")
    def _open_(self, context: Context, init_attr: XRCDInitAttr) -> None: ...
