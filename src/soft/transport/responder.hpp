// The receiving half of a connected QP: it checks each request as hardware does, carries it out, and
// acknowledges or refuses it.
#pragma once

#include "soft/transport/inbound.hpp"
#include "soft/transport/responses.hpp"

namespace verbsmith::soft {

class Responder final : private ReceiveWaiter {
 public:
  Responder(Qp& qp, Service service) noexcept : qp_(qp), service_(service), responses_(qp, service) {}

  void begin() noexcept;
  void halt() noexcept;
  void receive(const Packet& packet) noexcept {
    if (!receive_express(packet)) receive_any(packet);
  }

  void transmit() noexcept {
    if (!responses_.empty()) send_responses();
  }
  void answer() noexcept;

  /// True if the QP fails for a request that it refuses. The requests before that one are still owed
  /// their responses.
  [[nodiscard]] bool is_refusing() const noexcept {
    return answer_ >= Answer::invalid_request && qp_.state() == IBV_QPS_ERR;
  }

  [[nodiscard]] std::uint32_t expected_psn() const noexcept { return expected_psn_; }

 private:
  /// Where a request's receive and keys come from: the QP, or the SRQ that an XRC request names.
  struct Target {
    Srq* srq;
    std::uint32_t protection;
  };

  void set_answer(Answer answer) noexcept {
    answer_ = answer;
    Node::get().queue_answer(qp_);
  }

  void acknowledge_message(const Header& last) noexcept {
    answer_wanted_ |= (last.flags & Header::wants_answer) != 0;
    set_answer(Answer::acknowledged);
  }

  bool receive_express(const Packet& packet) noexcept;
  void receive_any(const Packet& packet) noexcept;
  [[nodiscard]] bool is_in_sequence(const Packet& packet) noexcept;
  [[nodiscard]] bool is_well_formed(const Header& header) const noexcept;
  [[nodiscard]] std::optional<Target> target_of(const Header& header) const noexcept;
  [[nodiscard]] Extent remote_extent(const Header& header, const Target& target,
                                     unsigned right) const noexcept;
  [[nodiscard]] bool allows(unsigned right) const noexcept {
    return (qp_.attributes.qp_access_flags & right) != 0;
  }

  Answer execute(const Packet& packet) noexcept;
  Answer execute_send(const Packet& packet, const Target& target) noexcept;
  Answer execute_write(const Packet& packet, const Target& target) noexcept;
  Answer execute_read(const Header& header, const Target& target) noexcept;
  Answer execute_atomic(const Packet& packet, const Target& target) noexcept;
  void repeat(const Header& header) noexcept;

  Answer wait_for_receive(const Target& target) noexcept;
  Answer fail_receive(const Header& header, ibv_wc_status status, Answer answer) noexcept;
  [[nodiscard]] bool is_forced_not_ready(const Header& header) const noexcept;
  [[gnu::cold]] void log_refusal(const Header& header, Answer answer) const noexcept;
  void count_remote(const Header& header, bool succeeded) const noexcept;
  [[nodiscard]] bool is_access_violation(const Header& header) const noexcept;
  void fail_consumed_receive(const Header& header, Answer answer) noexcept;
  void refuse_request(Answer answer, bool is_access_violation = false) noexcept;
  void send_responses() noexcept;
  void receive_posted() noexcept override;

  Qp& qp_;
  Service service_;
  std::uint32_t expected_psn_ = 0;
  std::uint32_t received_ = 0;  ///< of the message in progress
  Operation operation_{};       ///< of the message in progress
  std::uint32_t total_ = 0;     ///< of the message in progress
  bool established_ = false;
  bool refused_ = false;  ///< after one refusal, what was sent behind that packet is dropped in silence
  bool ready_to_tell_ = false;
  bool answer_wanted_ = false;
  std::optional<Answer> answer_;
  Inbound inbound_;
  Responses responses_;
};

}  // namespace verbsmith::soft
