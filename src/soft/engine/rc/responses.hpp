// The responses that a responder owes to reads and atomics, in the order of their requests.
#pragma once

#include "soft/engine/queue_pair.hpp"

namespace verbsmith::soft {

class Responses {
 public:
  struct Response {
    bool is_read;
    bool is_repeat;
    std::uint32_t psn;      ///< of the next packet
    std::uint64_t address;  ///< or the atomic's result
    std::uint32_t key;
    std::uint32_t protection;
    std::uint32_t offset;
    std::uint32_t total;
  };

  Responses(Qp& qp, Service service) noexcept : qp_(qp), service_(service) {}

  [[nodiscard]] bool empty() const noexcept { return sent_ == added_; }

  /// False if the requester has more reads and atomics in flight than `max_dest_rd_atomic`. A late duplicate
  /// may be of a request that it has completed long since, so the response to a duplicate gives way.
  [[nodiscard]] bool make_room() noexcept {
    const std::uint32_t limit = std::min<std::uint32_t>(qp_.attributes().max_dest_rd_atomic, capacity);
    if (added_ - sent_ == limit && !empty() && queue_[sent_ % capacity].is_repeat) ++sent_;
    return added_ - sent_ < limit;
  }

  void add_read(const Header& request, std::uint32_t protection) noexcept;
  void add_atomic(std::uint32_t psn, std::uint64_t original) noexcept;

  /// Answers a repeated atomic from memory, since it must not be applied twice.
  void repeat_atomic(std::uint32_t psn) noexcept;
  void forget_atomics() noexcept { atomics_done_ = 0; }

  /// Marks the response that was just added, if it is for `psn`, as that to a duplicate.
  void mark_repeat(std::uint32_t psn) noexcept;

  /// Drops the responses from `psn` on: the requester is asking for them again.
  void drop_from(std::uint32_t psn) noexcept;
  void clear() noexcept { sent_ = added_; }

  /// That of a response's next packet.
  [[nodiscard]] Header header_of(const Response& response) const noexcept {
    return {.type = response.is_read ? PacketType::read_response : PacketType::atomic_response,
            .service = service_,
            .destination = qp_.attributes().dest_qp_num,
            .psn = response.psn,
            .length = std::min(response.total - response.offset, max_fragment),
            .total = response.total,
            .offset = response.offset,
            .immediate = qp_.attributes().max_dest_rd_atomic,
            .address = response.is_read ? 0 : response.address,
            .source = qp_.number()};
  }

  /// Sends until the path is full. If a read's memory has gone, drops the rest and returns its PSN.
  std::optional<std::uint32_t> transmit() noexcept;

 private:
  static constexpr std::uint32_t capacity = 16;

  struct Atomic {
    std::uint32_t psn;
    std::uint64_t original;
  };

  const std::byte* payload_of(const Response& response, Path& path, Header& header) const noexcept;

  Qp& qp_;
  Service service_;
  std::uint32_t added_ = first_position;
  std::uint32_t sent_ = first_position;
  std::uint64_t atomics_done_ = 0;
  std::array<Response, capacity> queue_{};
  std::array<Atomic, capacity> atomics_{};
};

}  // namespace verbsmith::soft
