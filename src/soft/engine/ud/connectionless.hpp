// What UD and raw Ethernet share: a request completes as soon as a copy has gone to each of its receivers.
#pragma once

#include "soft/engine/queue_pair.hpp"

namespace verbsmith::soft {

class Connectionless : public Transport {
 public:
  explicit Connectionless(Qp& qp) noexcept : qp_(qp) {}

  void transmit() noexcept final;
  void halt() noexcept final { begun_ = false; }
  [[nodiscard]] bool is_sending() const noexcept final { return begun_; }

 protected:
  /// Checks a request and chooses its receivers.
  virtual ibv_wc_status begin(SendRequest& request) = 0;

  /// Sends on from where it stopped. Empty while it waits for room on a path.
  virtual std::optional<ibv_wc_status> send(SendRequest& request) noexcept = 0;

  /// Sends a packet to each receiver that has not had it yet. `write(payload)` gives false on a protection
  /// error. The result is like that of `send`.
  template <typename Write>
  std::optional<ibv_wc_status> send_copies(Header header, Write&& write) noexcept {
    while (served_ < receivers_.size() && begun_) {
      header.destination = receivers_[served_];
      header.offset = served_;  // numbers the copies, of which a capture wants only the first
      Path* path = qp_.engine().router().path_to(header.destination).admit(qp_, header);
      if (path == nullptr) return std::nullopt;
      std::byte* buffer = path->reserve(header);
      const std::span payload(buffer != nullptr ? buffer : qp_.scheduler().scratch(), header.length);
      if (!write(payload)) return IBV_WC_LOC_PROT_ERR;
      ++served_;
      if (qp_.engine().has_witness() && path->has_peer() && qp_.may_have_reached(header.destination))
        qp_.engine().note_traffic();
      path->commit(header, payload.data());
    }
    served_ = 0;
    qp_.traffic().count_sent(1, payload_size(header));
    return IBV_WC_SUCCESS;
  }

  void count_received(const Header& header) noexcept {
    qp_.traffic().count_received(1, payload_size(header));
    qp_.engine().note_traffic();
  }

  /// A QP that several subscriptions name still gets one copy.
  void add_receiver(std::uint32_t qp_number, bool is_multicast);

  Qp& qp_;

 private:
  static std::uint32_t payload_size(const Header& header) noexcept {
    return header.length - (header.service == Service::datagram ? route_header_size : 0);
  }

  std::vector<std::uint32_t> receivers_;
  std::size_t served_ = 0;
  bool begun_ = false;
};

}  // namespace verbsmith::soft
