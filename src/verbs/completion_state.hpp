// What the handles of a completion channel, and of a CQ, share.
#pragma once

#include <atomic>
#include <mutex>
#include <unordered_map>

#include "verbs/bypass.hpp"
#include "verbs/mutex.hpp"
#include "verbs/resource.hpp"
#include "verbs/spin_policy.hpp"
#include "verbs/watch.hpp"
#include "verbsmith/context.hpp"
#include "verbsmith/extended_completion_queue.hpp"

namespace verbsmith::detail {

struct CompletionChannelState final : Resource {
  using Resource::Resource;

  /// Made for one CQ's `wait`, and the program has asked for no event on it.
  std::atomic<bool> serves_waits = false;
  Uninterrupted<std::mutex> mutex;
  /// Leads from an event to its CQ's handle, which leaves `cq_context` to the user.
  std::unordered_map<const ibv_cq*, std::weak_ptr<Resource>> queues;
  /// The size of `queues`, which a wait reads without the mutex.
  std::atomic<std::size_t> queue_count = 0;
};

class CqState final : public Resource {
 public:
  CqState(ibv_cq* cq, Destroy destroy, Parents parents) noexcept;
  ~CqState() override;

  /// Whether taking events from the CQ's channel robs neither the program nor another CQ.
  [[nodiscard]] bool has_channel_to_itself() const;
  void leave_channel_to_program() noexcept {
    if (channel_ != nullptr) channel_->serves_waits.store(false, std::memory_order_relaxed);
  }

  /// Whether a plain poll may wait for this thread's extended one. That may be of this very CQ, also behind a
  /// borrowed handle. Or a thread that destroys a QP of both CQs holds this one's lock, and wants the
  /// other's.
  [[nodiscard]] bool polls_must_pause() const noexcept {
    return shares_lock_ || poll.cq != nullptr || !owned();
  }

  PollState poll;
  SpinPolicy spin_policy;
  Watch watch;
  std::unique_ptr<Bypass<ibv_cq>> bypass;

 private:
  void on_shared(const std::shared_ptr<Resource>& self) override;
  int destroy() noexcept override;
  [[nodiscard]] ibv_cq* cq() const noexcept { return static_cast<ibv_cq*>(native()); }

  CompletionChannelState* channel_;  // a parent, or null
  bool shares_lock_;
};

inline bool is_unsupported(const Error& error) noexcept {
  return error.code() == std::errc::operation_not_supported;
}

/// Returns `create(channel)`, with the channel that the options ask for.
template <typename Options, typename Create>
auto create_with_channel(const Context& context, const Options& options, Create create) {
  if (options.channel || !options.own_channel) return create(options.channel);
  try {
    const CompletionChannel channel = context.create_channel();
    Internals::state<CompletionChannelState>(channel).serves_waits = true;
    return create(channel);
  } catch (const Error& error) {
    if (!is_unsupported(error)) throw;
  }
  // Some EFA devices raise no completion events, and refuse a CQ that has a channel.
  return create(CompletionChannel());
}

Problem cq_problem(const Context& context, std::int64_t entries, std::int64_t vector);

}  // namespace verbsmith::detail
