// Rules that steer frames to a queue pair.
#pragma once

#include <array>
#include <cstdint>
#include <type_traits>
#include <vector>

#include "verbsmith/counters.hpp"
#include "verbsmith/enums.hpp"
#include "verbsmith/flags.hpp"

namespace verbsmith {

using MacAddress = std::array<std::uint8_t, 6>;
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
  constexpr Match(Value masked, Value bits) noexcept : value(masked), mask(bits) {}

  Value value{};
  Value mask{};
};

struct EthernetSpec {
  Match<MacAddress> dst{};
  Match<MacAddress> src{};
  Match<std::uint16_t> ether_type{};
  Match<std::uint16_t> vlan_tag{};
};

struct Ipv4Spec {
  Match<std::uint32_t> src{};
  Match<std::uint32_t> dst{};
  Match<std::uint8_t> protocol{};
  Match<std::uint8_t> tos{};
  Match<std::uint8_t> ttl{};
  Match<std::uint8_t> flags{};
};

struct Ipv6Spec {
  Match<Ipv6Address> src{};
  Match<Ipv6Address> dst{};
  Match<std::uint32_t> flow_label{};
  Match<std::uint8_t> next_header{};
  Match<std::uint8_t> traffic_class{};
  Match<std::uint8_t> hop_limit{};
};

struct TcpSpec {
  Match<std::uint16_t> src_port{};
  Match<std::uint16_t> dst_port{};
};

struct UdpSpec {
  Match<std::uint16_t> src_port{};
  Match<std::uint16_t> dst_port{};
};

struct EspSpec {
  Match<std::uint32_t> spi{};
  Match<std::uint32_t> sequence{};
};

struct GreSpec {
  Match<std::uint16_t> flags_and_version{};
  Match<std::uint16_t> protocol{};
  Match<std::uint32_t> key{};
};

struct MplsSpec {
  Match<std::uint32_t> label{};  ///< the whole entry of the label stack
};

struct VxlanSpec {
  Match<std::uint32_t> tunnel_id{};
};

/// Puts `tag` in the `flow_tag` of each matching frame's completion.
struct TagAction {
  std::uint32_t tag = 0;
};

struct DropAction {};

struct CountAction {
  Counters counters{};
};

/// Any of the above, or rdma-core's own form of one.
class FlowSpec {
 public:
  FlowSpec(const ibv_flow_spec& native) noexcept : spec_(native) {}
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
  [[nodiscard]] const ibv_flow_spec& native() const noexcept { return spec_; }

 private:
  friend class QueuePair;

  ibv_flow_spec spec_;
  Counters counters_;
};

struct FlowOptions {
  FlowType type = FlowType::normal;
  std::uint16_t priority = 0;  ///< the lowest number wins
  std::uint8_t port = 1;
  FlowFlags flags = FlowFlags::none;
  std::vector<FlowSpec> specs{};  ///< a frame must match them all
};

class Flow : public Handle<Flow, ibv_flow> {
 public:
  using Handle::Handle;
};

}  // namespace verbsmith
