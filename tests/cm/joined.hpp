// What the tests of Peer share.
#pragma once

#include <random>

#include "cm/peers.hpp"

namespace verbsmith::test {

using End = verbsmith::Peer;

constexpr std::size_t mib = std::size_t{1} << 20;

inline Message noise(std::size_t size) {
  Message bytes(size);
  std::minstd_rand random(size + 1);
  for (std::size_t index = 0; index < size; index += 1 + index / 4096) bytes[index] = std::byte(random());
  return bytes;
}

struct Joined {
  explicit Joined(const PeerOptions& for_near = {}, const PeerOptions& for_far = {})
      : server(listen(own_host(), 0, for_far)) {
    const auto accepting = in_thread([&] { far = server.accept(patience); });
    near = verbsmith::connect(own_host(), server.port(), for_near, patience);
  }

  /// Returns once all that `near` has posted has reached `far`, which has not been called.
  void flush() const { static_cast<void>(near.read(far.expose_read_only("flush"), patience)); }

  Server server;
  End near;
  End far;
};

/// Polls both until the first is done, so that one thread can play both sides.
inline Operation& drive(Operation& operation, Operation& other) {
  for (const Wait limit = Wait(patience).started(); !operation.poll(); std::this_thread::yield()) {
    static_cast<void>(other.poll());
    if (limit.expired()) throw std::runtime_error("the operation never finished");
  }
  return operation;
}

}  // namespace verbsmith::test
