// The receiving half of a connected QP: it checks each request as hardware does, carries it out, and
// sends an ACK or a NAK.
#pragma once

#include "soft/engine/rc/inbound.hpp"
#include "soft/engine/rc/responses.hpp"

namespace verbsmith::soft {

class Responder final : private ReceiveWaiter {
 public:
  Responder(Qp& qp, Service service) : qp_(qp), service_(service), inbound_(qp), responses_(qp, service) {}

  void begin() noexcept;
  void halt() noexcept;
  void receive(const Packet& packet) noexcept {
    packet.header.type == PacketType::write ? receive_write(packet) : receive_other(packet);
  }

  void transmit() noexcept {
    if (!responses_.empty()) send_responses();
  }
  void acknowledge() noexcept;

  /// True if the QP fails for a request that it refuses. The requests before that one are still owed
  /// their responses.
  [[nodiscard]] bool is_refusing() const noexcept {
    return reply_ && is_fatal(*reply_) && qp_.state() == IBV_QPS_ERR;
  }

  [[nodiscard]] std::uint32_t expected_psn() const noexcept { return expected_psn_; }

 private:
  /// Where a request's receive and keys come from: the QP, or the SRQ that an XRC request names.
  struct Target {
    Srq* srq;
    const MemoryAccess& memory;
  };

  /// With a checker all memory is mapped, and only a send has a fast path for that.
  enum class FastPath : std::uint8_t { none, plain, checked };

  void queue_reply(Syndrome syndrome) noexcept {
    reply_ = syndrome;
    qp_.queue_ack();
  }

  void acknowledge_message(const Header& last) noexcept {
    ack_requested_ |= last.has(Header::ack_request);
    queue_reply(Syndrome::ack);
  }

  [[nodiscard]] Header reply_header(Syndrome syndrome) const noexcept {
    return {.type = PacketType::acknowledge,
            .service = service_,
            .destination = qp_.attributes().dest_qp_num,
            .psn = expected_psn_,
            .immediate = qp_.attributes().min_rnr_timer,
            .key = static_cast<std::uint32_t>(syndrome),
            .source = qp_.number()};
  }

  [[nodiscard]] inline bool is_next(const Header& header, FastPath kind = FastPath::plain) const noexcept;
  inline void count_whole(std::uint32_t psns, std::uint32_t packets, std::uint32_t bytes) noexcept;
  inline void acknowledge_fast(const Packet& packet) noexcept;
  [[gnu::noinline]] void receive_write(const Packet& packet) noexcept;
  [[gnu::noinline]] void receive_read(const Packet& packet) noexcept;
  [[gnu::noinline]] void receive_other(const Packet& packet) noexcept;
  /// With `is_checked` it serves memory that a checker maps.
  template <bool is_checked>
  inline bool receive_fast(const Packet& packet) noexcept;
  [[gnu::noinline]] bool receive_checked(const Packet& packet) noexcept;
  [[gnu::noinline]] void receive_general(const Packet& packet) noexcept;
  [[nodiscard]] bool overlaps_received(const Header& header) const noexcept;
  [[nodiscard]] bool is_in_sequence(const Packet& packet) noexcept;
  [[nodiscard]] bool is_well_formed(const Header& header) const noexcept;
  [[nodiscard]] std::optional<Target> target_of(const Header& header) const noexcept;
  [[nodiscard]] Extent remote_extent(const Header& header, const Target& target,
                                     unsigned right) const noexcept;
  [[nodiscard]] bool allows(unsigned right) const noexcept {
    return (qp_.attributes().qp_access_flags & right) != 0;
  }

  Syndrome execute(const Packet& packet) noexcept;
  Syndrome execute_send(const Packet& packet, const Target& target) noexcept;
  Syndrome execute_write(const Packet& packet, const Target& target) noexcept;
  Syndrome execute_read(const Header& header, const Target& target) noexcept;
  Syndrome execute_atomic(const Packet& packet, const Target& target) noexcept;
  Syndrome execute_masked_atomic(const Packet& packet, const Target& target) noexcept;
  void on_duplicate(const Packet& packet) noexcept;

  Syndrome wait_for_receive(const Target& target) noexcept;
  Syndrome fail_receive(const Header& header, ibv_wc_status status, Syndrome syndrome) noexcept;
  [[nodiscard]] bool is_rnr_nak_forced(const Header& header) const noexcept;
  [[gnu::cold]] void log_refusal(const Header& header, Syndrome syndrome) const noexcept;
  void count_remote(const Header& header, bool succeeded) const noexcept;
  [[nodiscard]] bool is_access_violation(const Header& header) const noexcept;
  void fail_consumed_receive(const Header& header, Syndrome syndrome) noexcept;
  [[gnu::noinline]] void refuse_request(Syndrome syndrome, bool is_access_violation = false) noexcept;
  void send_responses() noexcept;
  void receive_posted() noexcept override;

  Qp& qp_;
  Service service_;
  std::uint32_t expected_psn_ = 0;
  std::uint32_t received_ = 0;                ///< of the message in progress
  PacketType type_{};                         ///< of the message in progress
  std::uint32_t total_ = 0;                   ///< of the message in progress
  std::optional<std::uint32_t> resumed_psn_;  ///< see Header::resumes
  bool established_ = false;
  FastPath fast_path_ = FastPath::none;  ///< once it is established
  bool has_sent_nak_ = false;  ///< after one NAK, what was sent behind that packet is dropped in silence
  bool has_receive_to_announce_ = false;
  bool ack_requested_ = false;
  std::optional<Syndrome> reply_;  ///< the ACK or NAK that is yet to be sent
  Inbound inbound_;
  Responses responses_;
};

}  // namespace verbsmith::soft
