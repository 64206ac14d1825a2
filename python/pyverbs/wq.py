"""Work queues, and the tables that spread frames over them (receive-side scaling)."""

from __future__ import annotations

from collections.abc import Iterable

from pyverbs import libibverbs_enums as e
from pyverbs._arguments import expect
from pyverbs._binding import field, link, native
from pyverbs._codecs import bits_of, one_of
from pyverbs.base import Resource, Struct
from pyverbs.cq import BaseCQ
from pyverbs.device import Context
from pyverbs.pd import PD
from pyverbs.pyverbs_error import PyverbsUserError
from pyverbs.wr import RecvWR


class WQInitAttr(Struct, c_type="ibv_wq_init_attr"):
    """What a work queue is made of."""

    __slots__ = ("_links_",)
    wq_type = field(show=one_of(e.ibv_wq_type))
    max_wr = field()
    max_sge = field()
    comp_mask = field()
    create_flags = field(show=bits_of(e.ibv_wq_flags))
    pd = link(PD, doc="The protection domain.")
    cq = link(BaseCQ, doc="The CQ of its receives.")
    wq_context = link(object, doc="Anything, for the program's own use.")

    def __init__(
        self,
        wq_context: object = None,
        wq_pd: PD | None = None,
        wq_cq: BaseCQ | None = None,
        wq_type: int = e.IBV_WQT_RQ,
        max_wr: int = 100,
        max_sge: int = 1,
        comp_mask: int = 0,
        create_flags: int = 0,
    ) -> None:
        self.wq_context, self.pd, self.cq, self.wq_type = wq_context, wq_pd, wq_cq, wq_type
        self.max_wr, self.max_sge, self.comp_mask, self.create_flags = (
            max_wr,
            max_sge,
            comp_mask,
            create_flags,
        )


class WQAttr(Struct, c_type="ibv_wq_attr"):
    """A change to a work queue. `attr_mask` says which attributes count."""

    __slots__ = ()
    attr_mask = field(show=bits_of(e.ibv_wq_attr_mask))
    wq_state = field(show=one_of(e.ibv_wq_state))
    curr_wq_state = field(show=one_of(e.ibv_wq_state))
    flags = field(show=bits_of(e.ibv_wq_flags))
    flags_mask = field(show=bits_of(e.ibv_wq_flags))

    def __init__(
        self,
        attr_mask: int = 0,
        wq_state: int = 0,
        curr_wq_state: int = 0,
        flags: int = 0,
        flags_mask: int = 0,
    ) -> None:
        self.attr_mask, self.wq_state, self.curr_wq_state = attr_mask, wq_state, curr_wq_state
        self.flags, self.flags_mask = flags, flags_mask


class _Parent(Resource):
    def add_ref(self, obj: Resource) -> None:
        """Make `obj` close with this object."""
        expect(obj, Resource, "add_ref(): obj")
        obj._depend_on_(self)


class WQ(_Parent, c_type="ibv_wq"):
    """A receive queue without a QP."""

    wqn = field("wq_num")

    def __init__(self, ctx: Context, attr: WQInitAttr) -> None:
        expect(attr, WQInitAttr, "WQ: attr")
        self._create_(ctx, attr, attr.pd, attr.cq)
        self._depend_on_(ctx, attr.pd, attr.cq)

    @native(failure="Failed to modify WQ")
    def modify(self, wq_attr: WQAttr) -> None:
        """Change its state or flags. It receives once it is IBV_WQS_RDY."""

    @native(failure="Failed to post recv")
    def post_recv(self, wr: RecvWR, bad_wr: RecvWR | None = None) -> None:
        """Post a chain of receives. If one is refused, `bad_wr` becomes a copy of it."""

    @native(failure="Failed to post recv")
    def try_post_recv(self, wr: RecvWR) -> int:
        """Post as many of a chain as the queue has room for, and return their number."""

    @native
    def _is_at_(self, address: int) -> bool: ...

    @native(failure="Failed to create WQ")
    def _create_(self, ctx: Context, attr: WQInitAttr, pd: PD | None, cq: BaseCQ | None) -> None: ...


class RwqIndTableInitAttr(Struct, c_type="ibv_rwq_ind_table_init_attr"):
    """The `2 ** log_ind_tbl_size` queues of an indirection table."""

    __slots__ = ("wqs_list",)
    log_ind_tbl_size = field()
    comp_mask = field()

    def __init__(self, log_ind_tbl_size: int = 5, wqs_list: Iterable[WQ] = (), comp_mask: int = 0) -> None:
        self.log_ind_tbl_size, self.wqs_list, self.comp_mask = log_ind_tbl_size, list(wqs_list), comp_mask


class RwqIndTable(_Parent):
    """The work queues among which a frame's hash chooses."""

    def __init__(self, ctx: Context, attr: RwqIndTableInitAttr) -> None:
        expect(attr, RwqIndTableInitAttr, "RwqIndTable: attr")
        wqs = list(attr.wqs_list)
        self._create_(ctx, attr, wqs)
        self._wqs_ = wqs
        self._depend_on_(ctx, *wqs)

    @property
    def wqs(self) -> list[WQ]:
        """Its work queues."""
        return list(self._wqs_)

    @native(failure="Failed to create RwqIndTable")
    def _create_(self, ctx: Context, attr: RwqIndTableInitAttr, wqs_list: list[WQ]) -> None: ...


class RxHashConf(Struct, c_type="ibv_rx_hash_conf"):
    """Which fields of a frame are hashed, and how."""

    __slots__ = ("_key_",)
    rx_hash_function = field(show=bits_of(e.ibv_rx_hash_function_flags))
    rx_hash_key_len = field()
    rx_hash_fields_mask = field(show=bits_of(e.ibv_rx_hash_fields))

    def __init__(
        self,
        rx_hash_function: int = 0,
        rx_hash_key_len: int = 0,
        rx_hash_key: Iterable[int] | None = None,
        rx_hash_fields_mask: int = 0,
    ) -> None:
        self.rx_hash_function, self.rx_hash_fields_mask = rx_hash_function, rx_hash_fields_mask
        self.rx_hash_key = list(rx_hash_key or ())
        if rx_hash_key_len not in (0, self.rx_hash_key_len):
            raise PyverbsUserError(
                f"rx_hash_key_len is {rx_hash_key_len}, but the key has {len(self._key_)} bytes"
            )

    @property
    def rx_hash_key(self) -> list[int]:
        """The bytes of the key. Setting it sets `rx_hash_key_len`."""
        return list(self._key_)

    @rx_hash_key.setter
    def rx_hash_key(self, value: list[int]) -> None:
        key = bytes(list(value))
        self.rx_hash_key_len = len(key)
        self._key_ = key
