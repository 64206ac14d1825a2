// What is known of the host of one other process. Each answer costs system calls only the first time.
#pragma once

#include <algorithm>
#include <utility>
#include <vector>

#include "soft/fabric/hosts.hpp"
#include "soft/wire/gid.hpp"

namespace verbsmith::soft {

/// Its members throw a Refusal.
class PeerHost {
 public:
  explicit PeerHost(std::uint32_t slot) noexcept : slot_(slot) {}
  /// For this process itself.
  PeerHost() noexcept : is_this_host_(true) {}

  /// Makes no system call.
  [[nodiscard]] bool is_known_as_this_host() const noexcept { return is_this_host_.value_or(false); }

  [[nodiscard]] bool is_this_host() {
    if (!is_this_host_) is_this_host_ = is_on_this_host(slot_);
    return *is_this_host_;
  }

  [[nodiscard]] bool has(const Engine& engine, const ibv_gid& address) {
    constexpr std::size_t most_answers = 64;
    const auto known =
        std::ranges::find_if(answers_, [&](const auto& each) { return same_gid(each.first, address); });
    if (known != answers_.end()) return known->second;
    const bool answer =
        is_this_host() ? ThisHost::get().has(address) : other_process_has(engine, slot_, address);
    if (answers_.size() == most_answers) answers_.clear();
    answers_.emplace_back(address, answer);
    return answer;
  }

 private:
  std::uint32_t slot_ = 0;
  std::optional<bool> is_this_host_;
  std::vector<std::pair<ibv_gid, bool>> answers_;
};

}  // namespace verbsmith::soft
