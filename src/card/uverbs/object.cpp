#include "card/uverbs/object.hpp"

#include <deque>

#include "card/uverbs/session.hpp"

namespace verbsmith::card {
namespace {

/// Its blocks never move, so that a reader needs no lock.
class HandleTable {
 public:
  std::uint32_t add(Object& object) {
    std::uint32_t handle = next_;
    // A handle waits for a while before it is used again, so that a stale one is refused.
    if (free_.size() > block_size) {
      handle = free_.front();
      free_.pop_front();
    } else {
      if (handle == block_size * block_size) refuse(ENOMEM, "the card has its limit of {} objects", handle);
      if (blocks_[handle / block_size] == nullptr) blocks_[handle / block_size] = new Block{};
      ++next_;
    }
    entry(handle) = &object;
    return handle;
  }

  void remove(std::uint32_t handle) noexcept {
    entry(handle) = nullptr;
    errno_result([&] { free_.push_back(handle); });
  }

  [[nodiscard]] Object* find(std::uint32_t handle) const noexcept {
    return handle / block_size < block_size && blocks_[handle / block_size] != nullptr ? entry(handle).load()
                                                                                       : nullptr;
  }

 private:
  static constexpr std::uint32_t block_size = 1 << 12;
  using Block = std::array<std::atomic<Object*>, block_size>;

  [[nodiscard]] std::atomic<Object*>& entry(std::uint32_t handle) const noexcept {
    return (*blocks_[handle / block_size].load())[handle % block_size];
  }

  std::array<std::atomic<Block*>, block_size> blocks_{};
  std::deque<std::uint32_t> free_;
  std::uint32_t next_ = 1;
};

HandleTable& handle_table() {
  // Never destroyed, like the runtime.
  static auto& table = *new HandleTable;
  return table;
}

std::uint64_t objects_made = 0;

}  // namespace

Object::Object(Session& session, std::uint64_t user_handle)
    : session_(session),
      handle_(handle_table().add(*this)),
      user_handle_(user_handle),
      serial_(++objects_made) {}

Object::~Object() { handle_table().remove(handle_); }

Object* Object::at(std::uint32_t handle) noexcept { return handle_table().find(handle); }

void Object::report(ibv_event_type event) noexcept {
  if (user_handle_ == 0) return;
  ++events_;
  session_.events().push(ib_uverbs_async_event_desc{.element = user_handle_, .event_type = event});
}

std::uint32_t Object::withdraw_events() noexcept {
  const std::uint64_t name = std::exchange(user_handle_, 0);
  return events_ == 0 ? 0 : events_ - std::min(events_, session_.events().withdraw(name));
}

}  // namespace verbsmith::card
