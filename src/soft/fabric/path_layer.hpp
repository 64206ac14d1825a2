// What a layer needs to wrap every path of another router, as fault rules and capture do.
#pragma once

#include <array>

#include "soft/engine/path.hpp"

namespace verbsmith::soft {

/// Passes each call on, so a wrapped path keeps its piggybacked ACKs and its single-copy transfers.
class ForwardingPath : public Path {
 public:
  void wrap(Path& inner, std::uint32_t slot) noexcept {
    inner_ = &inner;
    slot_ = slot;
  }

  [[nodiscard]] Path* admit(Sender& sender, const Header& header) noexcept override {
    Path* admitted = inner_->admit(sender, header);
    if (admitted == nullptr) return nullptr;
    inner_ = admitted;
    return this;
  }
  [[nodiscard]] std::byte* reserve(const Header& header) noexcept override { return inner_->reserve(header); }
  [[nodiscard]] std::uint32_t single_copy_size(const Header& next, std::uint32_t available,
                                               std::uint32_t rest) noexcept override {
    return inner_->single_copy_size(next, available, rest);
  }
  void revoke_single_copies(std::uint32_t requester) noexcept override {
    inner_->revoke_single_copies(requester);
  }
  [[nodiscard]] bool has_peer() const noexcept override { return inner_->has_peer(); }
  [[nodiscard]] std::uint32_t position() const noexcept override { return inner_->position(); }
  [[nodiscard]] bool is_peer_behind(std::uint32_t destination, std::uint32_t position,
                                    bool awaits_responses) const noexcept override {
    return inner_->is_peer_behind(destination, position, awaits_responses);
  }

  // A layer must say what it does with each way of sending.
  void post(const Header& header, const std::byte* payload) noexcept override = 0;
  void acknowledge(const Header& ack, bool is_awaited) noexcept override = 0;
  void commit_single_copy(const Header& header, const std::byte* payload,
                          std::uint32_t key) noexcept override = 0;

 protected:
  ~ForwardingPath() = default;

  [[nodiscard]] Path& inner() const noexcept { return *inner_; }
  /// A number that finds this path again, and that is different for each QP behind it. That is the QP's own,
  /// unless it is the copy of a shared one.
  [[nodiscard]] std::uint32_t hop_to(std::uint32_t destination) const noexcept {
    return slot_ << index_bits | destination % (1U << index_bits);
  }

 private:
  Path* inner_ = nullptr;
  std::uint32_t slot_ = 0;
};

/// `Wrapper` is a ForwardingPath with a member `layer`, which points to the derived class.
template <typename Derived, typename Wrapper>
class PathLayer : public Router {
 public:
  [[nodiscard]] Router& inner() const noexcept { return *inner_; }

 protected:
  ~PathLayer() = default;

  void set_inner(Router& inner) noexcept { inner_ = &inner; }

 private:
  friend Derived;
  explicit PathLayer(Router& inner) noexcept : inner_(&inner) {}

  // Nothing is cached, since the inner path goes when its peer does.
  Path& find_path(std::uint32_t number, bool may_connect) noexcept final {
    Wrapper& wrapper = wrappers_[slot_of(number)];
    wrapper.layer = static_cast<Derived*>(this);
    wrapper.wrap(may_connect ? inner_->path_to(number) : inner_->existing_path_to(number), slot_of(number));
    return wrapper;
  }

  Router* inner_;
  std::array<Wrapper, slot_count> wrappers_;
};

}  // namespace verbsmith::soft
