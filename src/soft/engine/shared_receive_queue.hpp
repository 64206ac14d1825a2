// An SRQ: basic, XRC or tag-matching.
#pragma once

#include <optional>

#include "soft/engine/tag_list.hpp"

namespace verbsmith::soft {

class Srq final : public Usable, private Timer {
 public:
  struct Options {
    ibv_srq_type type = IBV_SRQT_BASIC;
    const Domain* domain = nullptr;
    Cq* cq = nullptr;                               ///< for XRC and tag matching
    std::shared_ptr<const XrcDomain> xrc_domain{};  ///< for XRC
    ibv_tm_cap tags{};                              ///< for tag matching
  };

  /// Refuses a type that the device does not have.
  static void check_type(const Device& device, ibv_srq_type type);

  /// Refuses a type or a size that the device does not have. Needs no lock.
  static ReceiveQueue::Storage allocate(const Device& device, const Options& options,
                                        const ibv_srq_attr& size, const Allocator& allocator);

  /// Takes the memory out of `storage`, unless it refuses. For XRC the engine must have its slot.
  Srq(Context& context, const Options& options, ReceiveQueue::Storage& storage, EventListener& listener);
  Srq(const Srq&) = delete;
  Srq& operator=(const Srq&) = delete;
  ~Srq() override { stop_receiving(); }

  /// Storage for `modify`. Needs no lock.
  [[nodiscard]] ReceiveQueue::Storage allocate_resized(std::uint32_t depth, const Allocator& allocator) const;

  /// Changes what is given. The old memory is left in `resized`.
  void modify(ReceiveQueue::Storage* resized, std::optional<std::uint32_t> limit);
  [[nodiscard]] ibv_srq_attr query() const noexcept { return {queue_.depth(), queue_.max_entries(), limit_}; }

  /// Gives up its number, by which XRC requests find it.
  void stop_receiving() noexcept { engine_.xrc_srqs().remove(number_, *this); }
  /// Removes its completions, and returns its memory.
  [[nodiscard]] QueueMemory retire() noexcept;

  /// As `ibv_post_srq_recv`.
  int post(ibv_recv_wr* request, ibv_recv_wr** bad) noexcept {
    const int error = queue_.post(request, bad, "ibv_post_srq_recv");
    if (queue_.has_waiters() && !is_running()) [[unlikely]] {
      watch_waiters();
    }
    return error;
  }

  /// Takes a receive, and raises the limit event if that was the one.
  bool take(Receive& receive) noexcept {
    if (!queue_.take(receive)) return false;
    if (queue_.size() < limit_ && queue_.refill() < limit_) [[unlikely]] {
      limit_ = 0;
      listener_.on_event(IBV_EVENT_SRQ_LIMIT_REACHED);
    }
    return true;
  }

  /// True if a receive can be taken from `queue` with nothing more to do.
  [[nodiscard]] bool is_plain_queue() const noexcept { return !cq_ && queue_.size() > limit_; }

  [[nodiscard]] ReceiveQueue& queue() noexcept { return queue_; }
  /// Null for a basic SRQ, whose completions go to the CQ of the QP.
  [[nodiscard]] Cq* cq() const noexcept { return cq_.get(); }
  /// Null unless it matches tags.
  [[nodiscard]] TagList* tags() noexcept { return tags_ ? &*tags_ : nullptr; }
  /// Null unless it is an XRC SRQ, which alone has a number.
  [[nodiscard]] const XrcDomain* xrc_domain() const noexcept { return xrc_domain_.get(); }
  [[nodiscard]] std::uint32_t number() const noexcept { return number_; }
  [[nodiscard]] const std::shared_ptr<const XrcDomain>& shared_xrc_domain() const noexcept {
    return xrc_domain_;
  }
  [[nodiscard]] const Device& device() const noexcept { return device_; }
  [[nodiscard]] std::uint32_t handle() const noexcept { return handle_; }

 private:
  void watch_waiters() noexcept;
  std::optional<Time> on_tick(Time now) noexcept override;

  ReceiveQueue queue_;
  std::uint32_t limit_ = 0;
  std::uint32_t number_ = 0;
  Time waiters_deadline_ = 0;
  Use<Cq*> cq_;
  std::optional<TagList> tags_;
  std::shared_ptr<const XrcDomain> xrc_domain_;
  Engine& engine_;
  const Device& device_;
  EventListener& listener_;
  Quota quota_;
  DomainUse domain_;
  std::uint32_t handle_ = engine_.new_handle();
  ListHook<Srq> engine_hook_{this, engine_.srqs()};
};

}  // namespace verbsmith::soft
