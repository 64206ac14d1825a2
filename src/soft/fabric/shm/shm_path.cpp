#include "soft/fabric/shm/shm_path.hpp"

#include "soft/engine/rc/requester_fast_path.hpp"

namespace verbsmith::soft {
namespace {

/// True if the packet gives the peer's application no completion, and so no reason to poll.
bool is_one_sided(const Header& header) noexcept {
  return header.type != PacketType::send && !header.has(Header::with_immediate) && is_request(header.type);
}

/// The link as the fast path uses it. A full ring is left to the general path.
struct FastLink {
  const FastLink* admit(Sender& /*sender*/, const Header& header) const noexcept {
    return link.has_room(header.length) ? this : nullptr;
  }
  [[nodiscard]] std::uint32_t position() const noexcept { return link.position(); }
  void flush() const noexcept { link.flush(); }

  void commit(const Header& header, const std::byte* payload) const noexcept {
    support::copy_bytes(link.payload(header.length), payload, header.length);
    link.commit(header);
    if (is_one_sided(header)) link.expect_no_poll();
  }

  Link& link;
};

}  // namespace

[[gnu::flatten]] void ShmPath::send_fast(Requester& requester) noexcept {
  FastLink fast{link_};
  requester.send_fast(fast);
}

Path* ShmPath::admit(Sender& sender, const Header& header) noexcept {
  if (!is_reliable(header.service) && link_.stalled()) return &overflow_;
  if (header.length == max_fragment && link_.has_spent_budget() && caller_.will_return()) {
    link_.defer(sender);
  } else if (link_.admit(sender, header.length)) {
    return this;
  }
  scheduler_.keep_ticking();
  return nullptr;
}

void ShmPath::commit(const Header& header, const std::byte* payload) noexcept {
  link_.store({payload, header.length});
  link_.commit(header);
  if (is_one_sided(header)) link_.expect_no_poll();
  scheduler_.queue_flush(*this);
}

void ShmPath::post(const Header& header, const std::byte* payload) noexcept {
  link_.post(header, {payload, header.length});
  scheduler_.queue_flush(*this);
}

void ShmPath::acknowledge(const Header& ack, bool is_awaited) noexcept {
  link_.acknowledge(ack, is_awaited);
  flush_soon();
}

std::uint32_t ShmPath::single_copy_size(const Header& /*next*/, std::uint32_t available,
                                        std::uint32_t rest) noexcept {
  const std::uint32_t size = usual_single_copy_size(available, rest);
  if (size == 0 || !link_.allows_single_copy()) return 0;
  if (link_.prefers_single_copy() || !caller_.has_time_to_copy(link_.is_polled())) return size;
  return link_.chosen_single_copy_size(size);
}

void ShmPath::commit_single_copy(const Header& header, const std::byte* payload, std::uint32_t key) noexcept {
  link_.commit_single_copy(header, payload, key);
  if (is_one_sided(header)) link_.expect_no_poll();
  scheduler_.queue_flush(*this);
}

}  // namespace verbsmith::soft
