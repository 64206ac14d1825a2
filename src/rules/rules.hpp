// What the verbs specification allows. The soft device refuses by these rules, and the library
// explains any driver's refusal by them.
#pragma once

#include <infiniband/verbs.h>

#include <cstdint>
#include <optional>
#include <string>

#include "rules/opcodes.hpp"

namespace verbsmith::rules {

/// Empty if the request is allowed. Otherwise the field, its value, and what would be right.
using Problem = std::optional<std::string>;

/// "RESET", "RTS" and so on; "unknown" for a value that is no state.
const char* qp_state_name(ibv_qp_state state) noexcept;

/// "RC", "XRC_SEND" and so on; "unknown" for a value that is no type.
const char* qp_type_name(ibv_qp_type type) noexcept;

/// `access` holds ibv_access_flags. Optional flags (IBV_ACCESS_OPTIONAL_RANGE) are always allowed.
Problem mr_access_problem(unsigned access);

Problem cq_size_problem(std::int64_t entries, const ibv_device_attr& device);

/// `own_receive_queue` is false for a QP that takes its receives from an SRQ or has none.
Problem qp_capacity_problem(const ibv_qp_cap& capacity, bool own_receive_queue,
                            const ibv_device_attr& device);

Problem srq_capacity_problem(const ibv_srq_attr& capacity, const ibv_device_attr& device);

/// The change of state itself, and attributes that `mask` lacks or must not have.
Problem qp_transition_problem(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to, int mask);

/// The bits of the mask, IBV_QP_STATE among them, that a change of state needs; 0 if there is no such change.
int required_attributes(ibv_qp_type type, ibv_qp_state from, ibv_qp_state to) noexcept;

/// The values of the attributes in `mask`, the address included. `port` is the port that the QP will use.
/// Drivers cut PSNs, QP numbers, retry counts, the RNR timer and the service level to the width of their
/// field, so any value of those is allowed.
Problem qp_attribute_problem(const ibv_qp_attr& attributes, int mask, const ibv_device_attr& device,
                             const ibv_port_attr& port);

/// The port number, RoCE's need of a global route, and the range of the GID index.
Problem address_problem(const ibv_ah_attr& address, const ibv_device_attr& device, const ibv_port_attr& port);

/// The wait that the 5-bit `min_rnr_timer` code stands for.
std::int64_t rnr_delay_ns(std::uint8_t code) noexcept;

/// The wait that a QP's `timeout` stands for; 0, which means no limit, for the code 0.
constexpr std::int64_t ack_timeout_ns(std::uint8_t code) noexcept {
  return code == 0 ? 0 : std::int64_t{4096} << code;
}

constexpr std::uint32_t mtu_bytes(ibv_mtu mtu) noexcept { return 128U << static_cast<unsigned>(mtu); }

}  // namespace verbsmith::rules
