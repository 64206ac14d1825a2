// How a connection is made and how it ends, and the memory that it exposes meanwhile.
#include "cm/path_options.hpp"
#include "cm/peer/state.hpp"
#include "support/format.hpp"
#include "verbs/provider.hpp"

namespace verbsmith::detail {
namespace {

constexpr std::size_t smallest_buffer = wire::smallest_slot * wire::window;
constexpr std::size_t largest_buffer = std::size_t{1} << 30;
/// For requests that the application posts on the QP itself.
constexpr unsigned spare_requests = 16;
/// Just short of a power of two, to which drivers round a queue up after adding an entry.
constexpr int send_queue_size = 255;
constexpr int smallest_send_queue = wire::window + spare_requests;

std::exception_ptr error(int code, const std::string& message) {
  return std::make_exception_ptr(Error(code, message));
}

void throw_if_excused(const CmEvent& rejection) {
  const PrivateData& data = rejection.private_data();
  const auto bytes = data.bytes();
  std::string text(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  text.erase(std::ranges::find_if(text, [](char code) { return code < ' ' || code > '~'; }), text.end());
  if (text.starts_with(wire::excuse)) throw Rejected(rejection.failure + ": " + text, rejection.status, data);
}

}  // namespace

void check_options(const PeerOptions& options) {
  PathOptions(options).check();
  if (options.buffer_size < smallest_buffer || options.buffer_size > largest_buffer) {
    throw Error(EINVAL, support::format("buffer_size is {}, but must be from {} to {}", options.buffer_size,
                                        smallest_buffer, largest_buffer));
  }
}

std::shared_ptr<PeerState> PeerState::create(CmChannel channel, CmId id, std::string name,
                                             const PeerOptions& options) {
  const auto destroy = [](const PeerState* state) {
    if (!state->interrupted()) delete state;
  };
  return support::race_detector::share(
      new PeerState(std::move(channel), std::move(id), std::move(name), options), destroy);
}

PeerState::PeerState(CmChannel channel, CmId id, std::string name, const PeerOptions& options)
    : options_(options),
      slot_size_(options.buffer_size / smallest_buffer * wire::smallest_slot),
      name_(std::move(name)),
      channel_(std::move(channel)),
      id_(std::move(id)) {
  events_.add(channel_.fd());
}

PeerState::~PeerState() {
  if (inherited() || ended_ || !open_) return;
  try {
    const auto task = std::make_shared<Task>(Task{.kind = Task::Kind::close});
    start(task);
    wait(*task, Peer::linger);
  } catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): the peer sees a reset
  }
}

void PeerState::set_up() {
  id_.set_pd(options_.pd);
  const ProtectionDomain pd = id_.pd();
  const Context context = pd.context();
  const ibv_device_attr limits = context.query_device();
  device_.reads = limits.max_qp_init_rd_atom > 0;
  device_.atomics = device_.reads && limits.atomic_cap != IBV_ATOMIC_NONE;
  device_.iwarp = context.native()->device->transport_type == IBV_TRANSPORT_IWARP;
  // Some drivers report no limit.
  const std::size_t longest = context.query_port(id_.port_number()).max_msg_sz;
  device_.longest_request = longest == 0 ? largest_buffer : std::min(longest, largest_buffer);

  try {
    incoming_ = pd.allocate(wire::receive_slots * slot_size_);
    // On iWARP the answer to a read is a write.
    staging_ = pd.allocate(wire::window * slot_size_,
                           Access::local_write | (device_.iwarp ? Access::remote_write : Access::none));
  } catch (const Error& refusal) {
    throw Error(refusal.code(), support::format("no memory for a connection with a buffer_size of {}: {}",
                                                options_.buffer_size, refusal.what()));
  }
  const int entries =
      std::max(std::min({send_queue_size, limits.max_qp_wr, limits.max_cqe}), smallest_send_queue);
  queue_depth_ = entries - spare_requests;
  longest_chain_ = std::min(most_chained, queue_depth_ / 4);
  const QpCapacity capacity{.max_send_wr = queue_depth_ + spare_requests, .max_recv_wr = wire::receive_slots};
  completions_ = context.create_channel();
  events_.add(completions_.fd());
  send_cq_ = context.create_cq({.entries = entries, .channel = completions_});
  recv_cq_ = context.create_cq({.entries = int{wire::receive_slots}, .channel = completions_});
  qp_ = id_.create_qp({.send_cq = send_cq_, .recv_cq = recv_cq_, .capacity = capacity});
  for (unsigned slot = 0; slot < wire::receive_slots; ++slot) post_receive(slot);
}

ConnectionParameters PeerState::parameters() const {
  const wire::Greeting own{static_cast<std::uint32_t>(slot_size_), options_.max_message_size,
                           wire::Greeting::knows_landing_areas | wire::Greeting::knows_notices};
  ConnectionParameters terms{.private_data = own.to_bytes()};
  // Only retries that run out reveal a host that has vanished.
  if (provider_of(id_.native()->verbs).has_endless_retries) terms.retry_count = 6;
  return terms;
}

// The server's credits come as the client's first send, which tells it that the client is there.
void PeerState::meet(const wire::Greeting& greeting) noexcept {
  peer_ = greeting;
  peer_.max_message_size = std::min(peer_.max_message_size, wire::longest_message);
  credits_ = id_.is_passive() ? 0 : wire::window;
  credits_owed_ = id_.is_passive() ? 0 : wire::window;
}

void PeerState::accept(const wire::Greeting& client) {
  PathOptions(options_).apply(id_);
  set_up();
  meet(client);
  id_.accept(parameters());
}

void PeerState::take_events() {
  while (!ended_) {
    const std::optional<CmEvent> event = channel_.poll();
    if (!event) return;
    if (event->type == CmEventType::address_error) {
      throw Error(event->status < 0 ? -event->status : EHOSTUNREACH, name_ + ": " + event->failure);
    }
    // RoCE reports a change of the peer's MAC address so. Its ETIMEDOUT would pass for that of a single call.
    if (event->type == CmEventType::unreachable && established_) {
      throw Error(ECONNRESET, name_ + " can no longer be reached");
    }
    if (event->type == CmEventType::rejected) throw_if_excused(*event);
    event->check();
    switch (event->type) {
      case CmEventType::address_resolved:
        PathOptions(options_).apply(id_);
        id_.resolve_route();
        break;
      case CmEventType::route_resolved:
        set_up();
        id_.connect(parameters());
        break;
      case CmEventType::established:
        if (!id_.is_passive()) {
          const auto server = wire::Greeting::from_bytes(event->private_data().bytes());
          if (!server) throw Error(EPROTO, name_ + " accepted, but is not a server of Verbsmith's listen()");
          meet(*server);
        }
        established_ = true;
        advance();
        break;
      case CmEventType::disconnected: conclude(); break;
      default: break;
    }
  }
}

void PeerState::begin_closing() {
  if (closed_) return;
  failure_ = error(ECONNABORTED, support::format("the connection with {} was closed on this side", name_));
  closed_ = true;
  inbox_ = {};
  filling_ = nullptr;
  fail_tasks();
  if (!open_) end(failure_);
}

// What came before the end may lie in either CQ still.
void PeerState::conclude() {
  if (qp_) {
    take_receives();
    take_sends();
  }
  end(cause_of_end());
}

std::exception_ptr PeerState::cause_of_end() const {
  if (heard_goodbye_) return error(EPIPE, name_ + " has closed the connection");
  if (!fault_) return error(ECONNRESET, name_ + " went away without closing the connection");
  switch (fault_->native().status) {
    case IBV_WC_RETRY_EXC_ERR: return error(ECONNRESET, name_ + " no longer answers");
    case IBV_WC_WR_FLUSH_ERR:
      return error(ECONNRESET, support::format("the connection with {} broke: the peer went away or reached "
                                               "for memory that is not open to it, or the device failed",
                                               name_));
    default: return std::make_exception_ptr(CompletionError(*fault_, name_));
  }
}

void PeerState::end(std::exception_ptr cause) noexcept {
  if (std::exchange(ended_, true)) return;
  if (!failure_) failure_ = std::move(cause);
  // A client may have sent its messages and left before it was accepted.
  open_ = open_ || (heard_ && id_.is_passive());
  try {
    if (qp_) id_.disconnect();
  } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it was never connected, or its device is gone
  }
}

void PeerState::fail_tasks() noexcept {
  deliver();
  for (Tasks* tasks : {&connects_, &sends_, &receives_, &transfers_}) finish_all(*tasks, failure_);
  for (Request& request : requests_) {
    if (!request.task) continue;
    finish(*request.task, failure_);
    let_go_if_idle(*request.task);
    if (ended_) retired_.emplace_back(std::move(request.task));
  }
  if (!ended_ || !closed_) return;
  // Not earlier: a request of the peer that they refused would take this side's last messages with it.
  for (const auto& [key, region] : exposed_) retired_.emplace_back(region);
  exposed_.clear();
  finish_all(closes_, nullptr);
}

}  // namespace verbsmith::detail
