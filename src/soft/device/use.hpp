// The counting behind EBUSY and the device's limits. Both need the node's lock.
#pragma once

#include <utility>

#include "soft/refusal.hpp"

namespace verbsmith::soft {

/// A pointer that counts itself in its target's `users`.
template <typename Pointer>
class Use {
 public:
  Use() = default;
  explicit Use(Pointer target) noexcept : target_(std::move(target)) {
    if (target_) ++target_->users;
  }
  Use(Use&& other) noexcept : target_(std::exchange(other.target_, nullptr)) {}
  Use& operator=(Use&& other) noexcept {
    std::swap(target_, other.target_);
    return *this;
  }
  ~Use() {
    if (target_) --target_->users;
  }

  [[nodiscard]] const Pointer& get() const noexcept { return target_; }
  auto operator->() const noexcept { return &*target_; }
  auto& operator*() const noexcept { return *target_; }
  explicit operator bool() const noexcept { return target_ != nullptr; }

 private:
  Pointer target_{};
};

inline void refuse_if_used(unsigned users, const char* what) {
  if (users != 0) refuse(EBUSY, "the {} is still used by {} other object(s)", what, users);
}

/// How many objects of one kind this process has on a device.
struct Population {
  unsigned users = 0;
};

using Quota = Use<Population*>;

inline Quota claim(Population& population, long limit, const char* limit_name) {
  if (population.users >= limit) refuse(ENOMEM, "the device's {} of {} is reached", limit_name, limit);
  return Quota(&population);
}

}  // namespace verbsmith::soft
