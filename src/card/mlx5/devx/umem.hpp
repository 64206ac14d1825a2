// Memory that the application has given to the card for its queues, which commands then name by a number.
#pragma once

#include "card/mlx5/devx/mailbox.hpp"
#include "card/uverbs/object.hpp"
#include "soft/os/user_memory.hpp"

namespace verbsmith::card::mlx5::devx {

class Umem final : public Object {
 public:
  static constexpr const char* kind = "umem";

  /// Refuses memory that is not there.
  Umem(Session& session, std::uint64_t address, std::uint64_t size, bool is_writable)
      : Object(session), address_(address), size_(size) {
    if (size == 0 || address + size < address)
      refuse(EINVAL, "a umem cannot have {} bytes at {:#x}", size, address);
    check_mapped(address, size, is_writable);
  }

  void check_can_be_destroyed() const override { refuse_if_used(kind); }

  /// Throws a BadCommand unless it has all of that part.
  [[nodiscard]] std::uint64_t address_of(std::uint64_t offset, std::uint64_t size, const char* what) const {
    if (offset > size_ || size > size_ - offset) {
      fail(Status::bad_parameter, "its {} needs {} bytes from byte {} on, and the umem {:#x} has {}", what,
           size, offset, handle(), size_);
    }
    return address_ + offset;
  }

 private:
  std::uint64_t address_;
  std::uint64_t size_;
};

}  // namespace verbsmith::card::mlx5::devx
