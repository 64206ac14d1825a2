"""What a flow rule matches. A value that is given without its mask must match in every bit."""

from __future__ import annotations

from typing import ClassVar

from pyverbs import libibverbs_enums as e
from pyverbs._arguments import whole
from pyverbs._binding import converted, field
from pyverbs._codecs import BigEndian, Ipv4, Ipv6, Mac, one_of
from pyverbs.base import Struct

U32_MASK = 0xFFFFFFFF


class Spec(Struct, c_type="ibv_flow_spec"):
    """The base of all specifications, which begin with their type and size."""

    __slots__ = ()
    _type_ = field("hdr.type", show=None)
    _size_ = field("hdr.size", show=None)

    def __init__(self) -> None:
        raise NotImplementedError("Spec is only a base class")

    @property
    def size(self) -> int:
        """The size of the C struct."""
        return self._size_

    @staticmethod
    def type_to_str(spec_type: int) -> str:
        """Name an `ibv_flow_spec_type`."""
        name = e.ibv_flow_spec_type(spec_type & ~e.IBV_FLOW_SPEC_INNER).name
        return f"{name} | IBV_FLOW_SPEC_INNER" if spec_type & e.IBV_FLOW_SPEC_INNER else name

    def __str__(self) -> str:
        return f"{one_of(e.ibv_flow_spec_type)(self._type_)}\n{super().__str__()}"

    def _begin_(self, spec_type: int, is_inner: int) -> None:
        self._type_ = whole(spec_type, "spec_type", 32) | (e.IBV_FLOW_SPEC_INNER if is_inner else 0)
        self._size_ = len(self._raw_())

    def _match_(
        self, name: str, value: int | str | None, mask: int | str | None, full_mask: int | str
    ) -> None:
        if value is not None:
            setattr(self, name, value)
            setattr(self, f"{name}_mask", full_mask if mask is None else mask)


class EthSpec(Spec, c_type="ibv_flow_spec_eth"):
    """The Ethernet header."""

    __slots__ = ()
    MAC_LEN = 6
    MAC_MASK = "ff:ff:ff:ff:ff:ff"
    ZERO_MAC: ClassVar = [0] * MAC_LEN
    dst_mac = converted(Mac(), "val.dst_mac")
    dst_mac_mask = converted(Mac(), "mask.dst_mac")
    src_mac = converted(Mac(), "val.src_mac")
    src_mac_mask = converted(Mac(), "mask.src_mac")
    ether_type = converted(BigEndian(2), "val.ether_type")
    ether_type_mask = converted(BigEndian(2), "mask.ether_type")
    vlan_tag = converted(BigEndian(2), "val.vlan_tag")
    vlan_tag_mask = converted(BigEndian(2), "mask.vlan_tag")

    def __init__(
        self,
        dst_mac: str | None = None,
        dst_mac_mask: str | None = None,
        src_mac: str | None = None,
        src_mac_mask: str | None = None,
        ether_type: int | None = None,
        ether_type_mask: int | None = None,
        vlan_tag: int | None = None,
        vlan_tag_mask: int | None = None,
        is_inner: int = 0,
    ) -> None:
        self._begin_(e.IBV_FLOW_SPEC_ETH, is_inner)
        self._match_("dst_mac", dst_mac, dst_mac_mask, self.MAC_MASK)
        self._match_("src_mac", src_mac, src_mac_mask, self.MAC_MASK)
        self._match_("ether_type", ether_type, ether_type_mask, 0xFFFF)
        self._match_("vlan_tag", vlan_tag, vlan_tag_mask, 0xFFFF)


class Ipv4ExtSpec(Spec, c_type="ibv_flow_spec_ipv4_ext"):
    """The IPv4 header."""

    __slots__ = ()
    dst_ip = converted(Ipv4(), "val.dst_ip")
    dst_ip_mask = converted(Ipv4(), "mask.dst_ip")
    src_ip = converted(Ipv4(), "val.src_ip")
    src_ip_mask = converted(Ipv4(), "mask.src_ip")
    proto = field("val.proto")
    proto_mask = field("mask.proto")
    tos = field("val.tos")
    tos_mask = field("mask.tos")
    ttl = field("val.ttl")
    ttl_mask = field("mask.ttl")
    flags = field("val.flags")
    flags_mask = field("mask.flags")

    def __init__(
        self,
        dst_ip: str | None = None,
        dst_ip_mask: str | None = None,
        src_ip: str | None = None,
        src_ip_mask: str | None = None,
        proto: int | None = None,
        proto_mask: int | None = None,
        tos: int | None = None,
        tos_mask: int | None = None,
        ttl: int | None = None,
        ttl_mask: int | None = None,
        flags: int | None = None,
        flags_mask: int | None = None,
        is_inner: int = 0,
    ) -> None:
        self._begin_(e.IBV_FLOW_SPEC_IPV4_EXT, is_inner)
        self._match_("dst_ip", dst_ip, dst_ip_mask, "255.255.255.255")
        self._match_("src_ip", src_ip, src_ip_mask, "255.255.255.255")
        self._match_("proto", proto, proto_mask, 0xFF)
        self._match_("tos", tos, tos_mask, 0xFF)
        self._match_("ttl", ttl, ttl_mask, 0xFF)
        self._match_("flags", flags, flags_mask, 0xFF)


class TcpUdpSpec(Spec, c_type="ibv_flow_spec_tcp_udp"):
    """The ports of IBV_FLOW_SPEC_TCP or IBV_FLOW_SPEC_UDP."""

    __slots__ = ()
    dst_port = converted(BigEndian(2), "val.dst_port")
    dst_port_mask = converted(BigEndian(2), "mask.dst_port")
    src_port = converted(BigEndian(2), "val.src_port")
    src_port_mask = converted(BigEndian(2), "mask.src_port")

    def __init__(
        self,
        spec_type: int,
        dst_port: int | None = None,
        dst_port_mask: int | None = None,
        src_port: int | None = None,
        src_port_mask: int | None = None,
        is_inner: int = 0,
    ) -> None:
        self._begin_(spec_type, is_inner)
        self._match_("dst_port", dst_port, dst_port_mask, 0xFFFF)
        self._match_("src_port", src_port, src_port_mask, 0xFFFF)


class Ipv6Spec(Spec, c_type="ibv_flow_spec_ipv6"):
    """The IPv6 header."""

    __slots__ = ()
    EMPTY_IPV6: ClassVar = [0] * 16
    IPV6_MASK = "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff"
    FLOW_LABEL_MASK = 0xFFFFF
    dst_ip = converted(Ipv6(), "val.dst_ip")
    dst_ip_mask = converted(Ipv6(), "mask.dst_ip")
    src_ip = converted(Ipv6(), "val.src_ip")
    src_ip_mask = converted(Ipv6(), "mask.src_ip")
    flow_label = converted(BigEndian(4), "val.flow_label")
    flow_label_mask = converted(BigEndian(4), "mask.flow_label")
    next_hdr = field("val.next_hdr")
    next_hdr_mask = field("mask.next_hdr")
    traffic_class = field("val.traffic_class")
    traffic_class_mask = field("mask.traffic_class")
    hop_limit = field("val.hop_limit")
    hop_limit_mask = field("mask.hop_limit")

    def __init__(
        self,
        dst_ip: str | None = None,
        dst_ip_mask: str | None = None,
        src_ip: str | None = None,
        src_ip_mask: str | None = None,
        flow_label: int | None = None,
        flow_label_mask: int | None = None,
        next_hdr: int | None = None,
        next_hdr_mask: int | None = None,
        traffic_class: int | None = None,
        traffic_class_mask: int | None = None,
        hop_limit: int | None = None,
        hop_limit_mask: int | None = None,
        is_inner: int = 0,
    ) -> None:
        self._begin_(e.IBV_FLOW_SPEC_IPV6, is_inner)
        self._match_("dst_ip", dst_ip, dst_ip_mask, self.IPV6_MASK)
        self._match_("src_ip", src_ip, src_ip_mask, self.IPV6_MASK)
        self._match_("flow_label", flow_label, flow_label_mask, self.FLOW_LABEL_MASK)
        self._match_("next_hdr", next_hdr, next_hdr_mask, 0xFF)
        self._match_("traffic_class", traffic_class, traffic_class_mask, 0xFF)
        self._match_("hop_limit", hop_limit, hop_limit_mask, 0xFF)
