// Failures to rehearse on the soft device.
#pragma once

#include <cstdint>
#include <string_view>
#include <utility>

namespace verbsmith {

/// Fault rules that are in force in this process for as long as the object lives. docs/faults.md lists them.
///
///     const Faults lossy("drop:rate=0.05 duplicate:rate=0.05", 42);
///
/// Threads: any.
/// Man: none.
class [[nodiscard]] Faults {
 public:
  Faults() noexcept = default;
  /// Puts `rules` in force. `seed` seeds their random choices.
  /// Throws: EINVAL for a bad rule, and EOPNOTSUPP on any driver but the soft one.
  explicit Faults(std::string_view rules, std::uint64_t seed = 0);
  Faults(Faults&& other) noexcept : id_(std::exchange(other.id_, 0)), final_hits_(other.final_hits_) {}
  Faults& operator=(Faults&& other) noexcept;
  ~Faults() { close(); }

  /// How often the rules have struck. After `close` it keeps its last value.
  [[nodiscard]] std::uint64_t hits() const noexcept;

  /// Lifts the rules: ports come up again, and a removed device can be opened anew. Harmless when repeated.
  /// Threads: one, while no other uses this object.
  void close() noexcept;

 private:
  std::uint64_t id_ = 0;
  std::uint64_t final_hits_ = 0;
};

}  // namespace verbsmith
