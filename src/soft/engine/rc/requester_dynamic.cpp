// What the requester of a DC or SRD QP does beyond RC: it connects, and can outlive a request that fails.
#include "soft/engine/rc/requester.hpp"

namespace verbsmith::soft {

const DynamicPeer& Requester::peer_of(const SendRequest& request) const noexcept {
  return sends_.extra<DynamicExtra>(request).peer;
}

bool Requester::needs_connection(const SendRequest& request) const noexcept {
  return !dynamic_->peer || !dynamic_->peer->is_same_as(peer_of(request));
}

void Requester::begin_dynamic(SendRequest& request) noexcept {
  const DynamicPeer& peer = peer_of(request);
  if (dynamic_->failed_streams.contains(peer.stream)) request.status = IBV_WC_WR_FLUSH_ERR;
  if (request.status != IBV_WC_SUCCESS || request.is_local()) return;
  if (needs_connection(request)) {
    dynamic_->peer = peer;
    ++dynamic_->id;
    dynamic_->must_connect = true;
    qp_.aim_at(peer);
  }
  request.remote_number = dynamic_->id;
}

// False if the path is full.
bool Requester::send_connect(const SendRequest& request) noexcept {
  const DynamicPeer& peer = *dynamic_->peer;
  const Header header{.type = PacketType::connect,
                      .service = service_,
                      .destination = peer.number,
                      .psn = request.first_psn,
                      .length = sizeof peer.route.source,
                      .total = sizeof peer.route.source,
                      .key = peer.route.source_lid,
                      .address = peer.key,
                      .source = qp_.number(),
                      .srq = dynamic_->id};
  Path* path = qp_.path().admit(qp_, header);
  if (path == nullptr) return false;
  dynamic_->must_connect = false;
  const auto* source = reinterpret_cast<const std::byte*>(&peer.route.source);
  if (std::byte* buffer = path->reserve(header))
    source = static_cast<const std::byte*>(std::memcpy(buffer, source, header.length));
  path->commit(header, source);
  return true;
}

// False if the whole QP must fail.
bool Requester::fail_only_front(ibv_wc_status status) noexcept {
  using Failure = DynamicOptions::Failure;
  const DynamicOptions& options = qp_.dynamic();
  if (options.failure == Failure::qp) return false;
  if (options.failure == Failure::stream) {
    auto& failed = dynamic_->failed_streams;
    if (errno_result([&] { failed.insert(peer_of(sends_.front()).stream); }) != 0 ||
        failed.size() > options.most_failed_streams)
      return false;
  }
  qp_.existing_path().revoke_single_copies(qp_.number());
  qp_.fail_only_send(status);
  // Those behind it begin anew, since the target has dropped them. After a timeout it may have taken them.
  while (status == IBV_WC_RETRY_EXC_ERR && options.failure == Failure::request &&
         sends_.completed() != begun_)
    qp_.fail_only_send(status);
  sending_ = begun_ = sends_.completed();
  send_offset_ = response_offset_ = responses_awaited_ = long_reads_ = 0;
  dynamic_->peer.reset();
  note_progress();
  qp_.queue_transmit();
  return true;
}

bool Requester::reset_stream(std::uint16_t stream) noexcept {
  return dynamic_->failed_streams.erase(stream) != 0;
}

}  // namespace verbsmith::soft
