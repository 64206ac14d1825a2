"""What devices and ports report. `pyverbs.device` offers these classes."""

from __future__ import annotations

from pyverbs import _device_words as words
from pyverbs import libibverbs_enums as e
from pyverbs._arguments import whole
from pyverbs._binding import converted, field
from pyverbs._codecs import GidText, Nested, Text, bits_of, one_of, printable
from pyverbs.base import Resource, Struct

_odp_operations = bits_of(e.ibv_odp_transport_cap_bits)


class DeviceAttr(Struct, c_type="ibv_device_attr"):
    """The identity and the limits of a device."""

    __slots__ = ()
    fw_version = converted(Text(64), "fw_ver", show=printable)
    node_guid = field(show=words.guid_format)
    sys_image_guid = field(show=words.guid_format)
    max_mr_size = field(show=hex)
    page_size_cap = field(show=hex)
    vendor_id = field(show=hex)
    vendor_part_id = field()
    hw_ver = field()
    max_qp = field()
    max_qp_wr = field()
    device_cap_flags = field(show=bits_of(e.ibv_device_cap_flags))
    max_sge = field()
    max_sge_rd = field()
    max_cq = field()
    max_cqe = field()
    max_mr = field()
    max_pd = field()
    max_qp_rd_atom = field()
    max_ee_rd_atom = field()
    max_res_rd_atom = field()
    max_qp_init_rd_atom = field()
    max_ee_init_rd_atom = field()
    atomic_caps = field("atomic_cap", show=one_of(e.ibv_atomic_cap))
    max_ee = field()
    max_rdd = field()
    max_mw = field()
    max_raw_ipv6_qps = field("max_raw_ipv6_qp")
    max_raw_ethy_qp = field()
    max_mcast_grp = field()
    max_mcast_qp_attach = field()
    max_total_mcast_qp_attach = field()
    max_ah = field()
    max_fmr = field()
    max_map_per_fmr = field()
    max_srq = field()
    max_srq_wr = field()
    max_srq_sge = field()
    max_pkeys = field()
    local_ca_ack_delay = field()
    phys_port_cnt = field()


class QueryDeviceExInput(Struct, c_type="ibv_query_device_ex_input"):
    """The input of `Context.query_device_ex`."""

    __slots__ = ()
    comp_mask = field()

    def __init__(self, comp_mask: int = 0) -> None:
        self.comp_mask = comp_mask


class ODPCaps(Struct, c_type="ibv_odp_caps"):
    """Which operations work on memory that is paged on demand."""

    __slots__ = ("_xrc_odp_caps_",)
    general_caps = field(show=bits_of(e.ibv_odp_general_caps))
    rc_odp_caps = field("per_transport_caps.rc_odp_caps", show=_odp_operations)
    uc_odp_caps = field("per_transport_caps.uc_odp_caps", show=_odp_operations)
    ud_odp_caps = field("per_transport_caps.ud_odp_caps", show=_odp_operations)

    @property
    def xrc_odp_caps(self) -> int:
        """The operations of XRC, which C keeps outside this struct."""
        return getattr(self, "_xrc_odp_caps_", 0)

    @xrc_odp_caps.setter
    def xrc_odp_caps(self, value: int) -> None:
        self._xrc_odp_caps_ = whole(value, "xrc_odp_caps", 32)


ODPCaps._shown_["xrc_odp_caps"] = _odp_operations


class RSSCaps(Struct, c_type="ibv_rss_caps"):
    """Receive-side scaling."""

    __slots__ = ()
    supported_qpts = field(show=hex, doc="Bit n stands for the QP type n.")
    max_rwq_indirection_tables = field()
    max_rwq_indirection_table_size = field()
    rx_hash_fields_mask = field(show=bits_of(e.ibv_rx_hash_fields))
    rx_hash_function = field(show=bits_of(e.ibv_rx_hash_function_flags))


class PacketPacingCaps(Struct, c_type="ibv_packet_pacing_caps"):
    """The rate limits that a QP can have, in kbit/s."""

    __slots__ = ()
    qp_rate_limit_min = field()
    qp_rate_limit_max = field()
    supported_qpts = field(show=hex, doc="Bit n stands for the QP type n.")


class PCIAtomicCaps(Struct, c_type="ibv_pci_atomic_caps"):
    """The operand sizes of atomics on the PCI bus."""

    __slots__ = ()
    fetch_add = field()
    swap = field()
    compare_swap = field()


class TMCaps(Struct, c_type="ibv_tm_caps"):
    """Tag matching."""

    __slots__ = ()
    max_rndv_hdr_size = field()
    max_num_tags = field()
    flags = field(show=bits_of(e.ibv_tm_cap_flags))
    max_ops = field()
    max_sge = field()


class CQModerationCaps(Struct, c_type="ibv_cq_moderation_caps"):
    """How long a CQ can hold an event back."""

    __slots__ = ()
    max_cq_count = field()
    max_cq_period = field()


class TSOCaps(Struct, c_type="ibv_tso_caps"):
    """TCP segmentation offload."""

    __slots__ = ()
    max_tso = field()
    supported_qpts = field(show=hex, doc="Bit n stands for the QP type n.")


class DeviceAttrEx(Struct, c_type="ibv_device_attr_ex"):
    """`DeviceAttr`, and the features that came later."""

    __slots__ = ()
    orig_attr = converted(Nested(DeviceAttr))
    comp_mask = field()
    completion_timestamp_mask = field(show=hex)
    hca_core_clock = field()
    device_cap_flags_ex = field(show=hex)
    tso_caps = converted(Nested(TSOCaps))
    pci_atomic_caps = converted(Nested(PCIAtomicCaps))
    rss_caps = converted(Nested(RSSCaps))
    max_wq_type_rq = field()
    packet_pacing_caps = converted(Nested(PacketPacingCaps))
    raw_packet_caps = field(show=bits_of(e.ibv_raw_packet_caps))
    tm_caps = converted(Nested(TMCaps))
    cq_mod_caps = converted(Nested(CQModerationCaps))
    max_dm_size = field()
    phys_port_cnt_ex = field()
    _odp_caps_ = converted(Nested(ODPCaps), "odp_caps", show=None)
    _xrc_odp_caps_ = field("xrc_odp_caps", show=None)

    @property
    def odp_caps(self) -> ODPCaps:
        """On-demand paging."""
        caps = self._odp_caps_
        caps.xrc_odp_caps = self._xrc_odp_caps_
        return caps


DeviceAttrEx._shown_["odp_caps"] = str


class PortAttr(Struct, c_type="ibv_port_attr"):
    """The state and the limits of a port."""

    __slots__ = ()
    state = field(show=words.port_state_to_str)
    max_mtu = field(show=words.translate_mtu)
    active_mtu = field(show=words.translate_mtu)
    gid_tbl_len = field()
    port_cap_flags = field(show=bits_of(e.ibv_port_cap_flags))
    max_msg_sz = field()
    bad_pkey_cntr = field()
    qkey_viol_cntr = field()
    pkey_tbl_len = field()
    lid = field()
    sm_lid = field()
    lmc = field()
    max_vl_num = field()
    sm_sl = field()
    subnet_timeout = field()
    init_type_reply = field()
    active_width = field(show=words.width_to_str)
    active_speed = field(show=words.speed_to_str)
    phys_state = field(show=words.phys_state_to_str)
    link_layer = field(show=words.translate_link_layer)
    flags = field()
    port_cap_flags2 = field(show=bits_of(e.ibv_port_cap_flags2))
    active_speed_ex = field(optional=True)


class GIDEntry(Struct, c_type="ibv_gid_entry"):
    """A filled slot of a GID table."""

    __slots__ = ()
    gid = converted(GidText())
    gid_subnet_prefix = field("gid.global.subnet_prefix", show=None)
    gid_interface_id = field("gid.global.interface_id", show=None)
    gid_index = field()
    port_num = field()
    gid_type = field(show=words.translate_gid_type)
    ndev_ifindex = field()

    def __init__(
        self,
        subnet_prefix: int = 0,
        interface_id: int = 0,
        gid_index: int = 0,
        port_num: int = 0,
        gid_type: int = 0,
        ndev_ifindex: int = 0,
    ) -> None:
        self.gid_subnet_prefix, self.gid_interface_id = subnet_prefix, interface_id
        self.gid_index, self.port_num = gid_index, port_num
        self.gid_type, self.ndev_ifindex = gid_type, ndev_ifindex

    def gid_str(self) -> str:
        """Return the GID as text."""
        return self.gid


class CompCntrCaps(Struct, c_type="verbsmith::newer::CompCntrCaps"):
    """The limits of a device's completion counters."""

    __slots__ = ()
    max_value = field(doc="The highest count, after which a counter wraps.")
    max_counters = field(doc="How many counters the device has.")
    supported_qp_attach_ops = field(show=bits_of(e.ibv_qp_attach_comp_cntr_op), doc="What it can count.")


class AsyncEvent(Struct, c_type="ibv_async_event"):
    """Something that happened outside any work request."""

    __slots__ = ("_about_",)
    _about_: tuple[Resource | None, int | None, int | None]
    event_type = field(show=words.translate_event_type)

    def __init__(self, event_type: int = 0) -> None:
        self.event_type = event_type

    @property
    def element(self) -> Resource | None:
        """The QP, CQ, SRQ or WQ that it is about, if that was made in this Context and was still open."""
        return self._subject_()[0]

    @property
    def qp_num(self) -> int | None:
        """The number of the QP that it is about, open or not."""
        return self._subject_()[1]

    @property
    def port_num(self) -> int | None:
        """The number of the port that it is about."""
        return self._subject_()[2]

    def _subject_(self) -> tuple[Resource | None, int | None, int | None]:
        return self._about_ if hasattr(self, "_about_") else (None, None, None)

    def ack(self) -> None:
        """Do nothing: an event is acknowledged as it is taken, so that a forgotten one blocks no close()."""
