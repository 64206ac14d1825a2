// The calls that take an id from an address to a connection and to its end, and their waits.
#include <algorithm>
#include <climits>

#include "cm/names.hpp"
#include "cm/state.hpp"
#include "support/format.hpp"

namespace verbsmith {

using detail::acceptance_room;
using detail::check_cm;
using detail::cm;
using detail::IdState;
using detail::PrivateRoom;
using detail::rejection_room;
using detail::request_room;
using detail::throw_cm_failure;
using Lock = IdState::Lock;

namespace {

constexpr std::chrono::milliseconds default_resolve_timeout{2000};
/// Some devices flush a QP's requests a moment after it has moved to the error state.
constexpr std::chrono::milliseconds flush_allowance{100};

bool is_datagram(const IdState& id) { return id.native->qp_type == IBV_QPT_UD; }

std::string peer_of(const IdState& id) { return to_string(SocketAddress(rdma_get_peer_addr(id.native))); }

std::uint8_t checked_size(const IdState& id, const PrivateData& data, const PrivateRoom& room) {
  const bool iwarp = detail::is_iwarp(*id.native);
  const std::size_t limit = iwarp ? UINT8_MAX : is_datagram(id) ? room.datagram : room.connected;
  if (data.size() > limit) {
    throw Error(EINVAL, support::format("{} bytes of private data are too many: the limit for {} is {}",
                                        data.size(), room.message, limit));
  }
  return data.size();
}

rdma_conn_param prepare_terms(IdState& id, const ConnectionParameters& parameters, const PrivateRoom& room) {
  constexpr std::uint8_t for_ever = 7;
  if (std::max(parameters.retry_count, parameters.rnr_retry_count) > for_ever) {
    throw Error(EINVAL,
                support::format("retry_count is {} and rnr_retry_count is {}; the limit for both is 7",
                                parameters.retry_count, parameters.rnr_retry_count));
  }
  id.peer_retries_for_ever = parameters.rnr_retry_count == for_ever;
  return {
      .private_data = parameters.private_data.bytes().data(),
      .private_data_len = checked_size(id, parameters.private_data, room),
      .responder_resources = parameters.responder_resources,
      .initiator_depth = parameters.initiator_depth,
      .flow_control = parameters.flow_control,
      .retry_count = parameters.retry_count,
      .rnr_retry_count = parameters.rnr_retry_count,
      .srq = id.hides_qp() ? id.qp.native()->srq != nullptr : parameters.srq,
      .qp_num = id.hides_qp() ? id.qp.number() : parameters.qp_num,
  };
}

int resolve_timeout_ms(const Wait& wait) {
  const auto time =
      std::chrono::ceil<std::chrono::milliseconds>(wait.remaining().value_or(default_resolve_timeout));
  return static_cast<int>(std::clamp<std::int64_t>(time.count(), 1, INT_MAX));
}

[[noreturn]] void throw_disconnected(const IdState& id) {
  if (id.removed) throw Error(ENODEV, "the device was removed");
  throw Error(ECONNRESET, support::format("the connection with {} has ended", peer_of(id)));
}

/// Runs `start`, unless an earlier call did and was cut short. A synchronous id then waits for `result`.
template <typename Start>
void run_step(IdState& id, CmEventType result, const Wait& wait, std::string_view what, Start start) {
  id.throw_if_inherited();
  const Wait limit = wait.started();
  Lock lock(id.mutex);
  if (id.awaited != result) start();
  if (!id.synchronous) return;
  id.awaited = result;
  for (;;) {
    const CmEvent event = id.next_event(lock, limit, what);
    const bool done = event.type == result || event.type == CmEventType::connect_response;
    if (!done && event.failure.empty() && event.type != CmEventType::disconnected) continue;
    id.awaited.reset();
    event.check();
    if (!done) throw_disconnected(id);
    return;
  }
}

// librdmacm follows an id's device without looking whether it has one.
void require_device(const IdState& id, std::string_view action) {
  if (id.native->verbs == nullptr) {
    throw Error(EINVAL, support::format("cannot {}: the id has yet to resolve an address", action));
  }
}

void require_synchronous(const IdState& id, std::string_view what) {
  id.throw_if_inherited();
  if (!id.synchronous) {
    throw Error(EINVAL, support::format("an id on a channel learns of {} by an event of that channel", what));
  }
}

void reject_with(decltype(rdma_reject)* reject, IdState& id, const PrivateData& data) {
  const Lock lock(id.mutex);
  if (reject(id.native, data.bytes().data(), checked_size(id, data, rejection_room)) != 0) {
    // A request that was withdrawn needs no answer.
    const int code = errno;
    if (!id.find_withdrawn(code)) throw_cm_failure(code, "reject", "the id stands for no unanswered request");
  }
  id.answered = id.ended = true;
}

Completion wait_for_completion(IdState& id, const CompletionQueue& cq, const Wait& wait) {
  std::optional<Completion> completion = cq.poll_one();
  if (completion) return *completion;
  id.throw_if_inherited();
  if (!id.synchronous) return cq.wait(wait);
  const Wait limit = wait.started();
  Lock lock(id.mutex);
  while (!completion && !id.ended) {
    id.watch(lock, [&](int descriptor) { return !(completion = cq.wait_or_readable(descriptor, limit)); });
  }
  if (completion) return *completion;
  lock.unlock();
  try {
    return cq.wait(limit.at_most(flush_allowance));
  } catch (const Error& error) {
    if (error.code() != std::errc::timed_out) throw;
  }
  throw_disconnected(id);
}

}  // namespace

void CmId::resolve_addrinfo(std::string_view host, std::string_view service, const AddressHints& hints,
                            const Wait& wait) const {
  const detail::AddressQuery query(host, service, hints);
  run_step(state(), CmEventType::addrinfo_resolved, wait, "a name service", [&] { query.submit(native()); });
}

void CmId::bind(const SocketAddress& address) const {
  if (!address) throw Error(EINVAL, "there is no address to bind to");
  if (cm().bind_addr(state().native, address.native()) == 0) return;
  int code = errno;
  // The kernel says EADDRNOTAVAIL when either of two conflicting addresses is a wildcard.
  if (code == EADDRNOTAVAIL && address.is_wildcard()) code = EADDRINUSE;
  throw_cm_failure(code, "bind to " + to_string(address),
                   code == EADDRINUSE      ? "the port is in use"
                   : code == EADDRNOTAVAIL ? "the address is not this host's, or the port is in use"
                   : code == ENODEV        ? "no RDMA device has that address"
                                           : "");
}

void CmId::resolve_address(const SocketAddress& destination, const SocketAddress& source,
                           const Wait& wait) const {
  if (!destination) throw Error(EINVAL, "there is no destination to resolve");
  const std::string name = to_string(destination);
  try {
    run_step(state(), CmEventType::address_resolved, wait, "the address " + name + " to resolve", [&] {
      if (cm().resolve_addr(native(), source.native(), destination.native(), resolve_timeout_ms(wait)) != 0) {
        const int code = errno;
        throw_cm_failure(code, "resolve the address", code == ENODEV ? "no RDMA device reaches it" : "");
      }
    });
  } catch (const Error& error) {
    // The id learns its destination only on success.
    throw Error(error.code(), support::format("{}: {}", name, error.what()));
  }
}

void CmId::resolve_route(const Wait& wait) const {
  run_step(state(), CmEventType::route_resolved, wait, "a route", [&] {
    require_device(*state_, "resolve a route");
    if (cm().resolve_route(native(), resolve_timeout_ms(wait)) != 0) {
      throw_cm_failure(errno, "resolve a route", "the id must have just resolved an address");
    }
  });
}

void CmId::listen(int backlog) const {
  const Lock lock(state().mutex);
  const std::string action = local_address() ? "listen at " + to_string(local_address()) : "listen";
  check_cm(cm().listen(native(), backlog), action);
  state_->backlog = backlog;
  state_->listening = true;
}

CmId IdState::next_request(const Wait& wait, bool follows_address) {
  require_synchronous(*this, "a request");
  const Wait limit = wait.started();
  Lock lock(mutex);
  if (!listening) throw Error(EINVAL, "the id is not listening");
  for (;;) {
    const CmEvent event = next_event(lock, limit, "a connection request");
    event.check();
    if (event.type == CmEventType::address_change && follows_address) listen_anew();
    if (event.type == CmEventType::connect_request && !of(event.id).find_withdrawn()) return event.id;
  }
}

CmId CmId::next_request(const Wait& wait) const { return state().next_request(wait, false); }

void CmId::connect(const ConnectionParameters& parameters, const Wait& wait) const {
  const std::string peer = peer_of(state());
  run_step(*state_, CmEventType::established, wait, peer + " to accept", [&] {
    rdma_conn_param terms = prepare_terms(*state_, parameters, request_room);
    require_device(*state_, "connect");
    if (cm().connect(native(), &terms) != 0) {
      const int code = errno;
      // iWARP opens its TCP connection within the call.
      if (code == ECONNREFUSED) throw Rejected("nobody listens at " + peer, -code, {});
      throw_cm_failure(
          code, "connect to " + peer,
          "an id connects once, after resolving a route, with read depths within the device's limits");
    }
  });
}

void CmId::accept(const ConnectionParameters& parameters, const Wait& wait) const {
  const std::string peer = peer_of(state());
  const auto start = [&] {
    rdma_conn_param terms = prepare_terms(*state_, parameters, acceptance_room);
    if (!state_->passive) throw Error(EINVAL, "only the id of a request can accept");
    if (state_->hides_qp()) state_->make_qp_ready(terms.responder_resources, terms.initiator_depth);
    if (cm().accept(native(), &terms) != 0) {
      const int code = errno;
      state_->throw_if_withdrawn(code);
      throw_cm_failure(code, "accept the request of " + peer);
    }
    if (state_->hides_qp()) state_->show_qp();
    state_->answered = true;
    state_->shorten_rnr_delay();
  };
  if (is_datagram(*state_)) {
    // Nothing confirms the answer to a look-up.
    const Lock lock(state_->mutex);
    return start();
  }
  run_step(*state_, CmEventType::established, wait, peer + " to confirm the connection", start);
}

void CmId::reject(const PrivateData& data) const { reject_with(cm().reject, state(), data); }

void CmId::reject_ece(const PrivateData& data) const { reject_with(cm().reject_ece, state(), data); }

void CmId::establish() const {
  const Lock lock(state().mutex);
  check_cm(cm().establish(native()), "confirm the connection");
  state_->established = true;
}

void CmId::notify_established() const {
  if (cm().notify(state().native, IBV_EVENT_COMM_EST) != 0 && errno != EISCONN) {
    throw_cm_failure(errno, "establish the connection");
  }
}

void CmId::disconnect() const {
  require_device(state(), "disconnect");
  const Lock lock(state_->mutex);
  if (state_->disconnect_called) return;
  if (state_->hides_qp()) state_->show_qp();
  check_cm(cm().disconnect(native()), "disconnect");
  state_->disconnect_called = state_->ended = true;
}

void CmId::wait_disconnect(const Wait& wait) const {
  require_synchronous(state(), "a disconnect");
  const Wait limit = wait.started();
  Lock lock(state_->mutex);
  while (!state_->ended) {
    state_->watch(lock,
                  [&](int descriptor) { return limit.until_readable({descriptor}, "a disconnect") == 0; });
  }
}

Completion CmId::wait_send(const Wait& wait) const {
  return wait_for_completion(state(), qp().send_cq(), wait);
}

Completion CmId::wait_recv(const Wait& wait) const {
  return wait_for_completion(state(), qp().recv_cq(), wait);
}

void CmId::join_multicast(const SocketAddress& group, const JoinOptions& options, const Wait& wait) const {
  const rdma_cm_join_mc_attr_ex attributes{
      .comp_mask = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS,
      .join_flags = options.send_only ? RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER : RDMA_MC_JOIN_FLAG_FULLMEMBER,
      .addr = group.native(),
  };
  join_multicast(attributes, options.user_context, wait);
}

void CmId::join_multicast(rdma_cm_join_mc_attr_ex attributes, void* user_context, const Wait& wait) const {
  if (attributes.addr == nullptr) throw Error(EINVAL, "there is no multicast group to join");
  const std::string action = "join the multicast group " + SocketAddress(attributes.addr).host();
  run_step(state(), CmEventType::multicast_join, wait, "the multicast group",
           [&] { check_cm(cm().join_multicast_ex(native(), &attributes, user_context), action); });
}

void CmId::leave_multicast(const SocketAddress& group) const {
  if (!group) throw Error(EINVAL, "there is no multicast group to leave");
  const std::string action = "leave the multicast group " + group.host();
  check_cm(cm().leave_multicast(state().native, group.native()), action);
}

}  // namespace verbsmith
