// A Link as the engine's Path to another process.
#pragma once

#include "soft/engine/engine.hpp"
#include "soft/fabric/shm/link.hpp"
#include "soft/fabric/shm/peer_host.hpp"

namespace verbsmith::soft {

/// What a path must know of the thread that calls it, to choose how a large message goes.
class CallerState {
 public:
  /// True if the caller will come back to a link that it leaves with more to write.
  [[nodiscard]] virtual bool will_return() const noexcept = 0;
  /// True if the caller has nothing better to do than copy into the ring, while the peer copies out of it.
  [[nodiscard]] virtual bool has_time_to_copy(bool peer_polls) const noexcept = 0;

 protected:
  ~CallerState() = default;
};

class ShmPath final : public Path {
 public:
  ShmPath(Scheduler& scheduler, const CallerState& caller, Link::Ends ends)
      : host(ends.peer_slot), link_(std::move(ends)), scheduler_(scheduler), caller_(caller) {}

  [[nodiscard]] Link& link() noexcept { return link_; }
  [[nodiscard]] const Link& link() const noexcept { return link_; }

  [[nodiscard]] Path* admit(Sender& sender, const Header& header) noexcept override;
  [[nodiscard]] std::byte* reserve(const Header& header) noexcept override {
    return link_.stores_itself(header.length) ? nullptr : link_.payload(header.length);
  }
  void commit(const Header& header, const std::byte* payload) noexcept override;
  void post(const Header& header, const std::byte* payload) noexcept override;
  void acknowledge(const Header& ack, bool is_awaited) noexcept override;
  void flush() noexcept override { link_.flush(); }
  /// At once if that is cheap. A doorbell waits for the end of the call, so that one serves all packets.
  void flush_soon() noexcept {
    keeps_stores_in_order&& link_.is_polled() ? link_.flush() : scheduler_.queue_flush(*this);
  }

  [[nodiscard]] std::uint32_t single_copy_size(const Header& next, std::uint32_t available,
                                               std::uint32_t rest) noexcept override;
  void commit_single_copy(const Header& header, const std::byte* payload,
                          std::uint32_t key) noexcept override;
  void revoke_single_copies(std::uint32_t requester) noexcept override {
    link_.revoke_single_copies(requester, 0);
  }

  [[nodiscard]] std::uint32_t position() const noexcept override { return link_.position(); }
  [[nodiscard]] bool is_peer_behind(std::uint32_t /*destination*/, std::uint32_t position,
                                    bool awaits_responses) const noexcept override {
    return link_.has_unread(position) || (awaits_responses && link_.peer_is_congested());
  }

  void send_fast(Requester& requester) noexcept override;

  PeerHost host;

 private:
  Link link_;
  Scheduler& scheduler_;
  const CallerState& caller_;
  DroppingPath overflow_;
};

}  // namespace verbsmith::soft
