// The tagged receives of a tag-matching SRQ.
#pragma once

#include <vector>

#include "soft/engine/receive_queue.hpp"

namespace verbsmith::soft {

class TagList {
 public:
  struct Tag {
    std::uint64_t tag;
    std::uint64_t mask;
    std::uint64_t receive_id;
    ibv_sge entry;  ///< of length 0 if the receive has none
    std::uint32_t handle;
    /// A tag that was added while software had not yet seen every unexpected message must not match:
    /// one of those may be the message that it was meant for.
    bool active;
  };

  TagList(std::uint32_t max_tags, std::uint32_t max_operations, std::uint32_t max_entries);

  /// Runs a chain, as `ibv_post_srq_ops` does.
  int post(ibv_ops_wr* operation, ibv_ops_wr** bad, Cq& cq) noexcept;

  /// The oldest tag that matches, or null.
  [[nodiscard]] const Tag* match(std::uint64_t tag) const noexcept;
  void remove(const Tag& tag) noexcept;

  void count_unexpected() noexcept { ++unexpected_delivered_; }

  [[nodiscard]] bool is_source_of(const Completion& completion) const noexcept {
    return completion.slots_in_use == &operations_unpolled_;
  }

 private:
  void run(ibv_ops_wr& operation, Cq& cq);
  void add(ibv_ops_wr& operation);
  [[nodiscard]] bool in_step() const noexcept { return unexpected_seen_ == unexpected_delivered_; }

  std::vector<Tag> tags_;
  std::uint32_t max_tags_;
  std::uint32_t max_operations_;
  std::uint32_t max_entries_;  ///< 0 or 1
  std::uint32_t operations_unpolled_ = 0;
  std::uint32_t last_handle_ = 0;
  std::uint32_t unexpected_delivered_ = 0;
  std::uint32_t unexpected_seen_ = 0;
};

}  // namespace verbsmith::soft
