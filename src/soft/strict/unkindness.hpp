// What the specification allows a device, and the soft device otherwise spares its users. A seed decides.
#pragma once

#include <infiniband/verbs.h>

#include <random>

#include "soft/engine/path.hpp"

namespace verbsmith::soft::strict {

class Dice {
 public:
  /// Each `stream` of a seed gives other numbers.
  Dice(std::uint64_t seed, std::uint64_t stream) noexcept;

  std::uint32_t below(std::uint32_t limit) noexcept { return (generator_() >> 32) * limit >> 32; }

 private:
  std::linear_congruential_engine<std::uint64_t, 6364136223846793005U, 1442695040888963407U, 0> generator_;
};

/// Writes a packet's bytes in two parts, mostly the later one first. Aligned words stay whole.
class Scrambler {
 public:
  explicit Scrambler(std::uint64_t seed) noexcept : dice_(seed, 0) {}

  bool write(std::byte* to, Bytes from, RemotePayload* remote) noexcept;

 private:
  Dice dice_;
  std::uint64_t writes_ = 0;
};

/// For a failed completion: changes all but wr_id, status, qp_num and vendor_err.
void fill_with_garbage(ibv_wc& completion, std::uint64_t seed) noexcept;

}  // namespace verbsmith::soft::strict
