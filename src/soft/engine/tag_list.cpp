#include "soft/engine/tag_list.hpp"

namespace verbsmith::soft {

TagList::TagList(std::uint32_t max_tags, std::uint32_t max_operations, std::uint32_t max_entries)
    : max_tags_(max_tags), max_operations_(max_operations), max_entries_(max_entries) {
  tags_.reserve(max_tags);
}

int TagList::post(ibv_ops_wr* operation, ibv_ops_wr** bad, Cq& cq) noexcept {
  for (; operation != nullptr; operation = operation->next) {
    if (const int error = errno_result("ibv_post_srq_ops", [&] { run(*operation, cq); })) {
      *bad = operation;
      return error;
    }
  }
  return 0;
}

void TagList::run(ibv_ops_wr& operation, Cq& cq) {
  if ((operation.flags & ~(IBV_OPS_SIGNALED | IBV_OPS_TM_SYNC)) != 0) {
    refuse(EINVAL, "the flags {:#x} of a tag operation are not all known", operation.flags);
  }
  if (operations_unpolled_ >= max_operations_) {
    refuse(ENOMEM, "the queue of tag operations is full: {} await a poll", max_operations_);
  }
  Completion completion{
      .plain = {.wr_id = operation.wr_id}, .slots_in_use = &operations_unpolled_, .slots = 1};
  switch (operation.opcode) {
    case IBV_WR_TAG_ADD:
      add(operation);
      completion.plain.opcode = IBV_WC_TM_ADD;
      break;
    case IBV_WR_TAG_DEL:
      // It fails if a message has taken the tag meanwhile.
      if (std::erase_if(tags_, [&](const Tag& tag) { return tag.handle == operation.tm.handle; }) == 0) {
        completion.plain.status = IBV_WC_TM_ERR;
      }
      completion.plain.opcode = IBV_WC_TM_DEL;
      break;
    case IBV_WR_TAG_SYNC: completion.plain.opcode = IBV_WC_TM_SYNC; break;
    default: refuse(EINVAL, "{} is not a tag operation", static_cast<int>(operation.opcode));
  }

  if ((operation.flags & IBV_OPS_TM_SYNC) != 0) unexpected_seen_ = operation.tm.unexpected_cnt;
  if (in_step()) {
    for (auto tag = tags_.rbegin(); tag != tags_.rend() && !tag->active; ++tag) tag->active = true;
  } else {
    completion.plain.wc_flags = IBV_WC_TM_SYNC_REQ;
  }
  if ((operation.flags & IBV_OPS_SIGNALED) != 0 || completion.plain.status != IBV_WC_SUCCESS) {
    ++operations_unpolled_;
    cq.push(completion);
  }
}

void TagList::add(ibv_ops_wr& operation) {
  const auto& wanted = operation.tm.add;
  if (static_cast<std::uint32_t>(wanted.num_sge) > max_entries_) {
    refuse(EINVAL, "num_sge is {}, and a tagged receive allows {}", wanted.num_sge, max_entries_);
  }
  if (tags_.size() == max_tags_) refuse(ENOMEM, "the tag list is full: max_num_tags is {}", max_tags_);
  operation.tm.handle = ++last_handle_;
  tags_.push_back({.tag = wanted.tag,
                   .mask = wanted.mask,
                   .receive_id = wanted.recv_wr_id,
                   .entry = wanted.num_sge == 0 ? ibv_sge{} : *wanted.sg_list,
                   .handle = last_handle_,
                   .active = false});
}

const TagList::Tag* TagList::match(std::uint64_t tag) const noexcept {
  for (const auto& candidate : tags_) {
    if (candidate.active && (tag & candidate.mask) == (candidate.tag & candidate.mask)) return &candidate;
  }
  return nullptr;
}

void TagList::remove(const Tag& tag) noexcept { tags_.erase(tags_.begin() + (&tag - tags_.data())); }

}  // namespace verbsmith::soft
