// The sending half of a connected QP: it cuts requests into packets, and goes back to the first
// unacknowledged one when the responder refuses it or stays silent.
#pragma once

#include "soft/device/queue_pair.hpp"
#include "soft/link/outlet.hpp"

namespace verbsmith::soft {

class Requester final : private Timer {
 public:
  Requester(Qp& qp, Service service) noexcept : qp_(qp), sends_(qp.sends), service_(service) {}

  void begin() noexcept;
  void halt() noexcept;
  void transmit() noexcept {
    if (sending_ != sends_.posted) send_express();
    if (sending_ != sends_.posted) send_in_packets();
  }
  void receive(const Packet& packet) noexcept;

  [[nodiscard]] bool has_outstanding() const noexcept {
    return qp_.is_in_rts_or_sqd() && sends_.completed != begun_;
  }
  [[nodiscard]] std::uint32_t next_psn() const noexcept { return next_psn_; }

 private:
  [[nodiscard]] Header header_of(const SendRequest& request, std::uint32_t psn, std::uint32_t offset,
                                 std::uint32_t length) const noexcept {
    return {.operation = request.operation(),
            .service = service_,
            .flags = request.header_flags(),
            .mtu = static_cast<std::uint8_t>(qp_.attributes.path_mtu),
            .destination = qp_.attributes.dest_qp_num,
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

  void await_answer() noexcept {
    active_since_tick_ = true;
    Node::get().start_timer(*this);
  }

  void send_express() noexcept;
  bool send_express(Link& link) noexcept;
  void send_in_packets() noexcept;
  [[nodiscard]] bool may_begin(const SendRequest& request) const noexcept;
  void begin_request(SendRequest& request) noexcept;
  [[nodiscard]] Header next_header(const SendRequest& request) const noexcept;
  const std::byte* plan_loan(SendRequest& request, const Outlet& outlet, Header& header) const noexcept;
  bool send_packet(SendRequest& request) noexcept;
  const std::byte* stage(SendRequest& request, Outlet& outlet, std::uint32_t length) noexcept;

  void complete_front() noexcept;
  void fail_front(ibv_wc_status status) noexcept;
  void complete_unacknowledged() noexcept;
  void pass_unreported(std::uint32_t psn) noexcept;
  bool acknowledge(std::uint32_t psn) noexcept;
  void on_answer(const Header& header) noexcept;
  void on_response(const Packet& packet) noexcept;
  void on_not_ready(const Header& header) noexcept;
  void rewind(std::uint32_t psn) noexcept;
  void retry(std::uint32_t psn) noexcept;
  void note_progress() noexcept;

  std::optional<Time> on_tick(Time now) noexcept override;
  [[nodiscard]] bool peer_is_behind() const noexcept;

  Qp& qp_;
  SendQueue& sends_;
  Service service_;

  // Positions in the send queue: completed <= sending_ <= begun_ <= posted.
  std::uint32_t sending_ = 0;
  std::uint32_t begun_ = 0;
  std::uint32_t send_offset_ = 0;      ///< in the request at `sending_`
  std::uint32_t response_offset_ = 0;  ///< in the oldest request, if it is a read
  std::uint32_t next_psn_ = 0;
  std::uint32_t responses_awaited_ = 0;
  std::uint32_t long_reads_ = 0;     ///< among those
  std::uint32_t last_gap_ = 0;       ///< the PSN that the responder last missed
  std::uint32_t link_position_ = 0;  ///< just after our latest packet

  std::uint8_t retries_left_ = 0;
  std::uint8_t rnr_retries_left_ = 0;
  bool awaiting_receive_ = false;
  bool active_since_tick_ = false;
  bool overdue_ = false;
  Time ack_deadline_ = 0;
  std::optional<Time> rnr_deadline_;
};

}  // namespace verbsmith::soft
