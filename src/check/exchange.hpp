// Messages back and forth between two ends, with every byte and every completion checked.
#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>

#include "verbsmith/completion.hpp"
#include "verbsmith/protection_domain.hpp"

namespace verbsmith::check {

/// How many receives an end keeps posted. With a spare one, a message that arrives twice shows.
inline constexpr std::uint32_t receive_depth = 2;

/// One end, whatever its transport.
struct End {
  ProtectionDomain pd;
  std::function<void(const Slice&, std::uint64_t id)> post_send;
  std::function<void(const Slice&, std::uint64_t id)> post_recv;
  std::function<Completion()> next_sent;
  std::function<Completion()> next_received;
};

struct MessageShape {
  std::size_t largest = 16 << 10;  ///< several packets at any MTU
  std::size_t headroom = 0;        ///< what the device puts before a message
};

/// Returns what it did, in words. Throws at the first thing that is wrong.
std::string exchange(const End& client, const End& server, const MessageShape& shape = {});

/// Bytes that differ from message to message, and from place to place.
void fill_pattern(std::span<std::byte> bytes, std::uint32_t message);

/// Each throws if what was `found` is not what was `expected`.
void expect_bytes(std::span<const std::byte> found, std::span<const std::byte> expected);
void expect_completion(const Completion& found, CompletionOpcode expected, std::uint64_t expected_id);

}  // namespace verbsmith::check
