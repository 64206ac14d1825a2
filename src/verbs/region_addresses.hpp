// What is known of the addresses in slices, for the two cases in which the CPU follows one without the device
// checking its key: inline data, and mlx5's copying of a small message out of its CQ entry.
#pragma once

#include <cstdint>
#include <optional>

#include "verbsmith/memory_region.hpp"

namespace verbsmith::detail {

/// Keeps one region on record for as long as it lives.
class AddressRecord {
 public:
  AddressRecord() = default;
  AddressRecord(const AddressRecord&) = delete;
  AddressRecord& operator=(const AddressRecord&) = delete;
  ~AddressRecord() { withdraw(); }

  void update(std::uint32_t lkey, const RegionView& view) noexcept;

 private:
  void withdraw() noexcept;

  std::optional<std::uint32_t> lkey_;
  bool relocated_ = false;
};

/// Whether the process has a region whose slices do not hold the addresses of its bytes.
bool has_relocated_regions() noexcept;

}  // namespace verbsmith::detail
