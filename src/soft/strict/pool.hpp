// Objects that are used again without being destroyed, so that the data path does not allocate.
#pragma once

#include <deque>

namespace verbsmith::soft::strict {

/// It keeps as many as were ever in use at once. `Object` has a member `next_unused`.
template <typename Object>
class Pool {
 public:
  /// As it was given back, or new.
  Object& take() {
    if (unused_ == nullptr) [[unlikely]] {
      return make();
    }
    Object& object = *unused_;
    unused_ = object.next_unused;
    return object;
  }

  void give_back(Object& object) noexcept {
    object.next_unused = unused_;
    unused_ = &object;
  }

 private:
  [[gnu::noinline]] Object& make() { return objects_.emplace_back(); }

  Object* unused_ = nullptr;
  std::deque<Object> objects_;
};

}  // namespace verbsmith::soft::strict
