// The one way in which transports reach the application's memory: by key, within a protection domain. Keys
// are looked up at each access, as on hardware, so a region may be deregistered while a request names it.
#pragma once

#include "soft/engine/key_table.hpp"

namespace verbsmith::soft {

class MemoryAccess {
 public:
  MemoryAccess() = default;
  MemoryAccess(const KeyTable& keys, std::uint32_t protection) noexcept
      : keys_(&keys), protection_(protection) {}

  [[nodiscard]] const KeyTable& keys() const noexcept { return *keys_; }
  [[nodiscard]] std::uint32_t protection() const noexcept { return protection_; }

  /// The memory of an SGE. Empty on a protection error.
  [[nodiscard]] Extent local(const ibv_sge& entry, unsigned rights) const noexcept {
    const Region* region = keys_->find(entry.lkey);
    if (region == nullptr || region->is_window()) return {};
    return region->extent(protection_, rights, entry.addr, entry.length);
  }

  /// The region that a peer may try to reach through the QP `qp_number`, or null.
  [[nodiscard]] const Region* remote_region(std::uint32_t key, std::uint32_t qp_number) const noexcept {
    const Region* region = keys_->find(key);
    return region != nullptr && region->serves(qp_number) ? region : nullptr;
  }

  /// The memory that a peer names. Empty on an access error.
  [[nodiscard]] Extent remote(std::uint32_t key, std::uint32_t qp_number, unsigned rights,
                              std::uint64_t address, std::uint64_t length) const noexcept {
    const Region* region = remote_region(key, qp_number);
    return region == nullptr ? Extent{} : region->extent(protection_, rights, address, length);
  }

  /// Both return false if the specification forbids the operation.
  [[nodiscard]] bool bind_window(const WindowBind& bind, std::uint32_t qp_number) const noexcept {
    Region* window = keys_->find_any_tag(bind.window_key);
    return window != nullptr && window->protection() == protection_ &&
           window->bind(bind, keys_->find(bind.region_key), qp_number);
  }

  [[nodiscard]] bool invalidate_window(std::uint32_t key) const noexcept {
    Region* window = keys_->find(key);
    return window != nullptr && window->protection() == protection_ && window->invalidate();
  }

  /// Where an SGE of an on-demand region lies, for `ibv_advise_mr`. Refuses any other.
  [[nodiscard]] std::uintptr_t address_to_prefetch(const ibv_sge& entry, bool writable) const;

 private:
  const KeyTable* keys_ = nullptr;
  std::uint32_t protection_ = 0;
};

}  // namespace verbsmith::soft
