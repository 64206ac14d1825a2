// Connected queue pairs on the driver's first device, and data to send over them.
#pragma once

#include <gtest/gtest.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>
#include <filesystem>
#include <span>
#include <string>

#include "support/errors.hpp"
#include "verbsmith/verbsmith.hpp"

namespace verbsmith::test {

using namespace std::chrono_literals;

/// For what must happen. Generous, since an emulated machine is many times slower.
constexpr auto patience = 20s;
/// For what must not.
constexpr auto moment = 50ms;

constexpr Access full_access =
    Access::local_write | Access::remote_write | Access::remote_read | Access::remote_atomic;

/// Test programs that run at the same time must not meet.
inline const int private_fabric = setenv("VERBSMITH_FABRIC", ("test-" + std::to_string(getpid())).c_str(), 0);

/// The soft device, or an emulated card: both have its network and its connection manager.
inline bool on_soft_engine() { return driver_name() == "soft" || std::getenv("VERBSMITH_CARD") != nullptr; }

/// For the few places where rxe departs from the specification; each says how.
inline bool on_rxe() { return Device::find().name().starts_with("rxe"); }

/// Bytes that differ by seed and do not repeat at any power of two.
inline std::byte pattern_byte(std::size_t index, unsigned seed) {
  return static_cast<std::byte>(index % 251 + index / 251 + seed * 37 + 1);
}

inline void fill(std::span<std::byte> bytes, unsigned seed) {
  std::size_t index = 0;
  for (std::byte& byte : bytes) byte = pattern_byte(index++, seed);
}

inline testing::AssertionResult holds(std::span<const std::byte> bytes, unsigned seed) {
  std::size_t index = 0;
  for (const std::byte byte : bytes) {
    if (byte != pattern_byte(index, seed))
      return testing::AssertionFailure() << "byte " << index << " is wrong";
    ++index;
  }
  return testing::AssertionSuccess();
}

inline bool untouched(std::span<const std::byte> bytes) {
  return std::ranges::all_of(bytes, [](std::byte byte) { return byte == std::byte{0}; });
}

inline std::ptrdiff_t open_descriptors() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/fd"), {});
}

inline RemoteSlice with_wrong_key(RemoteSlice remote) {
  remote.rkey ^= 0x55;
  return remote;
}

inline std::uint64_t word_at(const MemoryRegion& region, std::size_t offset) {
  std::uint64_t word = 0;
  std::memcpy(&word, &region.bytes()[offset], sizeof(word));
  return word;
}

struct SideOptions {
  QpOptions qp = {.capacity = {.max_send_sge = 4, .max_recv_sge = 4, .max_inline_data = 64}};
  ConnectOptions connect;
  std::size_t size = 8192;
  Access access = full_access;
};

/// One end of a connection, with a context of its own.
struct Side {
  explicit Side(const SideOptions& setup = {}, const Context& opened = Context::open())
      : context(opened),
        pd(context.create_pd()),
        memory(pd.allocate(setup.size, setup.access)),
        qp(pd.create_qp(setup.qp)) {}

  /// The next completion of each queue, failed or not.
  [[nodiscard]] Completion next_send() const { return qp.send_cq().wait(patience); }
  [[nodiscard]] Completion next_recv() const { return qp.recv_cq().wait(patience); }
  /// The same, but these throw if it failed.
  Completion sent() const { return next_send().check(); }
  Completion received() const { return next_recv().check(); }

  [[nodiscard]] std::span<std::byte> bytes(std::size_t offset, std::size_t length) const {
    return memory.bytes().subspan(offset, length);
  }

  Context context;
  ProtectionDomain pd;
  MemoryRegion memory;
  QueuePair qp;
  RemoteSlice remote;  ///< the other side's memory
};

inline void connect(const QueuePair& left, const QueuePair& right, const ConnectOptions& options = {}) {
  left.connect(right.address(), options);
  right.connect(left.address(), options);
}

inline void connect(Side& left, Side& right, const ConnectOptions& options = {}) {
  connect(left.qp, right.qp, options);
  left.remote = right.memory.remote();
  right.remote = left.memory.remote();
}

/// Two connected sides in one thread.
struct Pair {
  explicit Pair(const SideOptions& setup = {}) : Pair(setup, setup) {}
  Pair(const SideOptions& for_client, const SideOptions& for_server)
      : client(for_client), server(for_server) {
    connect(client, server, for_client.connect);
  }

  Side client;
  Side server;
};

/// Passes over other events, such as a connection's establishment.
inline AsyncEvent wait_for_event(const Context& context, EventType type) {
  const Wait wait = Wait(patience).started();
  while (true) {
    const AsyncEvent event = context.wait_event(wait);
    if (event.type() == type) return event;
  }
}

}  // namespace verbsmith::test
