// Raw packet QPs: frames go where the fabric's flow rules steer them.
#include "soft/engine/raw/pacer.hpp"
#include "soft/engine/transport.hpp"
#include "soft/engine/ud/connectionless.hpp"
#include "soft/wire/ethernet/checksum.hpp"
#include "soft/wire/ethernet/tso.hpp"

namespace verbsmith::soft {
namespace {

constexpr std::uint32_t addresses_size = 12;
constexpr std::uint32_t ethernet_header_size = addresses_size + 2;
constexpr std::uint32_t vlan_tag_size = 4;

bool has_customer_vlan(Bytes frame) noexcept {
  return frame.size() >= ethernet_header_size + vlan_tag_size && frame[addresses_size] == std::byte{0x81} &&
         frame[addresses_size + 1] == std::byte{0};
}

Completion place(const Receive& receive, const Packet& packet, std::uint32_t number,
                 bool strips_vlan) noexcept {
  Completion completion = receive.completion(IBV_WC_SUCCESS, number);
  Bytes head = packet.payload;
  Bytes tail;
  if (strips_vlan && has_customer_vlan(head)) {
    completion.vlan = std::to_integer<std::uint16_t>(head[addresses_size + 2]) << 8 |
                      std::to_integer<std::uint16_t>(head[addresses_size + 3]);
    tail = head.subspan(addresses_size + vlan_tag_size);
    head = head.first(addresses_size);
  }
  completion.plain.byte_len = static_cast<std::uint32_t>(head.size() + tail.size());
  if (packet.header.has(Header::checksums_good)) completion.plain.wc_flags = IBV_WC_IP_CSUM_OK;
  if (completion.plain.byte_len > receive.capacity()) {
    completion.plain.status = IBV_WC_LOC_LEN_ERR;
  } else if (!receive.fill(0, head) || !receive.fill(addresses_size, tail)) {
    completion.plain.status = IBV_WC_LOC_PROT_ERR;
  }
  return completion;
}

class RawEthernet final : public Connectionless {
 public:
  using Connectionless::Connectionless;

  void receive(const Packet& packet) noexcept override {
    if (packet.header.service != Service::ethernet) return;
    if (qp_.scaling().table) return spread(packet);
    Receive receive;
    if (!qp_.take_receive(receive)) return;
    count_received(packet.header);
    const bool strips_vlan = qp_.has_create_flag(IBV_QP_CREATE_CVLAN_STRIPPING);
    const Completion completion = place(receive, packet, qp_.number(), strips_vlan);
    qp_.complete_receive(*qp_.receive_cq(), completion);
    if (completion.plain.status != IBV_WC_SUCCESS) qp_.enter_error();
  }

 private:
  static constexpr std::size_t max_headers = 256;  ///< as far as the hash looks into a frame

  // Receive-side scaling: the hash of the frame's addresses picks a work queue.
  void spread(const Packet& packet) noexcept {
    std::array<std::byte, max_headers> copy;
    const auto headers = packet.payload.first(std::min(packet.payload.size(), max_headers));
    std::ranges::copy(headers, copy.begin());
    const auto hash =
        rss_hash(parse_frame(std::span(copy).first(headers.size())), qp_.scaling().fields, qp_.scaling().key);
    Wq& queue = qp_.scaling().table->queue_for(hash);
    Receive receive;
    if (!queue.take(receive)) return;
    count_received(packet.header);
    queue.complete(place(receive, packet, queue.number(), queue.strips_vlan()));
  }

  // Sniffers get every frame. Of the ordinary rules, those of the best priority that match take it,
  // unless they do not trap. What nobody took goes to the defaults, the multicast one first.
  void steer(const FrameFields& frame) {
    const bool is_multicast = (frame.destination_mac[0] & 1) != 0;
    const auto offer = [&](std::uint32_t type) {
      std::optional<std::uint16_t> taken_at;
      for (const auto& entry : qp_.engine().subscriptions().entries()) {
        const auto& [kind, qp_number, group, rule] = entry.subscription;
        if (kind != Subscription::Kind::flow || rule.type != type || !matches(rule, frame)) continue;
        if (taken_at && rule.priority != *taken_at && type == IBV_FLOW_ATTR_NORMAL) break;
        add_receiver(qp_number, is_multicast);
        if ((rule.flags & IBV_FLOW_ATTR_FLAGS_DONT_TRAP) == 0) taken_at = rule.priority;
      }
      return taken_at.has_value();
    };
    offer(IBV_FLOW_ATTR_SNIFFER);
    if (!offer(IBV_FLOW_ATTR_NORMAL) && !offer(IBV_FLOW_ATTR_MC_DEFAULT)) offer(IBV_FLOW_ATTR_ALL_DEFAULT);
  }

  ibv_wc_status begin(SendRequest& request) override {
    sent_ = 0;
    return request.opcode == IBV_WR_TSO ? begin_segments(request) : begin_frame(request);
  }

  ibv_wc_status begin_frame(SendRequest& request) {
    if (request.length < ethernet_header_size || request.length > max_frame_size) return IBV_WC_LOC_LEN_ERR;
    const std::span frame(frame_.data(), request.length);
    if (!request.gather(qp_.memory_access(), 0, frame)) return IBV_WC_LOC_PROT_ERR;
    checksums_good_ = request.has(IBV_SEND_IP_CSUM) ? fill_checksums(frame) : checksums_good(frame);
    steer(parse_frame(frame));
    return IBV_WC_SUCCESS;
  }

  // All segments have the same addresses, so they are steered as one.
  ibv_wc_status begin_segments(SendRequest& request) {
    const Bytes header(&qp_.sends().extra<std::byte>(request), request.header_size);
    segmenter_ = TsoSegmenter::parse(header, request.mss, request.has(IBV_SEND_IP_CSUM));
    if (!segmenter_) return IBV_WC_LOC_QP_OP_ERR;
    if (request.length > qp_.device().features().tso_caps.max_tso ||
        header.size() + std::min<std::uint32_t>(request.mss, request.length) > max_frame_size) {
      return IBV_WC_LOC_LEN_ERR;
    }
    const FrameFields fields = parse_frame(header);
    checksums_good_ = request.has(IBV_SEND_IP_CSUM) && (fields.layers & Layer::ipv4) != 0;
    steer(fields);
    return IBV_WC_SUCCESS;
  }

  [[nodiscard]] Header header_for(std::size_t length) const noexcept {
    return {.type = PacketType::send,
            .service = Service::ethernet,
            .flags = checksums_good_ ? Header::checksums_good : std::uint8_t{0},
            .length = static_cast<std::uint32_t>(length),
            .source = qp_.number()};
  }

  template <typename Write>
  std::optional<ibv_wc_status> send_frame(std::size_t length, Write&& write) noexcept {
    if (!pacer_.admit()) return std::nullopt;
    const auto status = send_copies(header_for(length), std::forward<Write>(write));
    if (status) pacer_.note_sent(length);
    return status;
  }

  std::optional<ibv_wc_status> send(SendRequest& request) noexcept override {
    if (request.opcode == IBV_WR_TSO) return send_segments(request);
    return send_frame(request.length, [&](std::span<std::byte> frame) {
      std::memcpy(frame.data(), frame_.data(), frame.size());
      return true;
    });
  }

  std::optional<ibv_wc_status> send_segments(SendRequest& request) noexcept {
    const std::size_t header_size = segmenter_->header_size();
    std::optional<ibv_wc_status> status;
    do {
      const std::uint32_t length = std::min<std::uint32_t>(request.mss, request.length - sent_);
      status = send_frame(header_size + length,
                          [&](std::span<std::byte> frame) { return write_segment(request, frame, length); });
      if (status) sent_ += length;
    } while (status == IBV_WC_SUCCESS && sent_ < request.length && is_sending());
    return status;
  }

  bool write_segment(SendRequest& request, std::span<std::byte> frame, std::uint32_t length) const noexcept {
    const bool last = sent_ + length == request.length;
    const std::byte* payload =
        request.has(IBV_SEND_INLINE) ? nullptr : request.list(qp_.memory_access()).in_place(sent_, length);
    if (payload != nullptr) {
      segmenter_->write_frame(frame, payload, sent_, last);
      return true;
    }
    if (!request.gather(qp_.memory_access(), sent_, frame.last(length))) return false;
    segmenter_->finish_frame(frame, sent_, last);
    return true;
  }

  Pacer pacer_{qp_};
  std::optional<TsoSegmenter> segmenter_;
  std::uint32_t sent_ = 0;  ///< of a TSO request's payload
  bool checksums_good_ = false;
  std::array<std::byte, max_frame_size> frame_{};
};

}  // namespace

std::unique_ptr<Transport> make_ethernet_transport(Qp& qp) { return std::make_unique<RawEthernet>(qp); }

}  // namespace verbsmith::soft
