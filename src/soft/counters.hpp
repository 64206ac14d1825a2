// What a QP, and with it its port, has sent and received, and what has gone wrong.
#pragma once

#include <cstdint>

namespace verbsmith::soft {

/// Each is `X(name)`. Packets are counted as a wire would carry them, but for ACKs and NAKs, and bytes are
/// those of the payload. What is sent again counts again; what a receiver refuses does not count as received.
#define VERBSMITH_SOFT_COUNTERS(X) \
  X(sent_packets)                  \
  X(sent_bytes)                    \
  X(received_packets)              \
  X(received_bytes)                \
  X(rnr_naks_sent)                 \
  X(rnr_naks_received)             \
  X(sequence_naks_sent)            \
  X(sequence_naks_received)        \
  X(duplicate_requests)            \
  X(ack_timeouts)                  \
  X(requester_errors)              \
  X(responder_errors)

struct Counters {
#define VERBSMITH_SOFT_COUNTER(name) std::uint64_t name = 0;
  VERBSMITH_SOFT_COUNTERS(VERBSMITH_SOFT_COUNTER)

  void count_sent(std::uint32_t packets, std::uint32_t bytes) noexcept {
    sent_packets += packets;
    sent_bytes += bytes;
  }

  void count_received(std::uint32_t packets, std::uint32_t bytes) noexcept {
    received_packets += packets;
    received_bytes += bytes;
  }

  bool operator==(const Counters&) const = default;

  Counters& operator+=(const Counters& other) noexcept {
#define VERBSMITH_SOFT_COUNTER_SUM(name) name += other.name;
    VERBSMITH_SOFT_COUNTERS(VERBSMITH_SOFT_COUNTER_SUM)
    return *this;
  }
};

}  // namespace verbsmith::soft
