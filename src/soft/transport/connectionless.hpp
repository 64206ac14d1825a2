// What UD and raw Ethernet share: a request completes as soon as a copy has gone to each of its receivers.
#pragma once

#include "soft/capture/capture.hpp"
#include "soft/device/queue_pair.hpp"
#include "soft/link/outlet.hpp"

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

  /// Sends on from where it stopped. Empty while it waits for room in a link.
  virtual std::optional<ibv_wc_status> send(SendRequest& request) noexcept = 0;

  /// Sends a packet to each receiver that has not had it yet. `write(payload)` gives false on a protection
  /// error. The result is like that of `send`.
  template <typename Write>
  std::optional<ibv_wc_status> send_copies(Header header, Write&& write) noexcept {
    Node& node = Node::get();
    // A packet that nobody wants still has its keys checked.
    if (receivers_.empty()) {
      const std::span payload(node.scratch(), header.length);
      if (!write(payload)) return IBV_WC_LOC_PROT_ERR;
      if (node.diverts()) capture_unreceived({header, payload});
    }
    while (served_ < receivers_.size() && begun_) {
      header.destination = receivers_[served_];
      header.offset = served_;  // numbers the copies, of which a capture wants only the first
      Outlet outlet(node, header.destination);
      if (!outlet.admit_unreliable(qp_, header.length)) return std::nullopt;
      const std::span payload(outlet.buffer(header.length), header.length);
      if (!write(payload)) return IBV_WC_LOC_PROT_ERR;
      ++served_;
      outlet.send(header, payload.data());
    }
    served_ = 0;
    return IBV_WC_SUCCESS;
  }

  /// A QP that several subscriptions name still gets one copy.
  void add_receiver(std::uint32_t qp_number, bool is_multicast);

  Qp& qp_;

 private:
  std::vector<std::uint32_t> receivers_;
  std::size_t served_ = 0;
  bool begun_ = false;
};

}  // namespace verbsmith::soft
