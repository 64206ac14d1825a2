// The commands of the uverbs interface that every card shares.
#pragma once

#include <span>

#include "card/uverbs/session.hpp"

namespace verbsmith::card {

struct Verb {
  static constexpr std::uint32_t extended = IB_USER_VERBS_CMD_FLAG_EXTENDED;

  /// A method, as opposed to a command that was once written.
  static constexpr std::uint64_t method(std::uint64_t object, std::uint64_t number) noexcept {
    return std::uint64_t{1} << 32 | object << 16 | number;
  }

  std::uint64_t id;
  const char* name;  ///< the call that leads to it, for the log and the fault rules
  void (*serve)(Session& session, Command& command);
  bool is_teardown = false;  ///< it still works on a device that has been removed
};

std::span<const Verb> device_verbs();
std::span<const Verb> memory_verbs();
std::span<const Verb> completion_verbs();
std::span<const Verb> queue_pair_verbs();
std::span<const Verb> receive_queue_verbs();

/// Needs the engine's lock. Throws a Refusal, and sets `name` before it might.
void serve(Session& session, Command& command, const char*& name);

}  // namespace verbsmith::card
