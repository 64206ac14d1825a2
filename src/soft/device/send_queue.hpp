// Posted sends, in the form in which the transports work through them.
#pragma once

#include "soft/device/queue_memory.hpp"
#include "soft/device/scatter_list.hpp"

namespace verbsmith::soft {

constexpr bool is_atomic(ibv_wr_opcode opcode) noexcept {
  return opcode == IBV_WR_ATOMIC_CMP_AND_SWP || opcode == IBV_WR_ATOMIC_FETCH_AND_ADD;
}

/// Followed in its queue by its entries or its inline data, then by its extra: a datagram's Path, a
/// WindowBind, or a TSO header.
struct SendRequest {
  /// A tag-matching rendezvous makes the device post requests of its own.
  enum class Origin : std::uint8_t { application, rendezvous_read, rendezvous_finish };

  [[nodiscard]] bool has(ibv_send_flags flag) const noexcept { return (flags & flag) != 0; }
  /// False if nothing comes of its success.
  [[nodiscard]] bool is_reported() const noexcept {
    return has(IBV_SEND_SIGNALED) || origin != Origin::application;
  }
  [[nodiscard]] bool is_atomic() const noexcept { return soft::is_atomic(opcode); }
  [[nodiscard]] bool awaits_response() const noexcept { return opcode == IBV_WR_RDMA_READ || is_atomic(); }
  [[nodiscard]] bool is_local() const noexcept {
    return opcode == IBV_WR_BIND_MW || opcode == IBV_WR_LOCAL_INV;
  }

  [[nodiscard]] Operation operation() const noexcept {
    switch (opcode) {
      case IBV_WR_RDMA_WRITE:
      case IBV_WR_RDMA_WRITE_WITH_IMM: return Operation::write;
      case IBV_WR_RDMA_READ: return Operation::read;
      case IBV_WR_ATOMIC_CMP_AND_SWP: return Operation::compare_swap;
      case IBV_WR_ATOMIC_FETCH_AND_ADD: return Operation::fetch_add;
      case IBV_WR_ATOMIC_WRITE: return Operation::atomic_write;
      default: return Operation::send;
    }
  }

  [[nodiscard]] std::uint8_t header_flags() const noexcept {
    std::uint8_t result = has(IBV_SEND_SOLICITED) ? Header::solicited : 0;
    if (opcode == IBV_WR_SEND_WITH_IMM || opcode == IBV_WR_RDMA_WRITE_WITH_IMM)
      result |= Header::with_immediate;
    if (opcode == IBV_WR_SEND_WITH_INV) result |= Header::with_invalidate;
    if (is_reported()) result |= Header::wants_answer;
    return result;
  }

  [[nodiscard]] std::byte* data() noexcept { return reinterpret_cast<std::byte*>(this + 1); }
  [[nodiscard]] std::span<const ibv_sge> entries() noexcept {
    return {reinterpret_cast<const ibv_sge*>(data()), count};
  }
  [[nodiscard]] ScatterList list(std::uint32_t protection) noexcept { return {entries(), protection}; }

  /// Copies part of the payload. False on a protection error.
  [[nodiscard]] bool gather(std::uint32_t protection, std::uint32_t offset,
                            std::span<std::byte> to) noexcept {
    if (!has(IBV_SEND_INLINE)) return list(protection).gather(offset, to);
    std::memcpy(to.data(), data() + offset, to.size());
    return true;
  }

  std::uint64_t id;
  std::uint64_t remote_address;
  std::array<std::uint64_t, 2> operands;  ///< to compare or add, and to swap
  std::uint32_t length;
  std::uint32_t remote_key;     ///< or the Q_Key
  std::uint32_t remote_number;  ///< of a datagram's QP, or of an XRC SRQ
  std::uint32_t immediate;      ///< or the key to invalidate
  std::uint32_t first_psn;
  std::uint32_t psn_count;
  ibv_wr_opcode opcode;
  ibv_wc_status status;  ///< a failure waits here for the requests before it to complete
  std::uint16_t header_size;
  std::uint16_t mss;
  std::uint8_t flags;
  std::uint8_t count;
  Origin origin;
  bool is_rehearsal;  ///< a fault rule set its status
};

class SendQueue {
 public:
  SendQueue() = default;

  /// Without the node's lock. `data_size` must be a multiple of 8.
  SendQueue(const Allocator& allocator, std::uint32_t slots, std::uint32_t data_size,
            std::uint32_t extra_size)
      : memory_(allocator, QueueKind::send, slots, sizeof(SendRequest) + data_size + extra_size),
        data_size_(data_size) {}

  [[nodiscard]] SendRequest& at(std::uint32_t position) const noexcept {
    return memory_.at<SendRequest>(position);
  }
  [[nodiscard]] SendRequest& front() const noexcept { return at(completed); }
  [[nodiscard]] bool empty() const noexcept { return completed == posted; }

  template <typename Extra>
  [[nodiscard]] Extra& extra(SendRequest& request) const noexcept {
    return *reinterpret_cast<Extra*>(request.data() + data_size_);
  }

  /// Forgets all requests. Their completions must have been purged.
  void clear() noexcept { posted = completed = slots_in_use = unreported = device_slots_in_use = 0; }

  QueueMemory release_memory() noexcept { return std::move(memory_); }

  // Positions, which count on for ever.
  std::uint32_t posted = 0;
  std::uint32_t completed = 0;

  std::uint32_t slots_in_use = 0;
  std::uint32_t unreported = 0;  ///< complete but unsignaled: the next completion frees their slots too
  std::uint32_t device_slots_in_use = 0;

 private:
  QueueMemory memory_;
  std::uint32_t data_size_ = 0;
};

}  // namespace verbsmith::soft
