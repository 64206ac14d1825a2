// CQs whose entries have EFA's own fields, and completion counters in the program's memory.
// Threads: any.
#pragma once

#include <cstdint>
#include <optional>

#include "verbsmith/completion_counter.hpp"
#include "verbsmith/efa/device.hpp"
#include "verbsmith/extended_completion_queue.hpp"

namespace verbsmith::efa {

#define VERBSMITH_EFA_FIELDS_MEMBERS(X)     \
  X(source_gid, abi::EFADV_WC_EX_WITH_SGID) \
  X(unsolicited, abi::EFADV_WC_EX_WITH_IS_UNSOLICITED)
/// What the entries of a `Cq` carry besides the CompletionFields.
/// Man: efadv_create_cq(3).
VERBSMITH_FLAGS(Fields, std::uint64_t, VERBSMITH_EFA_FIELDS_MEMBERS)

/// An extended CQ with EFA's fields. Each reader takes an entry of this CQ. Without one, it reads the entry
/// that `start_poll` or `next_poll` found last, also after `end_poll`.
/// Throws: EINVAL if the CQ was not
/// created with that field, or there is no such entry of this CQ.
/// Threads: only the one that polls.
/// Man: efadv_create_cq(3).
class Cq : public ExtendedCompletionQueue {
 public:
  Cq() noexcept = default;

  /// Who sent a received message, if this side has no address handle for it. Otherwise `slid` is that
  /// handle's `RouteAttributes::ahn`.
  [[nodiscard]] std::optional<Gid> source_gid(std::optional<CompletionView> entry = std::nullopt) const;
  /// Whether the entry is that of a write with immediate data which consumed no receive.
  [[nodiscard]] bool is_unsolicited(std::optional<CompletionView> entry = std::nullopt) const;

 private:
  friend Cq create_cq(const Context&, const ExtendedCqOptions&, Fields);
  friend Cq create_cq(const Context&, const ibv_cq_init_attr_ex&, Fields, Parents);
  Cq(ExtendedCompletionQueue cq, Fields fields) noexcept;
  [[nodiscard]] detail::VendorFields read(Fields field, std::optional<CompletionView> entry) const;

  Fields fields_ = Fields::none;
};

/// Creates a CQ as `Context::create_extended_cq` does.
/// Throws: EOPNOTSUPP for a device that is not EFA, or a field that it or the installed libefa lacks. EBADF
/// if `context` is empty, or the driver's errno if it refuses.
/// Man: efadv_create_cq(3).
[[nodiscard]] Cq create_cq(const Context& context, const ExtendedCqOptions& options, Fields fields);
[[nodiscard]] Cq create_cq(const Context& context, const ibv_cq_init_attr_ex& attributes, Fields fields,
                           Parents parents);

/// `efadv_cq_attr`: a CQ, for a program that reads its entries itself.
/// Man: efadv_query_cq(3).
struct CqLayout {
  std::uint64_t comp_mask;    ///< 0
  std::uint8_t* buffer;       ///< the ring, valid while the CQ lives
  std::uint32_t entry_size;   ///< in bytes
  std::uint32_t num_entries;  ///< a power of two
  std::uint32_t* doorbell;    ///< null if the device has none for it
};

/// Where any CQ of an EFA device lies.
/// Throws: as `query_device`.
/// Man: efadv_query_cq(3).
[[nodiscard]] CqLayout query_cq(const CompletionQueue& cq);

/// Where the device keeps the two counts of a counter. libefa finds a place for one that is null.
/// Man: efadv_create_comp_cntr(3).
struct CounterMemory {
  std::uint64_t* completions = nullptr;  ///< of what succeeded
  std::uint64_t* errors = nullptr;       ///< of what failed
};

/// A completion counter whose counts a program can read without a call. `parents` should hold their memory.
/// Throws: as `query_device`.
/// Man: efadv_create_comp_cntr(3).
[[nodiscard]] CompletionCounter create_completion_counter(const Context& context, const CounterMemory& memory,
                                                          newer::CompCntrInitAttr attributes = {},
                                                          Parents parents = {});

}  // namespace verbsmith::efa
