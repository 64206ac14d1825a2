// Rules that steer frames to a queue pair.
// Threads: any.
// Man: ibv_create_flow(3).
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "verbsmith/counters.hpp"
#include "verbsmith/enums.hpp"
#include "verbsmith/flags.hpp"

namespace verbsmith {

/// In the order of the wire.
using MacAddress = std::array<std::uint8_t, 6>;
/// In network byte order.
using Ipv6Address = std::array<std::uint8_t, 16>;

/// Matches a field whose bits under `mask` are those of `value`. Numbers are in host byte order.
template <typename Value>
struct Match {
  /// Anything.
  constexpr Match() noexcept = default;
  /// Exactly this.
  constexpr Match(Value exactly) noexcept : value(exactly) {
    if constexpr (std::is_integral_v<Value>) {
      mask = static_cast<Value>(~Value{});
    } else {
      mask.fill(0xff);
    }
  }
  /// The bits of `masked` that are set in `bits`.
  constexpr Match(Value masked, Value bits) noexcept : value(masked), mask(bits) {}

  Value value{};  ///< bits outside the mask are ignored
  Value mask{};   ///< 0 matches anything
};

/// Matches the Ethernet header.
struct EthernetSpec {
  Match<MacAddress> dst{};            ///< the destination MAC address
  Match<MacAddress> src{};            ///< the source MAC address
  Match<std::uint16_t> ether_type{};  ///< such as 0x0800 for IPv4
  Match<std::uint16_t> vlan_tag{};    ///< the 802.1Q priority, DEI and VLAN id
};

/// Matches the IPv4 header. Older devices match only the two addresses.
struct Ipv4Spec {
  Match<std::uint32_t> src{};      ///< the source address
  Match<std::uint32_t> dst{};      ///< the destination address
  Match<std::uint8_t> protocol{};  ///< such as 17 for UDP
  Match<std::uint8_t> tos{};       ///< DSCP and ECN
  Match<std::uint8_t> ttl{};       ///< the time to live
  Match<std::uint8_t> flags{};     ///< the fragmentation flags
};

/// Matches the IPv6 header.
struct Ipv6Spec {
  Match<Ipv6Address> src{};             ///< the source address
  Match<Ipv6Address> dst{};             ///< the destination address
  Match<std::uint32_t> flow_label{};    ///< 20 bits
  Match<std::uint8_t> next_header{};    ///< such as 17 for UDP
  Match<std::uint8_t> traffic_class{};  ///< DSCP and ECN
  Match<std::uint8_t> hop_limit{};      ///< the hops that remain
};

/// Matches the TCP header.
struct TcpSpec {
  Match<std::uint16_t> src_port{};  ///< the sender's port
  Match<std::uint16_t> dst_port{};  ///< the receiver's port
};

/// Matches the UDP header.
struct UdpSpec {
  Match<std::uint16_t> src_port{};  ///< the sender's port
  Match<std::uint16_t> dst_port{};  ///< the receiver's port
};

/// Matches IPsec's ESP header.
struct EspSpec {
  Match<std::uint32_t> spi{};       ///< the security parameter index
  Match<std::uint32_t> sequence{};  ///< the sequence number
};

/// Matches the GRE header.
struct GreSpec {
  Match<std::uint16_t> flags_and_version{};  ///< the header's first 16 bits
  Match<std::uint16_t> protocol{};           ///< the EtherType of the payload
  Match<std::uint32_t> key{};                ///< the optional key field
};

/// Matches an MPLS label.
struct MplsSpec {
  Match<std::uint32_t> label{};  ///< the whole entry of the label stack
};

/// Matches the VXLAN header.
struct VxlanSpec {
  Match<std::uint32_t> tunnel_id{};  ///< the VNI, 24 bits
};

/// Puts `tag` in the `flow_tag` of each matching frame's completion.
struct TagAction {
  std::uint32_t tag = 0;  ///< `CompletionView::flow_tag` reads it
};

/// Discards each matching frame.
struct DropAction {};

/// Counts the matching frames.
struct CountAction {
  Counters counters{};  ///< must not be empty; the flow keeps them alive
};

/// One match or action of a flow rule.
class FlowSpec {
 public:
  /// Takes rdma-core's form as it is, in network byte order.
  FlowSpec(const ibv_flow_spec& native) noexcept : spec_(native) {}
  /// Converts a match or an action to rdma-core's form.
  FlowSpec(const EthernetSpec& spec) noexcept;
  FlowSpec(const Ipv4Spec& spec) noexcept;
  FlowSpec(const Ipv6Spec& spec) noexcept;
  FlowSpec(const TcpSpec& spec) noexcept;
  FlowSpec(const UdpSpec& spec) noexcept;
  FlowSpec(const EspSpec& spec) noexcept;
  FlowSpec(const GreSpec& spec) noexcept;
  FlowSpec(const MplsSpec& spec) noexcept;
  FlowSpec(const VxlanSpec& spec) noexcept;
  FlowSpec(const TagAction& action) noexcept;
  FlowSpec(const DropAction& action) noexcept;
  FlowSpec(const CountAction& action) noexcept;

  /// The same, for the packet inside a tunnel.
  [[nodiscard]] FlowSpec inner() const noexcept;
  /// In rdma-core's form.
  [[nodiscard]] const ibv_flow_spec& native() const noexcept { return spec_; }

 private:
  friend class QueuePair;

  ibv_flow_spec spec_;
  Counters counters_;
};

/// For `QueuePair::create_flow`.
struct FlowOptions {
  FlowType type = FlowType::normal;  ///< which frames the rule takes
  std::uint16_t priority = 0;        ///< the lowest number wins
  std::uint8_t port = 1;             ///< counted from 1
  /// Such as `dont_trap`, which leaves the frame to later rules too.
  FlowFlags flags = FlowFlags::none;
  std::vector<FlowSpec> specs{};  ///< a frame must match them all
};

/// A steering rule, in force until its last handle goes. `QueuePair::create_flow` makes it.
class Flow : public Handle<Flow, ibv_flow> {
 public:
  using Handle::Handle;
};

}  // namespace verbsmith
