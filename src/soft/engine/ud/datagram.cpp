// UD: single packets to any QP or to a multicast group. The route header travels before the payload.
#include "rules/rules.hpp"
#include "soft/engine/diagnosis.hpp"
#include "soft/engine/efa_network.hpp"
#include "soft/engine/transport.hpp"
#include "soft/engine/ud/connectionless.hpp"
#include "soft/log.hpp"
#include "soft/wire/gid.hpp"

namespace verbsmith::soft {
namespace {

// A request's Q_Key with this bit stands for the QP's own.
constexpr std::uint32_t controlled_key = 1U << 31;
constexpr unsigned service_level_shift = 16;

// On RoCE v2, cards put the packet's IP version where a completion has its service level. UCX relies on it.
std::uint64_t reported_service_level(const Route& route) {
  constexpr std::uint8_t over_ipv6 = 1;
  constexpr std::uint8_t over_ipv4 = 2;
  if (!route.ethernet) return route.service_level;
  if (route.is_roce_v1) return 0;
  return is_ipv4(route.source) ? over_ipv4 : over_ipv6;
}

std::uint32_t longest_datagram(const Port& port) noexcept {
  return efa_network::has(port) ? port.attributes().max_msg_sz
                                : rules::mtu_bytes(port.attributes().active_mtu);
}

class Datagram final : public Connectionless {
 public:
  using Connectionless::Connectionless;

  void receive(const Packet& packet) noexcept override {
    const Header& header = packet.header;
    if (header.service != Service::datagram || header.length < route_header_size) return;
    if (header.length - route_header_size > longest_datagram(qp_.port())) {
      return log_error("QP {:#x} dropped a datagram of QP {:#x}: it is over the port's MTU", qp_.number(),
                       header.source);
    }
    if (header.key != qp_.attributes().qkey) {
      qp_.port().count_qkey_violation();
      return log_error("QP {:#x} dropped a datagram of QP {:#x}: its Q_Key is {:#x}, and the QP's is {:#x}",
                       qp_.number(), header.source, header.key, qp_.attributes().qkey);
    }
    Receive receive;
    if (!qp_.take_receive(receive)) {
      return log_error("QP {:#x} dropped a datagram of QP {:#x}: no receive is posted", qp_.number(),
                       header.source);
    }

    count_received(header);
    if (qp_.receive_cq()->sink() != nullptr) note_source(packet);

    // Without a route header, its 40 bytes are left as they are.
    const bool global = header.has(Header::with_route_header);
    const std::uint32_t skipped = global ? 0 : route_header_size;
    Completion completion = receive.completion(IBV_WC_SUCCESS, qp_.number());
    ibv_wc& plain = completion.plain;
    if (header.length > receive.capacity()) {
      plain.status = IBV_WC_LOC_LEN_ERR;
    } else if (!receive.fill(skipped, packet.payload.subspan(skipped))) {
      plain.status = IBV_WC_LOC_PROT_ERR;
    }
    plain.byte_len = header.length;
    plain.src_qp = header.source;
    plain.slid = static_cast<std::uint16_t>(header.address);
    plain.sl = static_cast<std::uint8_t>(header.address >> service_level_shift);
    if (global) plain.wc_flags |= IBV_WC_GRH;
    if (header.has(Header::with_immediate)) {
      plain.wc_flags |= IBV_WC_WITH_IMM;
      plain.imm_data = header.immediate;
    }
    qp_.complete_receive(*qp_.receive_cq(), completion, header.has(Header::solicited));
    if (plain.status == IBV_WC_SUCCESS) return;
    log_failed_receive(qp_, receive, header.length);
    qp_.enter_error();
  }

  void begin_sending() noexcept override {
    if (!std::exchange(has_begun_, true)) next_psn_ = qp_.attributes().sq_psn;
  }
  void begin_receiving() noexcept override { has_begun_ = false; }

  void report(ibv_qp_attr& attributes) const noexcept override {
    if (has_begun_ && qp_.state() >= IBV_QPS_RTS) attributes.sq_psn = next_psn_;
  }

 private:
  void note_source(const Packet& packet) noexcept {
    ibv_grh header{};
    std::memcpy(&header, packet.payload.data(), sizeof header);
    qp_.set_latest_source(header.sgid);
  }

  ibv_wc_status begin(SendRequest& request) override {
    if (request.length > longest_datagram(qp_.port())) return IBV_WC_LOC_LEN_ERR;
    const Route& route = qp_.sends().extra<Route>(request);
    if (request.remote_number != multicast_qp) {
      if (!route.is_dead && qp_.engine().fabric().leads_to(route, request.remote_number)) {
        add_receiver(request.remote_number, false);
      } else {
        log_error("QP {:#x} sent a datagram to nobody: QP {:#x} is not at the handle's address", qp_.number(),
                  request.remote_number);
      }
      return IBV_WC_SUCCESS;
    }
    for (const auto& entry : qp_.engine().subscriptions().entries()) {
      const Subscription& join = entry.subscription;
      if (join.kind == Subscription::Kind::group && same_gid(join.group, route.destination)) {
        add_receiver(join.qp_number, true);
      }
    }
    return IBV_WC_SUCCESS;
  }

  std::optional<ibv_wc_status> send(SendRequest& request) noexcept override {
    const Route& route = qp_.sends().extra<Route>(request);
    Header header{
        .type = PacketType::send,
        .service = Service::datagram,
        .psn = next_psn_,
        .length = route_header_size + request.length,
        .immediate = request.immediate,
        .key = (request.remote_key & controlled_key) != 0 ? qp_.attributes().qkey : request.remote_key,
        .address = route.source_lid | reported_service_level(route) << service_level_shift,
        .source = qp_.number()};
    if (route.global) header.flags |= Header::with_route_header;
    if (request.info().extra == rules::Opcode::Extra::immediate) header.flags |= Header::with_immediate;
    if (request.has(IBV_SEND_SOLICITED)) header.flags |= Header::solicited;

    const auto status = send_copies(header, [&](std::span<std::byte> payload) {
      write_route_header(payload.first<route_header_size>(), route, request.length);
      return request.gather(qp_.memory_access(), 0, payload.subspan(route_header_size));
    });
    if (status) next_psn_ = (header.psn + 1) & psn_mask;
    return status;
  }

  std::uint32_t next_psn_ = 0;
  bool has_begun_ = false;  ///< coming back from SQE keeps the PSN
};

}  // namespace

std::unique_ptr<Transport> make_datagram_transport(Qp& qp) { return std::make_unique<Datagram>(qp); }

}  // namespace verbsmith::soft
