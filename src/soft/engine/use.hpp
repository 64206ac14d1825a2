// The counting behind EBUSY and the device's limits.
#pragma once

#include <utility>

#include "soft/refusal.hpp"

namespace verbsmith::soft {

/// An object that cannot be destroyed while a Use points to it.
class Usable {
 public:
  [[nodiscard]] unsigned users() const noexcept { return users_; }

  void refuse_if_used(const char* what) const {
    if (users_ != 0) refuse(EBUSY, "the {} is still used by {} other object(s)", what, users_);
  }

 private:
  template <typename Pointer>
  friend class Use;

  unsigned users_ = 0;
};

/// A pointer that counts itself in its target.
template <typename Pointer>
class Use {
 public:
  Use() = default;
  explicit Use(Pointer target) noexcept : target_(std::move(target)) {
    if (target_) ++target_->users_;
  }
  Use(Use&& other) noexcept : target_(std::exchange(other.target_, nullptr)) {}
  Use& operator=(Use&& other) noexcept {
    std::swap(target_, other.target_);
    return *this;
  }
  ~Use() {
    if (target_) --target_->users_;
  }

  [[nodiscard]] const Pointer& get() const noexcept { return target_; }
  auto operator->() const noexcept { return &*target_; }
  auto& operator*() const noexcept { return *target_; }
  explicit operator bool() const noexcept { return target_ != nullptr; }

 private:
  Pointer target_{};
};

/// One of the objects that a device's limit allows. See Device::claim.
using Quota = Use<Usable*>;

}  // namespace verbsmith::soft
