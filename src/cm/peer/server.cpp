#include "verbsmith/cm/server.hpp"

#include "cm/loopback.hpp"
#include "cm/path_options.hpp"
#include "cm/peer/state.hpp"
#include "driver/waiver.hpp"

namespace verbsmith {
namespace detail {

class ServerState {
 public:
  ServerState(const SocketAddress& address, PeerOptions options, int backlog) : options_(std::move(options)) {
    events_.add(channel_.fd());
    id_.bind(address);
    PathOptions(options_).prepare_listener(id_);
    const driver::Waiver rejects_other_hosts("loopback-listener");
    id_.listen(backlog);
    address_ = id_.local_address();
  }

  Peer try_accept() {
    if (mark_.inherited())
      throw Error(EINVAL, "the server belongs to the process that this one was forked from");
    const std::lock_guard lock(mutex_);
    if (!id_) throw Error(EBADF, "the server is closed");
    if (id_.has_ended()) throw Error(ENODEV, "the server has lost its device or its address");
    // Bounded, so that a flood of requests cannot hold up a timeout or an event loop.
    for (int step = 0; step < steps_at_once; ++step) {
      const std::optional<int> source = events_.readable();
      if (!source) break;
      if (Peer peer = *source == channel_.fd() ? take_request() : go_on_with(*source)) return peer;
    }
    return {};
  }

  void close() {
    if (mark_.inherited()) return;
    const std::lock_guard lock(mutex_);
    id_.close();
    arrivals_.clear();
    closed_.set(true);
  }

  [[nodiscard]] CmId id() {
    const std::lock_guard lock(mutex_);
    return id_;
  }
  [[nodiscard]] int fd() const noexcept { return events_.fd(); }
  [[nodiscard]] const SocketAddress& address() const noexcept { return address_; }

 private:
  static constexpr int steps_at_once = 16;

  /// A client that has been accepted, and has yet to confirm.
  struct Arrival {
    Peer peer;
    Operation handshake;
  };

  Peer take_request() {
    const std::optional<CmEvent> event = channel_.poll();
    if (!event) return {};
    if (event->id == id_) {
      event->check();
      if (event->type == CmEventType::address_change) IdState::of(id_).listen_anew();
    }
    if (event->type != CmEventType::connect_request) return {};
    const CmId& request = event->id;
    const auto greeting = wire::Greeting::from_bytes(event->private_data().bytes());
    try {
      if (!is_meant_for(address_, request)) {
        request.reject(std::string(wire::excuse) + std::string(loopback_only));
        return {};
      }
      if (const auto objection = PathOptions(options_).objection_to(request)) {
        request.reject(std::string(wire::excuse) + *objection);
        return {};
      }
      if (!greeting) {
        request.reject("this server takes only clients of Verbsmith's connect()");
        return {};
      }
      const CmChannel own = CmChannel::create();
      request.migrate(own);
      const auto state = PeerState::create(own, request, to_string(request.peer_address()), options_);
      state->accept(*greeting);
      const Peer peer(state);
      events_.add(peer.progress_fd());
      arrivals_.emplace(peer.progress_fd(), Arrival{peer, peer.start_connect()});
      return go_on_with(peer.progress_fd());
    } catch (const Error& error) {
      if (request.has_ended()) return {};
      turn_away(request, error);
      throw;
    }
  }

  static void turn_away(const CmId& request, const Error& error) {
    try {
      request.reject(std::string(wire::excuse) + error.code().message());
    } catch (const Error&) {  // NOLINT(bugprone-empty-catch): it was accepted already, and sees a reset
    }
  }

  Peer go_on_with(int descriptor) {
    if (!arrivals_.at(descriptor).handshake.poll()) return {};
    events_.remove(descriptor);
    Arrival arrival = std::move(arrivals_.extract(descriptor).mapped());
    try {
      arrival.handshake.check();
      return arrival.peer;
    } catch (const Error&) {
      return {};
    }
  }

  const ProcessMark mark_;
  const PeerOptions options_;
  const CmChannel channel_ = CmChannel::create();
  const PollSet events_;
  SocketAddress address_;

  Uninterrupted<std::mutex> mutex_;
  CmId id_ = channel_.create_id();
  Doorbell closed_{events_};
  std::map<int, Arrival> arrivals_;
};

}  // namespace detail

Server listen(std::string_view host, std::uint16_t port, const PeerOptions& options, int backlog) {
  detail::check_options(options);
  const SocketAddress address = SocketAddress::resolve(host, port, {.passive = true});
  return Server(support::race_detector::make_shared<detail::ServerState>(address, options, backlog));
}

detail::ServerState& Server::state() const {
  if (!state_) throw Error(EBADF, "the handle of the server is empty");
  return *state_;
}

Peer Server::accept(const Wait& wait) const {
  const Wait limit = wait.started();
  for (;;) {
    if (Peer peer = try_accept()) return peer;
    if (limit.expired()) throw Error(ETIMEDOUT, "timed out waiting for a client");
    limit.until_readable({fd()}, "a client");
  }
}

Peer Server::try_accept() const { return state().try_accept(); }

int Server::fd() const { return state().fd(); }

void Server::close() const {
  if (state_) state_->close();
}

SocketAddress Server::address() const { return state().address(); }

CmId Server::id() const { return state().id(); }

}  // namespace verbsmith
