// A receive queue that serves many queue pairs.
#pragma once

#include <cstdint>
#include <optional>

#include "verbsmith/completion_queue.hpp"
#include "verbsmith/work_request.hpp"
#include "verbsmith/xrc_domain.hpp"

namespace verbsmith {

/// With `xrc_domain` it is an XRC SRQ, and with `max_tags` a tag-matching one. Both need `cq`.
struct SrqOptions {
  std::uint32_t max_wr = 256;
  std::uint32_t max_sge = 1;
  XrcDomain xrc_domain{};
  CompletionQueue cq{};
  std::uint32_t max_tags = 0;
  std::uint32_t max_tag_operations = 16;
  void* user_context = nullptr;
};

/// A receive for the first message whose tag, under `mask`, equals `tag`.
struct TaggedReceive {
  std::uint64_t id = 0;
  std::uint64_t tag = 0;
  std::uint64_t mask = ~std::uint64_t{0};
};

/// For a change to the list of tags, which has a completion of its own.
struct TagOptions {
  std::uint64_t id = 0;
  bool signaled = true;
  /// How many unexpected messages the program has handled, to bring the device in step.
  std::optional<std::uint32_t> unexpected_count{};
};

class SharedReceiveQueue : public Handle<SharedReceiveQueue, ibv_srq> {
 public:
  using Handle::Handle;

  [[nodiscard]] Context context() const;
  /// What XRC senders name as `remote_srq`.
  [[nodiscard]] std::uint32_t number() const;

  void post_recv(Slices local, std::uint64_t id = 0) const { post(detail::receive_request(local, id)); }
  /// Posts a chain. If one request is refused, those before it stay posted, and the error names it.
  void post(const ibv_recv_wr& first) const {
    if (detail::has_relocated_regions()) [[unlikely]]
      check_scatter(first);
    ibv_recv_wr* refused;
    const int result = ibv_post_srq_recv(checked(), const_cast<ibv_recv_wr*>(&first), &refused);
    if (result != 0) fail(result, first, refused);
  }

  [[nodiscard]] ibv_srq_attr query() const;
  /// Asks for one `srq_limit_reached` event when fewer receives than this remain.
  void set_limit(std::uint32_t limit) const;
  void resize(std::uint32_t max_wr) const;
  void modify(ibv_srq_attr attributes, int mask) const;

  /// Returns the handle by which to remove the tag.
  std::uint32_t add_tag(Slices local, const TaggedReceive& receive, const TagOptions& options = {}) const;
  void remove_tag(std::uint32_t handle, const TagOptions& options = {}) const;
  void sync_tags(const TagOptions& options) const;
  /// The device writes the handle of each added tag into its request.
  void post(ibv_ops_wr& first) const;

 private:
  /// Throws EINVAL if the provider would copy a small message to an iova.
  void check_scatter(const ibv_recv_wr& first) const;
  [[noreturn, gnu::cold]] void fail(int result, const ibv_recv_wr& first, const ibv_recv_wr* refused) const;
};

}  // namespace verbsmith
