// The two sides of `verbsmith perf`.
#pragma once

#include <chrono>
#include <cstdint>
#include <string>

#include "verbsmith/cm/connection.hpp"
#include "verbsmith/memory_region.hpp"

namespace verbsmith::cli {

constexpr std::uint32_t largest_message = 1U << 30;

enum class Transfer { send, write, read };

/// What an iWARP server does about a send. Its signal is a send of the first byte, which both sides have.
enum class Answer : std::uint32_t {
  echo,
  write_back,  ///< writes a number of bytes, and signals
  count,       ///< signals after each so many sends
};

struct Measurement {
  std::size_t samples = 0;
  /// In microseconds: one way for a send or a write, there and back for a read.
  double median = 0;
  double percentile_99 = 0;
  double percentile_999 = 0;
  double slowest = 0;
  double messages_per_second = 0;
};

/// Serves one client, until it leaves.
void serve_client(const Listener& listener);
/// `options`, with what `serve_client` needs of its listener.
ConnectionOptions measuring_options(ConnectionOptions options = {});

class Meter {
 public:
  Meter(const SocketAddress& server, const ConnectionOptions& options, std::uint32_t largest_size);

  [[nodiscard]] std::string device() const;
  [[nodiscard]] const QueuePair& qp() const noexcept { return qp_; }
  /// Spends `time` on latency and as much on bandwidth. Throws if the data does not arrive intact.
  Measurement measure(Transfer transfer, std::uint32_t size, std::chrono::duration<double> time);

 private:
  using Clock = std::chrono::steady_clock;

  void post(Transfer transfer, std::uint32_t size, const SendOptions& options);
  void complete(Transfer transfer, std::uint32_t size);
  void announce(Answer answer, std::uint32_t number);
  void post_for_echo(Transfer transfer, std::uint32_t size);
  std::vector<double> time_round_trips(Transfer transfer, std::uint32_t size, Clock::duration time);
  double time_stream(Transfer transfer, std::uint32_t size, Clock::duration time);

  Connection connection_;
  QueuePair qp_;
  MemoryRegion outbox_;
  MemoryRegion inbox_;
  RemoteSlice remote_;
  bool iwarp_ = false;
  unsigned measurements_ = 0;
};

}  // namespace verbsmith::cli
