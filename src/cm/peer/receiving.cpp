// The receive queue of a connection. Nothing that arrives on it is trusted.
#include "cm/peer/state.hpp"
#include "support/format.hpp"

namespace verbsmith::detail {
namespace {

/// With this much unread, the peer has to wait.
constexpr std::uint64_t usual_backlog = std::uint64_t{1} << 20;
/// With slots beyond this, fragments are long enough by themselves.
constexpr std::size_t largest_slot_with_landing = std::size_t{64} << 10;

}  // namespace

void PeerState::post_receive(std::uint64_t slot) {
  qp_.post_recv(incoming_.slice(slot * slot_size_, slot_size_), slot);
}

void PeerState::take_receives() {
  std::span<Completion> completions;
  // Bounded, since a peer can send some packets without credits.
  for (std::size_t taken = 0; taken < wire::receive_slots; taken += completions.size()) {
    completions = recv_cq_.poll(polled_);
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
    if (!fault_ && !heard_goodbye_) {
      for (const Completion& completion : completions) post_receive(completion.id());
    }
    if (completions.size() < polled_.size()) return;
  }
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
  const auto take = [&](unsigned cost, std::span<const std::byte> payload) {
    require((credits_owed_ += cost) <= wire::window, "more than it had credits for");
    require(closed_ || take_bytes(payload), "bytes that belong to no message");
  };
  const std::span<const std::byte> payload = bytes.subspan(wire::Header::size);
  const std::size_t spacing = wire::part_spacing(common_slot_size());
  switch (header.kind) {
    case wire::Kind::credits: break;
    case wire::Kind::goodbye: heard_goodbye_ = true; break;
    case wire::Kind::first:
    case wire::Kind::notice:
      heard_notice_.store(header.kind == wire::Kind::notice, std::memory_order_relaxed);
      require(header.message_size <= options_.max_message_size, "a message longer than max_message_size");
      if (!closed_) {
        inbox_.begin(header.message_size);
        filling_ = nullptr;
        deliver();
        if (offer_ == Offer::none && header.message_size >= 2 * spacing) make_landing_area();
      }
      [[fallthrough]];
    case wire::Kind::next: take(1, payload); break;
    case wire::Kind::landing_area:
      require(!peers_landing_area_ && payload.size() >= sizeof(RemoteSlice::Bytes) &&
                  RemoteSlice::from_bytes(payload).size >= wire::parts * spacing,
              "a landing area that is too small, or a second one");
      peers_landing_area_ = RemoteSlice::from_bytes(payload);
      break;
    case wire::Kind::landed:
      require(landing_area_ && offer_ == Offer::over, "bytes to a landing area that it was not offered");
      take(wire::credits_per_part, landing_area_.bytes().subspan(parts_read_++ % wire::parts * spacing,
                                                                 wire::part_size(common_slot_size())));
      break;
    default: require(false, "a packet of an unknown kind");
  }
}

void PeerState::make_landing_area() noexcept {
  offer_ = Offer::over;
  const std::size_t slot_size = common_slot_size();
  if ((peer_.features & wire::Greeting::knows_landing_areas) == 0 || slot_size > largest_slot_with_landing)
    return;
  try {
    landing_area_ = allocate_unguessable(staging_.pd(), wire::parts * wire::part_spacing(slot_size));
    offer_ = Offer::due;
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): messages go on through the slots
  }
}

/// False if no message lacks that many bytes.
bool PeerState::take_bytes(std::span<const std::byte> bytes) {
  if (!inbox_.append(bytes)) return false;
  std::optional<Inbox::Entry> whole = inbox_.take_whole();
  if (!whole) return true;
  if (Task* task = std::exchange(filling_, nullptr)) {
    task->received = std::move(whole);
    task->placed = inbox_.arrived();
    finish_first(receives_);
  } else {
    inbox_.put(std::move(*whole));
  }
  return true;
}

void PeerState::deliver() noexcept {
  while (!receives_.empty() && !inbox_.empty()) {
    stop_filling();  // an earlier message was given back
    Task& task = *receives_.front();
    const std::size_t size = inbox_.next_size();
    const bool fits = task.if_too_long && size <= task.buffer.size();
    if (!fits && task.if_too_long == IfTooLong::fail) {
      const std::string why =
          support::format("the next message has {} bytes, but the buffer only {}", size, task.buffer.size());
      finish_first(receives_, std::make_exception_ptr(Error(EMSGSIZE, why)));
      continue;
    }
    task.received = inbox_.take();
    if (fits) {
      std::ranges::copy(task.received->message, task.target().begin());
      task.placed = size;
    }
    finish_first(receives_);
  }
  if (filling_ != nullptr || receives_.empty() || failure_) return;
  Task& task = *receives_.front();
  if (task.if_too_long && inbox_.divert(task.target())) filling_ = &task;
}

void PeerState::stop_filling() noexcept {
  inbox_.take_back();
  filling_ = nullptr;
}

// The peer may be stuck in a send just as this side is, so one that waits to send takes in more.
unsigned PeerState::credits_to_return() const noexcept {
  const std::uint64_t limit =
      sends_.empty() ? usual_backlog : std::max({usual_backlog, options_.max_message_size});
  return inbox_.backlog() < limit ? credits_owed_ : 0;
}

}  // namespace verbsmith::detail
