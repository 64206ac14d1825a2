#include "soft/engine/qp_plan.hpp"

#include "rules/rules.hpp"
#include "soft/engine/transport.hpp"
#include "soft/wire/ethernet/tso.hpp"
#include "soft/wire/route.hpp"

namespace verbsmith::soft {

QpPlan::QpPlan(const Device& device, QpOptions options, const Allocator& allocator)
    : options_(std::move(options)) {
  drop_unused();
  check_features(device);
  check_parents();
  if (!options_.is_sized_by_card) grant_capacity(device);
  allocate(allocator);
}

void QpPlan::drop_unused() noexcept {
  const bool only_receives = options_.type == IBV_QPT_XRC_RECV || options_.table != nullptr;
  if (only_receives) {
    options_.send_cq = nullptr;
    options_.capacity = {};
  }
  if (only_receives || options_.type == IBV_QPT_XRC_SEND) {
    options_.receive_cq = nullptr;
    options_.srq = nullptr;
  }
  if (options_.type == IBV_QPT_XRC_RECV) {
    options_.domain = nullptr;
  } else {
    options_.xrc_domain = nullptr;
  }
}

void QpPlan::check_features(const Device& device) const {
  const auto& features = device.features();
  const ibv_qp_type type = options_.type;
  std::uint32_t known_flags = 0;
  switch (type) {
    case IBV_QPT_RC:
    case IBV_QPT_UC: break;
    case IBV_QPT_UD: known_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB; break;
    case IBV_QPT_XRC_SEND:
    case IBV_QPT_XRC_RECV: device.require(device.has(IBV_DEVICE_XRC), "XRC"); break;
    case IBV_QPT_RAW_PACKET:
      device.require(features.raw_packet_caps != 0 || device.has(IBV_DEVICE_MANAGED_FLOW_STEERING),
                     "raw packet QPs");
      known_flags = IBV_QP_CREATE_BLOCK_SELF_MCAST_LB;
      if ((features.raw_packet_caps & IBV_RAW_PACKET_CAP_CVLAN_STRIPPING) != 0) {
        known_flags |= IBV_QP_CREATE_CVLAN_STRIPPING;
      }
      break;
    case IBV_QPT_DRIVER:
      if (options_.dynamic.initiates || options_.dynamic.is_target) break;
      [[fallthrough]];
    default: refuse(EOPNOTSUPP, "{} has no QPs of type {}", device.name(), static_cast<int>(type));
  }
  refuse_unknown(options_.create_flags, known_flags, "on this type of QP the create_flags");
  device.require(!matches_tags() || (features.tm_caps.flags & IBV_TM_CAP_RC) != 0, "tag matching on RC");
  device.require(
      !options_.max_tso_header || ibv_is_qpt_supported(features.tso_caps.supported_qpts, type) != 0,
      "TSO on this type of QP");
  if (options_.table == nullptr && !options_.hash) return;

  const ibv_rx_hash_conf hash = options_.hash.value_or(ibv_rx_hash_conf{});
  device.require(ibv_is_qpt_supported(features.rss_caps.supported_qpts, type) != 0, "RSS on this type of QP");
  if (options_.table == nullptr || hash.rx_hash_key == nullptr || hash.rx_hash_key_len != hash_key_size) {
    refuse(EINVAL, "RSS needs an indirection table and a hash key of {} bytes", hash_key_size);
  }
  device.require(
      hash.rx_hash_function == IBV_RX_HASH_FUNC_TOEPLITZ && features.rss_caps.rx_hash_function != 0,
      "that hash function");
  refuse_unknown(hash.rx_hash_fields_mask, features.rss_caps.rx_hash_fields_mask, "rx_hash_fields_mask");
}

void QpPlan::check_parents() const {
  const auto check = [&](const void* parent, bool needed, const char* what) {
    if (parent == nullptr && needed)
      refuse(EINVAL, "a QP of type {} needs a {}", rules::qp_type_name(options_.type), what);
  };
  const bool is_xrc_target = options_.type == IBV_QPT_XRC_RECV;
  const bool sends = !is_xrc_target && options_.table == nullptr;
  check(options_.domain, !is_xrc_target, Domain::kind);
  check(options_.xrc_domain.get(), is_xrc_target, "domain for XRC");
  check(options_.send_cq, sends, "send CQ");
  check(options_.receive_cq, sends && options_.type != IBV_QPT_XRC_SEND, "receive CQ");
  check(options_.srq, options_.dynamic.is_target, "shared receive queue");
  if (options_.srq != nullptr && options_.srq->xrc_domain() != nullptr)
    refuse(EINVAL, "an XRC SRQ cannot be attached to a QP");
  if (matches_tags() && options_.type != IBV_QPT_RC) refuse(EINVAL, "tag matching needs an RC QP");
}

void QpPlan::grant_capacity(const Device& device) {
  ibv_qp_cap& capacity = options_.capacity;
  refuse_if(rules::qp_capacity_problem(capacity, has_receive_queue(), device.limits()));
  const std::uint32_t max_inline_data = device.profile().max_inline_data;
  if (capacity.max_inline_data > max_inline_data) {
    // No query reports this limit, so programs find it by trial.
    refuse_probe(EINVAL, "max_inline_data is {}, and the device's limit is {}", capacity.max_inline_data,
                 max_inline_data);
  }
  if (options_.max_tso_header > TsoSegmenter::max_header_size) {
    refuse(EINVAL, "max_tso_header is {}, and the device's limit is {}", options_.max_tso_header.value_or(0),
           TsoSegmenter::max_header_size);
  }
  if (options_.send_cq != nullptr) {
    capacity.max_send_sge = std::max(capacity.max_send_sge, 1U);
    // Inline data takes the place of the SGEs.
    capacity.max_inline_data = std::min(data_room(capacity), max_inline_data);
  }
  if (!has_receive_queue()) capacity.max_recv_wr = 0;
  capacity.max_recv_sge = has_receive_queue() ? std::max(capacity.max_recv_sge, 1U) : 0;
}

void QpPlan::allocate(const Allocator& allocator) {
  const ibv_qp_cap& capacity = options_.capacity;
  std::uint32_t extra = sizeof(WindowBind);
  static_assert(sizeof(WindowBind) >= sizeof(MaskedOperands));
  if (options_.type == IBV_QPT_DRIVER) extra = sizeof(DynamicExtra);
  if (options_.type == IBV_QPT_UD) extra = sizeof(Route);
  if (options_.type == IBV_QPT_RAW_PACKET) extra = options_.max_tso_header.value_or(0);
  if (matches_tags()) {
    sends_ = {allocator, capacity.max_send_wr + SendQueue::device_slots,
              std::max(data_room(capacity), max_rendezvous_header), extra};
  } else {
    sends_ = {allocator, capacity.max_send_wr, data_room(capacity), extra};
  }
  receives_ = {allocator, capacity.max_recv_wr, capacity.max_recv_sge};
}

}  // namespace verbsmith::soft
