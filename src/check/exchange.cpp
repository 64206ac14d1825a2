#include "check/exchange.hpp"

#include <algorithm>
#include <random>
#include <stdexcept>

#include "support/format.hpp"
#include "verbsmith/memory_region.hpp"

namespace verbsmith::check {
namespace {

using support::format;

constexpr std::uint32_t round_trips = 100;

/// The messages that go one way. The id of a request is the number of its round.
class Direction {
 public:
  Direction(const End& from, const End& to, const MessageShape& shape)
      : from_(from),
        to_(to),
        headroom_(shape.headroom),
        slot_size_(shape.headroom + shape.largest),
        outbox_(from.pd.allocate(shape.largest)),
        inbox_(to.pd.allocate(receive_depth * slot_size_)) {
    for (std::uint32_t round = 0; round < receive_depth; ++round) post_recv(round);
  }

  void carry(std::uint32_t round, std::uint32_t message, std::size_t size) const {
    const auto sent = outbox_.bytes().first(size);
    fill_pattern(sent, message);
    from_.post_send(outbox_.slice(0, size), round);
    expect_completion(from_.next_sent(), CompletionOpcode::send, round);

    const Completion arrival = to_.next_received();
    expect_completion(arrival, CompletionOpcode::recv, round);
    if (arrival.byte_len() != headroom_ + size) {
      throw std::runtime_error(
          format("{} bytes arrived instead of {}", arrival.byte_len(), headroom_ + size));
    }
    expect_bytes(inbox_.bytes().subspan(slot(round) + headroom_, size), sent);
    post_recv(round + receive_depth);
  }

 private:
  [[nodiscard]] std::size_t slot(std::uint32_t round) const { return round % receive_depth * slot_size_; }
  void post_recv(std::uint32_t round) const { to_.post_recv(inbox_.slice(slot(round), slot_size_), round); }

  const End& from_;
  const End& to_;
  std::size_t headroom_;
  std::size_t slot_size_;
  MemoryRegion outbox_;
  MemoryRegion inbox_;
};

}  // namespace

std::string exchange(const End& client, const End& server, const MessageShape& shape) {
  const Direction out(client, server, shape);
  const Direction back(server, client, shape);
  for (std::uint32_t round = 0; round < round_trips; ++round) {
    // Each size is used twice, so that a stale message can have the right length and must show by its bytes.
    const std::size_t size = 1 + (shape.largest - 1) * (round / 2) / (round_trips / 2 - 1);
    try {
      out.carry(round, 2 * round, size);
      back.carry(round, 2 * round + 1, size);
    } catch (const std::exception& error) {
      throw std::runtime_error(format("In round trip {} of {}: {}", round + 1, round_trips, error.what()));
    }
  }
  return format("{} round trips of 1 to {} bytes", round_trips, shape.largest);
}

void fill_pattern(std::span<std::byte> bytes, std::uint32_t message) {
  std::minstd_rand random(message + 1);
  for (std::byte& byte : bytes) byte = static_cast<std::byte>(random());
}

void expect_bytes(std::span<const std::byte> found, std::span<const std::byte> expected) {
  if (found.size() != expected.size()) {
    throw std::runtime_error(format("{} bytes arrived instead of {}", found.size(), expected.size()));
  }
  const auto [wrong, right] = std::ranges::mismatch(found, expected);
  if (wrong == found.end()) return;
  throw std::runtime_error(format("byte {} of {} is {:#04x} instead of {:#04x}", wrong - found.begin(),
                                  found.size(), std::to_integer<int>(*wrong), std::to_integer<int>(*right)));
}

void expect_completion(const Completion& found, CompletionOpcode expected, std::uint64_t expected_id) {
  if (found.check().opcode() == expected && found.id() == expected_id) return;
  throw std::runtime_error(format("{} request {} completed instead of {} request {}",
                                  to_string(found.opcode()), found.id(), to_string(expected), expected_id));
}

}  // namespace verbsmith::check
