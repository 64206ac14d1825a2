#include "soft/fabric/capture/capture_layer.hpp"

#include <cstring>

#include "soft/engine/queue_pair.hpp"
#include "soft/log.hpp"
#include "soft/os/clock.hpp"
#include "soft/os/interruptions.hpp"
#include "soft/wire/roce.hpp"

namespace verbsmith::soft {
namespace {

/// `sender` is null if the QP has gone while a fault rule delayed its packet.
RoceConnection connection_of(const Qp* sender) {
  if (sender == nullptr) return {loopback_route(), IBV_MTU_4096};
  const ibv_qp_attr& attributes = sender->attributes();
  const ibv_global_route& route = attributes.ah_attr.grh;
  const auto& gids = sender->port().gids();
  if (attributes.ah_attr.is_global == 0 || route.sgid_index >= gids.size())
    return {loopback_route(), attributes.path_mtu};
  return {{.source = gids[route.sgid_index].gid,
           .destination = route.dgid,
           .flow_label = route.flow_label & flow_label_mask,
           .traffic_class = route.traffic_class,
           .hop_limit = route.hop_limit},
          attributes.path_mtu};
}

}  // namespace

void CapturedPath::commit(const Header& header, const std::byte* payload) noexcept {
  layer->record(header, payload);
  inner().commit(header, payload);
}

void CapturedPath::post(const Header& header, const std::byte* payload) noexcept {
  layer->record(header, payload);
  inner().post(header, payload);
}

void CapturedPath::acknowledge(const Header& ack, bool is_awaited) noexcept {
  layer->record(ack, nullptr);
  inner().acknowledge(ack, is_awaited);
}

void CapturedPath::commit_single_copy(const Header& header, const std::byte* payload,
                                      std::uint32_t key) noexcept {
  layer->record(header, payload);
  inner().commit_single_copy(header, payload, key);
}

void CaptureLayer::record(const Header& header, const std::byte* payload) noexcept {
  // A wire carries one packet, however many receivers get a copy.
  if (stopped_ || (is_connectionless(header.service) && header.offset != 0)) return;
  const Uninterrupted uninterrupted;
  const int code = errno_result([&] {
    blocks_.clear();
    time_ = read_clock(CLOCK_REALTIME);
    if (header.service == Service::ethernet) {
      add_block({payload, header.length});
    } else {
      for_each_roce_frame(header, {payload, header.length}, connection_of(engine_.find_qp(header.source)),
                          [this](Bytes frame) { add_block(frame); });
    }
    file_.append(blocks_);
  });
  if (code == 0) return;
  // The traffic must go on, and no verb can report this; but a capture that ends in silence would mislead.
  stopped_ = true;
  warn("the capture to {} has stopped: {}", file_.path(), std::strerror(code));
}

void CaptureLayer::add_block(Bytes frame) {
  constexpr std::uint32_t enhanced_packet = 6;
  const auto length = static_cast<std::uint32_t>(frame.size());
  const std::uint32_t size = 8 * sizeof size + (length + 3) / 4 * 4;
  const std::array<std::uint32_t, 7> head{
      enhanced_packet, size,  0, static_cast<std::uint32_t>(time_ >> 32U), static_cast<std::uint32_t>(time_),
      length,          length};
  blocks_.resize(blocks_.size() + size);
  const std::span block = std::span(blocks_).last(size);
  std::memcpy(block.data(), head.data(), sizeof head);
  std::memcpy(&block[sizeof head], frame.data(), length);
  std::memcpy(&block[size - sizeof size], &size, sizeof size);
}

}  // namespace verbsmith::soft
