// Fault rules and their text: `KIND[:KEY=VALUE,...]`, several apart by spaces or semicolons.
#pragma once

#include <infiniband/verbs.h>

#include <cerrno>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace verbsmith::soft {

struct FaultRule {
  enum class Kind : std::uint8_t {
    drop,
    delay,
    duplicate,
    rnr,
    fail,
    verb,
    port_down,
    remove_device,
    partition
  };

  /// Bits for what a packet or a work request does: one for each rules::Opcode::Kind, and one for ACKs and
  /// responses.
  static constexpr unsigned send = 1, write = 2, read = 4, atomic = 8, local = 16, other = 32,
                            ack_or_response = 64;

  [[nodiscard]] bool is_outage() const {
    return kind == Kind::port_down || kind == Kind::remove_device || kind == Kind::partition;
  }

  Kind kind{};
  std::string text;  ///< as it was given

  // Which of the occasions that it counts it strikes on. With none of these: all of them, or at once.
  std::optional<double> rate;
  std::optional<std::uint64_t> nth;
  std::uint64_t count = 1;  ///< from the nth on
  std::optional<std::uint32_t> after_ms;

  // Which occasions it counts.
  unsigned operations = send | write | read | atomic | local | other;
  std::optional<std::uint32_t> qp_number;
  std::optional<ibv_gid> peer;  ///< an address of the host at the other end
  std::string device;
  std::string verb;

  // What it does.
  std::optional<std::uint32_t> ms;
  ibv_wc_status status = IBV_WC_GENERAL_ERR;
  int error = EIO;
  std::uint8_t port = 0;  ///< 0 for all
};

/// Throws a Refusal that names the rule and what is wrong with it.
std::vector<FaultRule> parse_fault_rules(std::string_view text);

/// VERBSMITH_FAULT_SEED. Refuses one that is no number.
std::uint64_t seed_from_environment();

}  // namespace verbsmith::soft
