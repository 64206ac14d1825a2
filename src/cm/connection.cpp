#include "verbsmith/cm/connection.hpp"

#include <deque>
#include <mutex>

#include "cm/loopback.hpp"
#include "cm/path_options.hpp"
#include "cm/state.hpp"
#include "driver/waiver.hpp"
#include "support/format.hpp"

namespace verbsmith {

Connection Connection::connect(std::string_view host, std::uint16_t port, const Wait& wait) {
  return connect(host, port, ConnectionOptions{}, wait);
}

Connection Connection::connect(std::string_view host, std::uint16_t port, const ConnectionOptions& options,
                               const Wait& wait) {
  const Wait limit = wait.started();
  Connection connection =
      prepare(SocketAddress::resolve(host, port, {.family = options.source.family()}), options, limit);
  connection.establish(options.parameters, limit);
  return connection;
}

Connection Connection::prepare(const SocketAddress& peer, const ConnectionOptions& options,
                               const Wait& wait) {
  const Wait limit = wait.started();
  const detail::PathOptions path(options);
  path.check();
  const CmId id = CmId::create();
  id.resolve_address(peer, path.source_for(peer, options.source), limit);
  path.apply(id);
  id.resolve_route(limit);
  id.set_pd(options.pd);
  id.create_qp(options.qp);
  return Connection(id);
}

void Connection::establish(const ConnectionParameters& parameters, const Wait& wait) const {
  if (id_.is_passive()) {
    id_.accept(parameters, wait);
  } else {
    id_.connect(parameters, wait);
  }
}

void Connection::fail(const Completion& completion) const {
  const std::string peer = to_string(peer_address());
  // iWARP flushes a QP before it reports the disconnect.
  if (completion.native().status == IBV_WC_WR_FLUSH_ERR &&
      (!connected() || detail::is_iwarp(*id_.native()))) {
    throw Error(ECONNRESET, support::format("the connection with {} has ended", peer));
  }
  throw CompletionError(completion, peer);
}

struct Listener::State {
  SocketAddress address;
  ConnectionOptions options;
  detail::Uninterrupted<std::mutex> mutex;
  /// Accepted, but a wait ended before the peer confirmed. The next `accept` goes on with them.
  std::deque<Connection> unconfirmed;

  Connection take_unconfirmed() {
    const std::lock_guard lock(mutex);
    if (unconfirmed.empty()) return {};
    Connection connection = std::move(unconfirmed.front());
    unconfirmed.pop_front();
    return connection;
  }
};

Listener Listener::bind(std::string_view host, std::uint16_t port, ConnectionOptions options, int backlog) {
  return bind(SocketAddress::resolve(host, port, {.passive = true}), std::move(options), backlog);
}

Listener Listener::bind(const SocketAddress& address, ConnectionOptions options, int backlog) {
  const detail::PathOptions path(options);
  path.check();
  Listener listener;
  listener.id_ = CmId::create();
  listener.id_.set_pd(options.pd);
  listener.id_.bind(address);
  path.prepare_listener(listener.id_);
  const driver::Waiver rejects_other_hosts("loopback-listener");
  listener.id_.listen(backlog);
  listener.state_ = support::race_detector::make_shared<State>();
  listener.state_->address = address;
  listener.state_->options = std::move(options);
  return listener;
}

Listener::State& Listener::state() const {
  if (!state_) throw Error(EBADF, "the listener is closed");
  return *state_;
}

Connection Listener::next_request(const Wait& wait) const {
  constexpr int most_passed_over = 16;
  const QpOptions& qp = state().options.qp;
  const detail::PathOptions path(state_->options);
  const Wait limit = wait.started();
  for (int passed_over = 0;;) {
    const CmId request = detail::IdState::of(id_).next_request(limit, /*follows_address=*/true);
    try {
      if (!detail::is_meant_for(state_->address, request)) {
        request.reject(detail::loopback_only);
      } else if (const auto objection = path.objection_to(request)) {
        request.reject(*objection);
      } else {
        path.apply(request);
        request.create_qp(qp);
        return Connection(request);
      }
    } catch (const Error&) {
      if (!request.has_ended()) throw;
    }
    // A flood of such requests must not hold up a timeout.
    if (limit.expired() && ++passed_over > most_passed_over) {
      throw Error(ETIMEDOUT, "timed out waiting for a connection request");
    }
  }
}

Connection Listener::accept(const Wait& wait) const {
  const Wait limit = wait.started();
  for (;;) {
    Connection connection = state().take_unconfirmed();
    if (!connection) connection = next_request(limit);
    try {
      connection.establish(state_->options.parameters, limit);
      return connection;
    } catch (const Error& error) {
      const bool peer_gave_up = connection.id().has_ended();
      if (peer_gave_up) continue;
      if (error.code() == std::errc::timed_out || error.code() == std::errc::operation_canceled) {
        const std::lock_guard lock(state_->mutex);
        state_->unconfirmed.push_back(std::move(connection));
      }
      throw;
    }
  }
}

}  // namespace verbsmith
