// The sending half of a connected QP: it cuts requests into packets, and after a NAK or a timeout goes back
// to the first that is unacknowledged.
#pragma once

#include <set>

#include "soft/engine/efa_network.hpp"
#include "soft/engine/queue_pair.hpp"

namespace verbsmith::soft {

class Requester final : private Timer {
 public:
  Requester(Qp& qp, Service service)
      : qp_(qp),
        sends_(qp.sends()),
        service_(service),
        is_watched_(qp.engine().has_witness()),
        has_fast_path_(allows_fast_path()),
        dynamic_(service == Service::dynamic && qp.dynamic().initiates ? std::make_unique<Dynamic>()
                                                                       : nullptr) {}

  void begin() noexcept;
  void halt() noexcept;
  void transmit() noexcept {
    if (sending_ != sends_.posted() && can_send_fast()) qp_.existing_path().send_fast(*this);
    if (sending_ != sends_.posted()) send_in_packets();
  }

  /// In requester_fast_path.hpp. `path` needs Path's `admit`, `commit`, `position` and `flush`.
  template <typename AnyPath>
  void send_fast(AnyPath& path) noexcept;

  [[gnu::noinline]] void receive(const Packet& packet) noexcept;

  [[nodiscard]] bool has_outstanding() const noexcept {
    return qp_.is_in_rts_or_sqd() && sends_.completed() != begun_;
  }
  [[nodiscard]] std::uint32_t next_psn() const noexcept { return next_psn_; }
  bool reset_stream(std::uint16_t stream) noexcept;

 private:
  /// When the RNR timer ends, one packet goes first: the responder would drop all behind it if it still had
  /// no receive.
  enum class Rnr : std::uint8_t { none, probing, probe_sent, waiting };

  /// Of a DC or SRD QP.
  struct Dynamic {
    std::optional<DynamicPeer> peer;  ///< of all outstanding requests
    std::uint32_t id = 0;             ///< of the connection with that
    bool must_connect = false;
    std::set<std::uint16_t> failed_streams;
  };

  [[nodiscard]] bool may_send() const noexcept { return rnr_ <= Rnr::probing; }

  // A limit of 0 serves as 1, as on NICs that keep its logarithm.
  [[nodiscard]] unsigned most_responses() const noexcept {
    return efa_network::has(qp_.port()) ? efa_network::reads_in_flight
                                        : std::max<unsigned>(qp_.attributes().max_rd_atomic, 1);
  }

  [[nodiscard]] Header header_of(const SendRequest& request, std::uint32_t psn, std::uint32_t offset,
                                 std::uint32_t length) const noexcept {
    return {.type = request.info().packet,
            .service = service_,
            .flags = request.header_flags(),
            .mtu = static_cast<std::uint8_t>(qp_.attributes().path_mtu),
            .destination = qp_.attributes().dest_qp_num,
            .psn = psn,
            .length = length,
            .total = request.length,
            .offset = offset,
            .immediate = request.immediate,
            .key = request.remote_key,
            .address = request.remote_address,
            .source = qp_.number(),
            .srq = request.remote_number};
  }

  void start_ack_timer() noexcept {
    active_since_tick_ = true;
    qp_.scheduler().start_timer(*this);
  }

  [[nodiscard]] bool allows_fast_path() const noexcept {
    return is_reliable(service_) && service_ != Service::dynamic && qp_.engine().has_fast_paths() &&
           !is_watched_ && !qp_.speaks_roce_v1();
  }

  /// True for an XRC request whose SRQ is in another engine than that of the request before it.
  [[nodiscard]] bool changes_engine(const SendRequest& request) const noexcept {
    return service_ == Service::xrc && slot_of(request.remote_number) != srq_slot_ && !request.is_local();
  }

  [[nodiscard]] bool can_send_fast() const noexcept {
    return has_fast_path_ && qp_.state() == IBV_QPS_RTS && sending_ == begun_ && rnr_ == Rnr::none;
  }
  template <typename AnyPath>
  bool send_one_fast(AnyPath& path) noexcept;
  template <typename AnyPath>
  bool send_read_fast(AnyPath& path, SendRequest& request) noexcept;

  [[nodiscard]] inline bool completes_fast(const Header& header) const noexcept;
  [[gnu::noinline]] void receive_read_response(const Packet& packet) noexcept;
  [[gnu::noinline]] void receive_general(const Packet& packet) noexcept;
  [[gnu::noinline]] void send_in_packets() noexcept;
  [[nodiscard]] bool may_begin(const SendRequest& request) const noexcept;
  void begin_request(SendRequest& request) noexcept;
  void change_engine(const SendRequest& request) noexcept;
  [[nodiscard]] Header next_header(const SendRequest& request) const noexcept;
  const std::byte* plan_single_copy(SendRequest& request, Path& path, Header& header) const noexcept;
  bool send_packet(SendRequest& request) noexcept;
  const std::byte* payload_of(SendRequest& request, Path& path, const Header& header) noexcept;

  [[nodiscard]] const DynamicPeer& peer_of(const SendRequest& request) const noexcept;
  [[nodiscard]] bool needs_connection(const SendRequest& request) const noexcept;
  void begin_dynamic(SendRequest& request) noexcept;
  bool send_connect(const SendRequest& request) noexcept;
  bool fail_only_front(ibv_wc_status status) noexcept;

  void complete_front() noexcept;
  void fail_front(ibv_wc_status status) noexcept;
  void complete_unacknowledged() noexcept;
  void pass_unreported(std::uint32_t psn) noexcept;
  bool complete_up_to(std::uint32_t psn) noexcept;
  void on_ack_or_nak(const Header& header) noexcept;
  void on_response(const Packet& packet) noexcept;
  void on_rnr_nak(const Header& header) noexcept;
  void rewind(std::uint32_t psn) noexcept;
  void retry(std::uint32_t psn) noexcept;
  void note_progress() noexcept {
    retries_left_ = qp_.attributes().retry_cnt;
    rnr_retries_left_ = qp_.attributes().rnr_retry;
    rnr_deadline_.reset();
    rnr_ = Rnr::none;
    active_since_tick_ = true;
  }

  [[nodiscard]] bool is_idle() const noexcept override { return !has_outstanding(); }
  std::optional<Time> on_tick(Time now) noexcept override;
  [[nodiscard]] bool is_peer_behind() const noexcept;

  Qp& qp_;
  SendQueue& sends_;
  Service service_;
  bool is_watched_;  ///< the engine's witness has yet to hear of a success, which only the general path tells
  bool has_fast_path_;
  std::unique_ptr<Dynamic> dynamic_;

  // Positions in the send queue: completed <= sending_ <= begun_ <= posted.
  std::uint32_t sending_ = first_position;
  std::uint32_t begun_ = first_position;
  std::uint32_t send_offset_ = 0;      ///< in the request at `sending_`
  std::uint32_t response_offset_ = 0;  ///< in the oldest request, if it is a read
  std::uint32_t next_psn_ = 0;
  std::uint32_t responses_awaited_ = 0;
  std::uint32_t long_reads_ = 0;     ///< among those
  std::uint32_t last_gap_ = 0;       ///< the PSN that the responder last missed
  std::uint32_t path_position_ = 0;  ///< see Path::position

  // Each engine has its own copy of an XRC receive QP, which knows only the PSNs that it has seen.
  std::uint32_t srq_slot_ = 0;
  std::optional<std::uint32_t> resumed_psn_;  ///< the first after the latest change of engine

  std::uint8_t retries_left_ = 0;
  std::uint8_t rnr_retries_left_ = 0;
  Rnr rnr_ = Rnr::none;
  bool active_since_tick_ = false;
  bool overdue_ = false;
  Time ack_deadline_ = 0;
  std::optional<Time> rnr_deadline_;
};

}  // namespace verbsmith::soft
