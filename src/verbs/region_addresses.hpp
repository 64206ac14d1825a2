// What is known of the addresses in slices, for the two cases in which the CPU follows one without the device
// checking its key: inline data, and mlx5's copying of a small message out of its CQ entry.
#pragma once

#include "verbsmith/memory_region.hpp"

namespace verbsmith::detail {

/// Keeps one region on record for as long as it lives.
class AddressRecord {
 public:
  AddressRecord() = default;
  AddressRecord(const AddressRecord&) = delete;
  AddressRecord& operator=(const AddressRecord&) = delete;
  ~AddressRecord() { withdraw(); }

  void update(const ibv_mr& region, const RegionView& view) noexcept;

 private:
  friend class RegionDirectory;

  void withdraw() noexcept;

  const ibv_device* device_ = nullptr;
  std::uint64_t iova_ = 0;
  std::uint64_t size_ = 0;
  std::uint32_t lkey_ = 0;
  bool relocated_ = false;
  bool on_record_ = false;
  AddressRecord* next_ = nullptr;  ///< in its bucket of the directory
};

/// In one of 128 bytes. The usual ones have half of each.
constexpr std::uint64_t room_in_mlx5_entry = 64;

/// Throws EINVAL if a message that arrives within its CQ entry would be copied to an iova. `what` completes
/// "cannot post".
void refuse_scatter_to_iova(const ibv_context* context, const ibv_sge* entries, int count, const char* what);

}  // namespace verbsmith::detail
