// What a memory key stands for: a registered region, a window onto one, or pieces of several.
#pragma once

#include <optional>

#include "soft/engine/checker.hpp"
#include "soft/engine/device_memory.hpp"
#include "soft/engine/domain.hpp"
#include "soft/engine/indirect_layout.hpp"
#include "soft/os/user_memory.hpp"

namespace verbsmith::soft {

/// What a DMA handle stands for. No region depends on its hints, but each that names it keeps it in use.
class DmaHints : public Usable {};

/// What is to change in an indirect key.
struct IndirectChange {
  std::optional<bool> is_free{};  ///< a free key allows nothing
  std::optional<std::uint8_t> tag{};
  std::optional<std::uint64_t> start{};
  std::optional<std::uint64_t> length{};
  unsigned access = 0;
  unsigned access_mask = 0;  ///< the rights that `access` decides
  std::optional<std::vector<IndirectLayout::Piece>> pieces{};
  std::uint64_t rounds = 1;  ///< with `pieces`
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

class Region final : public Shareable {
 public:
  enum class Kind : std::uint8_t { memory, indirect, window_type_1, window_type_2 };

  /// A range of this process's memory that may be registered.
  class Range {
   public:
    /// Refuses one that may not. It faults the pages in, which takes long, so it needs no lock.
    Range(const Device& device, std::uintptr_t address, std::size_t length, std::uint64_t iova,
          unsigned access);
    /// The same for part of a dma-buf, which it maps.
    Range(const Device& device, int descriptor, std::uint64_t offset, std::size_t length, std::uint64_t iova,
          unsigned access);

   private:
    friend class Region;

    void check_length(const Device& device) const;

    std::uintptr_t address_;
    std::size_t length_;
    std::uint64_t iova_;
    unsigned access_;
    DmaBufPages dma_buf_;
  };

  static std::shared_ptr<Region> register_memory(Context& context, const Domain& domain, const Range& range,
                                                 DmaHints* hints = nullptr);
  static std::shared_ptr<Region> register_device_memory(Context& context, const Domain& domain,
                                                        const DeviceMemory& memory, std::uint64_t offset,
                                                        std::size_t length, unsigned access);
  static std::shared_ptr<Region> allocate_window(Context& context, const Domain& domain, ibv_mw_type type);
  /// It is free, until `change` says otherwise.
  static std::shared_ptr<Region> allocate_indirect(Context& context, const Domain& domain);

  Region(Engine& engine, Kind kind) noexcept : kind_(kind), engine_(engine) {}
  ~Region() override { revoke(); }

  /// Gives it a new range, and a new domain unless that is empty. The key stays. `keeps_pages` says that the
  /// program has not asked for a new translation, so that a card would go on with the pages that it pinned.
  void reregister(const Range& range, DomainUse domain, bool keeps_pages);

  /// For a window. `region` may be null. False if the specification forbids the bind.
  bool bind(const WindowBind& bind, Region* region, std::uint32_t qp_number) noexcept;
  void unbind() noexcept;

  /// For an indirect key.
  void change(IndirectChange change);
  /// Makes a window of type 2 or an indirect key allow nothing. False for any other.
  bool invalidate() noexcept;

  [[nodiscard]] Kind kind() const noexcept { return kind_; }
  [[nodiscard]] std::uint32_t key() const noexcept { return key_; }
  [[nodiscard]] std::uint32_t protection() const noexcept { return domain_ ? domain_->protection() : 0; }
  [[nodiscard]] unsigned access() const noexcept { return access_; }
  [[nodiscard]] bool allows(unsigned rights) const noexcept { return (access_ & rights) == rights; }
  /// The address that work requests give for the first byte.
  [[nodiscard]] std::uint64_t start() const noexcept { return start_; }
  [[nodiscard]] std::uint64_t length() const noexcept { return length_; }
  /// Where the byte at an address that it covers lies.
  [[nodiscard]] std::uintptr_t memory_at(std::uint64_t address) const noexcept {
    return memory_ + (address - start_);
  }
  [[nodiscard]] bool is_window() const noexcept { return kind_ > Kind::indirect; }
  [[nodiscard]] bool is_bound() const noexcept { return is_window() && backing_; }
  /// True for a window or an indirect key that stands for nothing at present.
  [[nodiscard]] bool is_free() const noexcept {
    return is_window() ? !backing_ : protection_ == no_protection;
  }
  [[nodiscard]] bool is_on_device() const noexcept { return is_on_device_; }
  [[nodiscard]] bool is_in_dma_buf() const noexcept { return dma_buf_.start != nullptr; }

  /// A window of type 2 serves only the QP that bound it.
  [[nodiscard]] bool serves(std::uint32_t qp_number) const noexcept {
    return kind_ != Kind::window_type_2 || bound_by_ == qp_number;
  }

  [[nodiscard]] bool covers(std::uint64_t address, std::uint64_t size) const noexcept {
    return address >= start_ && address - start_ <= length_ && size <= length_ - (address - start_);
  }

  /// Null unless the engine has a checker, and this is registered memory.
  [[nodiscard]] RegionCheck* check() const noexcept { return check_.get(); }
  /// For memory of the device's own.
  void stop_checking() noexcept;

  /// Empty unless it has this protection, has all the rights, and covers the range.
  [[nodiscard]] Extent extent(std::uint32_t protection, unsigned rights, std::uint64_t address,
                              std::uint64_t size) const noexcept {
    if (protection_ != protection || !allows(rights) || !covers(address, size)) return {};
    return {reinterpret_cast<std::byte*>(memory_at(address)), mapping_};
  }

 private:
  static constexpr std::uint32_t no_protection = ~0U;

  void set_range(const Range& range) noexcept;
  void start_checking();
  void use_plain_mapping() noexcept;
  /// Gives a new region its key and its handle.
  static std::shared_ptr<Region> enrol(std::shared_ptr<Region> region, Context& context,
                                       const Domain& domain);
  [[nodiscard]] bool may_carry(const WindowBind& bind, std::uint32_t protection) const noexcept;
  void revoke() noexcept override;

  std::uint32_t key_ = 0;
  std::uint32_t protection_ = 0;
  unsigned access_ = 0;
  Kind kind_;
  bool is_on_device_ = false;
  std::uint64_t start_ = 0;
  std::uint64_t length_ = 0;
  std::uintptr_t memory_ = 0;
  const Mapping* mapping_ = nullptr;
  std::uint32_t bound_by_ = 0;
  std::unique_ptr<IndirectLayout> layout_;
  std::unique_ptr<RegionCheck> check_;
  DmaBufPages dma_buf_;

  Engine& engine_;
  Quota quota_;
  DomainUse domain_;
  /// A window's region; or a region's device memory or DMA hints. All are of the same context.
  Use<Usable*> backing_;
};

}  // namespace verbsmith::soft
