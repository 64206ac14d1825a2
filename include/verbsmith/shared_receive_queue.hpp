// A receive queue that serves many queue pairs.
#pragma once

#include <cstdint>
#include <optional>

#include "verbsmith/completion_queue.hpp"
#include "verbsmith/work_request.hpp"
#include "verbsmith/xrc_domain.hpp"

namespace verbsmith {

/// With `xrc_domain` it is an XRC SRQ, and with `max_tags` a tag-matching one. Both need `cq`.
/// Man: ibv_create_srq_ex(3).
struct SrqOptions {
  std::uint32_t max_wr = 256;             ///< receives that it holds
  std::uint32_t max_sge = 1;              ///< slices in one receive
  XrcDomain xrc_domain{};                 ///< the domain whose QPs deliver to it
  CompletionQueue cq{};                   ///< gets the completions of an XRC or tag-matching SRQ
  std::uint32_t max_tags = 0;             ///< tagged receives that it holds
  std::uint32_t max_tag_operations = 16;  ///< changes to the list of tags that may be outstanding
  void* user_context = nullptr;           ///< stored in `srq_context`, which the library never reads
};

/// A receive for the first message whose tag, under `mask`, equals `tag`.
struct TaggedReceive {
  std::uint64_t id = 0;                    ///< comes back in the receive's completion
  std::uint64_t tag = 0;                   ///< compared with a message's masked tag
  std::uint64_t mask = ~std::uint64_t{0};  ///< the bits of a message's tag that count
};

/// For a change to the list of tags, which has a completion of its own.
struct TagOptions {
  std::uint64_t id = 0;  ///< comes back in that completion
  bool signaled = true;  ///< whether a change that succeeds has a completion
  /// How many unexpected messages the program has handled, to bring the device in step.
  std::optional<std::uint32_t> unexpected_count{};
};

/// An SRQ, which `ProtectionDomain::create_srq` makes.
/// Threads: any, but one at a time in a thread domain.
/// Man: ibv_create_srq(3).
class SharedReceiveQueue : public Handle<SharedReceiveQueue, ibv_srq> {
 public:
  SharedReceiveQueue() noexcept = default;
  explicit SharedReceiveQueue(std::shared_ptr<detail::Resource> resource) noexcept;

  /// The context that created it.
  [[nodiscard]] Context context() const;
  /// What XRC senders name as `remote_srq`. Only an XRC SRQ has one.
  /// Man: ibv_get_srq_num(3).
  [[nodiscard]] std::uint32_t number() const;

  /// Posts one receive, for whichever QP gets the next message.
  /// Throws: PostError if the device refuses it, with ENOMEM for a full queue.
  /// Man: ibv_post_srq_recv(3).
  void post_recv(Slices local, std::uint64_t id = 0) const { post(detail::receive_request(local, id)); }
  /// Posts a chain of receives. If one is refused, those before it stay posted.
  /// Throws: PostError, with the position of that request.
  /// Man: ibv_post_srq_recv(3).
  void post(const ibv_recv_wr& first) const {
    ibv_recv_wr* refused;
    const int result = hand_over(first, refused);
    if (result != 0) fail(result, first, refused);
  }
  /// Like `post_recv`, but returns false if the queue is full.
  /// Throws: PostError if the device refuses it for another reason.
  /// Man: ibv_post_srq_recv(3).
  [[nodiscard]] bool try_post_recv(Slices local, std::uint64_t id = 0) const {
    return try_post(detail::receive_request(local, id)).all;
  }
  /// Posts as many of a chain of receives as the queue has room for.
  /// Throws: PostError if the device refuses one for another reason.
  /// Man: ibv_post_srq_recv(3).
  Posted try_post(const ibv_recv_wr& first) const {
    ibv_recv_wr* refused;
    const int result = hand_over(first, refused);
    return result == 0 ? detail::all_of_chain(first) : stop_if_full(result, first, refused);
  }

  /// Its capacity and its limit.
  /// Man: ibv_query_srq(3).
  [[nodiscard]] ibv_srq_attr query() const;
  /// Asks for one `srq_limit_reached` event when fewer receives than this remain. It must not exceed
  /// `max_wr`.
  /// Man: ibv_modify_srq(3).
  void set_limit(std::uint32_t limit) const;
  /// Makes room for `max_wr` receives. It needs `DeviceFeatures::srq_resize`.
  /// Man: ibv_modify_srq(3).
  void resize(std::uint32_t max_wr) const;
  /// Sets the size, the limit or both: `mask` holds ibv_srq_attr_mask bits.
  /// Man: ibv_modify_srq(3).
  void modify(ibv_srq_attr attributes, int mask) const;

  /// Posts a tagged receive to a tag-matching SRQ. Returns the handle by which to remove the tag.
  /// Throws: PostError if the device refuses it, with ENOMEM for a full list.
  /// Man: ibv_post_srq_ops(3).
  std::uint32_t add_tag(Slices local, const TaggedReceive& receive, const TagOptions& options = {}) const;
  /// Takes back a tagged receive. If it has been matched already, the completion reports an error.
  /// Throws: PostError if the device refuses it.
  /// Man: ibv_post_srq_ops(3).
  void remove_tag(std::uint32_t handle, const TagOptions& options = {}) const;
  /// Tells the device the options' `unexpected_count`, and changes no tag.
  /// Throws: PostError if the device refuses it.
  /// Man: ibv_post_srq_ops(3).
  void sync_tags(const TagOptions& options) const;
  /// Posts a chain of changes to the list of tags. The device writes the handle of each added tag into its
  /// request.
  /// Throws: PostError, with the position of the refused request.
  /// Man: ibv_post_srq_ops(3).
  void post(ibv_ops_wr& first) const;

 private:
  int hand_over(const ibv_recv_wr& first, ibv_recv_wr*& refused) const {
    if (detail::has_relocated_regions()) [[unlikely]]
      check_scatter(first);
    checked();
    return ibv_post_srq_recv(posted_to_, const_cast<ibv_recv_wr*>(&first), &refused);
  }
  /// Throws unless the queue was merely full.
  Posted stop_if_full(int result, const ibv_recv_wr& first, const ibv_recv_wr* refused) const;
  /// Throws EINVAL if the provider would copy a small message to an iova.
  void check_scatter(const ibv_recv_wr& first) const;
  [[noreturn, gnu::cold]] void fail(int result, const ibv_recv_wr& first, const ibv_recv_wr* refused) const;

  ibv_srq* posted_to_ = nullptr;  ///< `native()`, or its stand-in on mlx5's direct data path
};

}  // namespace verbsmith
