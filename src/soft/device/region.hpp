// What a memory key stands for: a registered region, or a window onto one.
#pragma once

#include <deque>
#include <vector>

#include "soft/device/domain.hpp"

namespace verbsmith::soft {

struct DeviceMemory final : Shareable {
  ~DeviceMemory() override { std::free(bytes); }

  void revoke() noexcept override {
    if (device != nullptr) std::exchange(device, nullptr)->device_memory_in_use -= size;
  }

  Device* device = nullptr;
  std::byte* bytes = nullptr;
  std::size_t size = 0;
};

/// What a DMA handle stands for. No region depends on its hints, but each that names it keeps it in use.
struct DmaHints {
  unsigned users = 0;
};

/// Memory that a key allowed. If it is on demand, it may be unmapped at any moment.
struct Extent {
  std::byte* data = nullptr;
  bool on_demand = false;

  explicit operator bool() const noexcept { return data != nullptr; }
};

struct Region final : Shareable, std::enable_shared_from_this<Region> {
  enum class Kind : std::uint8_t { memory, window_type_1, window_type_2 };

  ~Region() override { revoke(); }
  void revoke() noexcept override;

  [[nodiscard]] bool covers(std::uint64_t address, std::uint64_t size) const noexcept {
    return address >= start && address - start <= length && size <= length - (address - start);
  }

  /// Empty unless the region is of the domain `wanted`, has all the rights in `needed`, and covers the range.
  [[nodiscard]] Extent extent(std::uint32_t wanted, unsigned needed, std::uint64_t address,
                              std::uint64_t size) const noexcept {
    if (protection != wanted || (access & needed) != needed || !covers(address, size)) return {};
    return {reinterpret_cast<std::byte*>(memory + (address - start)), (access & IBV_ACCESS_ON_DEMAND) != 0};
  }

  void unbind() noexcept {
    Node::get().withdraw_loans(0, key);
    access = 0;
    length = 0;
    target = {};
  }

  std::uint32_t key = 0;
  std::uint32_t protection = 0;
  unsigned access = 0;
  Kind kind = Kind::memory;
  std::uint64_t start = 0;  ///< the address that work requests give for the first byte
  std::uint64_t length = 0;
  std::uintptr_t memory = 0;   ///< where that byte is
  std::uint32_t bound_by = 0;  ///< the only QP that a window of type 2 serves

  Quota quota;
  DomainUse domain;
  Use<std::shared_ptr<Region>> target;
  Use<std::shared_ptr<DeviceMemory>> device_memory;
  Use<std::shared_ptr<DmaHints>> dma_hints;
};

/// A key is an index and an 8-bit tag. One key serves as both the local and the remote one.
class KeyTable {
 public:
  static constexpr unsigned tag_bits = 8;
  static constexpr std::uint32_t tag_mask = 0xff;

  /// Needs the node's lock.
  static KeyTable& get() noexcept {
    static KeyTable* instance = nullptr;
    if (instance == nullptr) [[unlikely]] {
      instance = create();
    }
    return *instance;
  }

  /// Sets the region's key.
  void add(Region& region);
  void remove(Region& region) noexcept;

  [[nodiscard]] Region* find_any_tag(std::uint32_t key) const noexcept {
    return key >> tag_bits < regions_.size() ? regions_[key >> tag_bits] : nullptr;
  }

  [[nodiscard]] Region* find(std::uint32_t key) const noexcept {
    Region* region = find_any_tag(key);
    return region != nullptr && region->key == key ? region : nullptr;
  }

  [[nodiscard]] Extent local(const ibv_sge& entry, std::uint32_t protection, unsigned needed) const noexcept {
    const Region* region = find(entry.lkey);
    if (region == nullptr || region->kind != Region::Kind::memory) return {};
    return region->extent(protection, needed, entry.addr, entry.length);
  }

  /// The region that a peer may try to reach through the QP `qp_number`.
  [[nodiscard]] Region* remote(std::uint32_t key, std::uint32_t qp_number) const noexcept {
    Region* region = find(key);
    if (region == nullptr) return nullptr;
    return region->kind != Region::Kind::window_type_2 || region->bound_by == qp_number ? region : nullptr;
  }

 private:
  [[gnu::cold]] static KeyTable* create() noexcept;

  std::vector<Region*> regions_{nullptr};  ///< no key has the index 0
  std::deque<std::uint32_t> free_indices_;
  std::uint32_t last_tag_ = 0;
};

/// A bind as it waits in a send queue. It names both regions by key, since either may go meanwhile.
struct WindowBind {
  std::uint32_t window_key;
  std::uint32_t new_key;
  std::uint32_t region_key;
  unsigned access;
  std::uint64_t address;
  std::uint64_t length;
};

/// Both return false if the specification forbids the operation.
bool bind_window(const WindowBind& bind, std::uint32_t protection, std::uint32_t qp_number) noexcept;
bool invalidate_window(std::uint32_t key, std::uint32_t protection) noexcept;

struct Mr : ibv_mr {
  std::shared_ptr<Context> owner;
  std::shared_ptr<Region> region;
  bool is_import = false;
};

}  // namespace verbsmith::soft
