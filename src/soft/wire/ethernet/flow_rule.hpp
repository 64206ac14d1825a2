// A flow steering rule, in a form that can be sent to other processes.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>

#include "soft/wire/ethernet/headers.hpp"

namespace verbsmith::soft {

/// Any bit pattern is safe to match with.
struct FlowRule {
  std::uint32_t type = IBV_FLOW_ATTR_NORMAL;  ///< An ibv_flow_attr_type.
  std::uint32_t flags = 0;                    ///< Of ibv_flow_flags.
  std::uint16_t priority = 0;
  std::uint16_t port = 0;
  FrameFields value;
  FrameFields mask;
};

/// Reads the specifications that follow `attributes` in memory. Throws a Refusal. The port is not checked.
FlowRule parse_flow(const ibv_flow_attr& attributes);

/// A sniffer and the default rule match every frame, and the multicast default every multicast frame.
bool matches(const FlowRule& rule, const FrameFields& frame) noexcept;

}  // namespace verbsmith::soft
