"""Indirect memory keys, which show pieces of memory as one range from 0, and their block signatures."""

from __future__ import annotations

from pyverbs._arguments import expect
from pyverbs._binding import Attribute, accessor, converted, field, link, native
from pyverbs._codecs import Nested, one_of
from pyverbs.base import Resource, Struct
from pyverbs.pd import PD
from pyverbs.providers.mlx5 import mlx5_enums as dv


class Mlx5SigCrc(Struct, c_type="mlx5dv_sig_crc"):
    """A signature that is a plain CRC."""

    __slots__ = ()
    crc_type = field("type", show=one_of(dv.mlx5dv_sig_crc_type))
    seed = field(show=hex, doc="No bit set, or all of them.")

    def __init__(self, crc_type: int = 0, seed: int = 0) -> None:
        self.crc_type, self.seed = crc_type, seed


class Mlx5SigT10Dif(Struct, c_type="mlx5dv_sig_t10dif"):
    """A T10-DIF signature: a guard over the block, and two tags."""

    __slots__ = ()
    bg_type = field(show=one_of(dv.mlx5dv_sig_t10dif_bg_type), doc="How the guard is computed.")
    bg = field(show=hex, doc="The guard's seed: 0 or 0xffff.")
    app_tag = field(show=hex)
    ref_tag = field(show=hex)
    flags = field(doc="Of `mlx5dv_sig_t10dif_flags`.")

    def __init__(
        self, bg_type: int = 0, bg: int = 0, app_tag: int = 0, ref_tag: int = 0, flags: int = 0
    ) -> None:
        self.bg_type, self.bg, self.app_tag, self.ref_tag, self.flags = bg_type, bg, app_tag, ref_tag, flags


class Mlx5SigBlockDomain(Struct, c_type="mlx5dv_sig_block_domain"):
    """The signature that follows each block, in memory or on the wire. `sig_type` picks `dif` or `crc`."""

    __slots__ = ("_links_",)
    sig_type = field(show=one_of(dv.mlx5dv_sig_type))
    block_size = field(show=one_of(dv.mlx5dv_block_size))
    comp_mask = field()
    dif = link(Mlx5SigT10Dif, doc="For MLX5DV_SIG_TYPE_T10DIF.")
    crc = link(Mlx5SigCrc, doc="For MLX5DV_SIG_TYPE_CRC.")

    def __init__(
        self,
        sig_type: int = 0,
        dif: Mlx5SigT10Dif | None = None,
        crc: Mlx5SigCrc | None = None,
        block_size: int = 0,
        comp_mask: int = 0,
    ) -> None:
        self.sig_type, self.block_size, self.comp_mask = sig_type, block_size, comp_mask
        self.dif, self.crc = dif, crc


class Mlx5SigBlockAttr(Resource, c_type="mlx5dv_sig_block_attr"):
    """For `Mlx5QP.wr_set_mkey_sig_block`. It copies its domains. None means blocks with no signature."""

    flags = field(doc="Of `mlx5dv_sig_block_attr_flags`.")
    check_mask = field(show=hex, doc="A bit for each byte of a signature that is checked.")
    copy_mask = field(show=hex, doc="The same for those that are copied, with the flag for that.")
    comp_mask = field()

    def __init__(
        self,
        mem: Mlx5SigBlockDomain | None = None,
        wire: Mlx5SigBlockDomain | None = None,
        flags: int = 0,
        check_mask: int = 0,
        copy_mask: int = 0,
        comp_mask: int = 0,
    ) -> None:
        expect(mem, Mlx5SigBlockDomain, "Mlx5SigBlockAttr: mem", or_none=True)
        expect(wire, Mlx5SigBlockDomain, "Mlx5SigBlockAttr: wire", or_none=True)
        self._create_(flags, check_mask, copy_mask, comp_mask)
        for is_wire, domain in enumerate((mem, wire)):
            if domain is not None:
                self._set_domain_(bool(is_wire), domain, domain.dif, domain.crc)

    @native
    def _create_(self, flags: int, check_mask: int, copy_mask: int, comp_mask: int) -> None: ...

    @native
    def _set_domain_(
        self, is_wire: bool, domain: Mlx5SigBlockDomain, dif: Mlx5SigT10Dif | None, crc: Mlx5SigCrc | None
    ) -> None: ...


class Mlx5SigErr(Struct, c_type="mlx5dv_sig_err"):
    """A signature that did not match."""

    __slots__ = ()
    actual_value = field(show=hex)
    expected_value = field(show=hex)
    offset = field(doc="Of its block, within the transfer.")

    def __init__(self, actual_value: int = 0, expected_value: int = 0, offset: int = 0) -> None:
        self.actual_value, self.expected_value, self.offset = actual_value, expected_value, offset


class Mlx5MkeyErr(Struct, c_type="mlx5dv_mkey_err"):
    """What `Mlx5Mkey.mkey_check` returns."""

    __slots__ = ()
    err_type = field(show=one_of(dv.mlx5dv_mkey_err_type))
    sig_err = converted(Nested(Mlx5SigErr), "err.sig", doc="Unless `err_type` is MLX5DV_MKEY_NO_ERR.")

    def __init__(self, sig_err: Mlx5SigErr | None = None, err_type: int = dv.MLX5DV_MKEY_NO_ERR) -> None:
        self.sig_err, self.err_type = Mlx5SigErr() if sig_err is None else sig_err, err_type


class Mlx5MkeyConfAttr(Struct, c_type="mlx5dv_mkey_conf_attr"):
    """For `Mlx5QP.wr_mkey_configure`."""

    __slots__ = ()
    conf_flags = field(doc="Of `mlx5dv_mkey_conf_flags`.")
    comp_mask = field()

    @native
    def __init__(self, conf_flags: int = 0, comp_mask: int = 0) -> None:
        """Set both members."""


class Mlx5MrInterleaved(Struct, c_type="mlx5dv_mr_interleaved"):
    """One source of an interleaved layout. Each round takes `bytes_count` and passes over `bytes_skip`."""

    __slots__ = ()
    addr = field(show=hex)
    bytes_count = field()
    bytes_skip = field()
    lkey = field()

    @native
    def __init__(self, addr: int, bytes_count: int, bytes_skip: int, lkey: int) -> None:
        """Set every member. Together, the two counts must be below 65536."""


class Mlx5Mkey(Resource, c_type="mlx5dv_mkey"):
    """A key that gets its layout from a request of an Mlx5QP. The layout does not keep its MRs alive."""

    lkey = field()
    rkey = field()
    max_entries: Attribute[int] = accessor("int", doc="What the device granted.", show=str)

    def __init__(self, pd: PD, create_flags: int, max_entries: int) -> None:
        """Create one for layouts of `max_entries` pieces; an interleaved one needs one more."""
        self._create_(pd, create_flags, max_entries)
        self._depend_on_(pd)

    @native(failure="Failed to check the mkey")
    def mkey_check(self) -> Mlx5MkeyErr:
        """Return the first signature error since the last call."""

    @native(failure="Failed to create mkey")
    def _create_(self, pd: PD, create_flags: int, max_entries: int) -> None: ...
