// The receive queue of a connection. Nothing that arrives on it is trusted.
#include "cm/peer/state.hpp"
#include "support/format.hpp"

namespace verbsmith::detail {
namespace {

/// With this much unread, the peer has to wait.
constexpr std::uint64_t usual_backlog = std::uint64_t{1} << 20;

}  // namespace

void PeerState::post_receive(std::uint64_t slot) {
  qp_.post_recv(incoming_.slice(slot * slot_size_, slot_size_), slot);
}

void PeerState::take_receives() {
  std::array<Completion, wire::receive_slots> room;
  const std::span<Completion> completions = recv_cq_.poll(room);
  for (const Completion& completion : completions) {
    if (!completion.ok()) {
      note_problem(completion);
    } else if (completion.id() >= wire::receive_slots) {
      throw Error(EINVAL, "a receive was posted on the QP of a connection that manages its own");
    } else if (!heard_goodbye_) {
      // A write with immediate data reports its own length, and leaves the slot as it was.
      const std::size_t size = completion.native().opcode == IBV_WC_RECV ? completion.byte_len() : 0;
      take_fragment(incoming_.bytes().subspan(completion.id() * slot_size_, size));
    }
  }
  if (fault_ || heard_goodbye_) return;
  for (const Completion& completion : completions) post_receive(completion.id());
}

void PeerState::take_fragment(std::span<const std::byte> bytes) {
  const auto require = [&](bool condition, std::string_view garbage) {
    if (!condition) throw Error(EPROTO, support::format("{} broke the protocol: it sent {}", name_, garbage));
  };
  require(bytes.size() >= wire::Header::size, "a packet without a header");
  const auto header = wire::Header::at(bytes.data());
  credits_ += header.credits;
  require(credits_ <= wire::window, "credits that it did not owe");
  heard_ = true;
  switch (header.kind) {
    case wire::Kind::credits: break;
    case wire::Kind::goodbye: heard_goodbye_ = true; break;
    case wire::Kind::first:
      require(header.message_size <= options_.max_message_size, "a message longer than max_message_size");
      if (!closed_) inbox_.begin(header.message_size);
      [[fallthrough]];
    case wire::Kind::next:
      require(++credits_owed_ <= wire::window, "more than it had credits for");
      require(closed_ || inbox_.append(bytes.subspan(wire::Header::size)), "bytes that belong to no message");
      break;
    default: require(false, "a packet of an unknown kind");
  }
}

void PeerState::deliver() noexcept {
  while (!receives_.empty() && !inbox_.empty()) {
    receives_.front()->received = inbox_.take();
    finish_first(receives_);
  }
}

// The peer may be stuck in a send just as this side is, so one that waits to send takes in more.
unsigned PeerState::credits_to_return() const noexcept {
  const std::uint64_t limit =
      sends_.empty() ? usual_backlog : std::max({usual_backlog, options_.max_message_size});
  return inbox_.backlog() < limit ? credits_owed_ : 0;
}

}  // namespace verbsmith::detail
