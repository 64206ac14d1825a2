// Posted sends, in the form in which the transports work through them.
#pragma once

#include "soft/engine/completion_queue.hpp"
#include "soft/engine/scatter_list.hpp"

namespace verbsmith::soft {

/// Followed in its queue by its SGEs or its inline data, then by its extra: a datagram's Route, a WindowBind,
/// MaskedOperands, a DynamicExtra or a TSO header.
struct SendRequest {
  /// A tag-matching rendezvous makes the device post requests of its own.
  enum class Origin : std::uint8_t { application, rendezvous_read, rendezvous_finish };

  [[nodiscard]] const rules::Opcode& info() const noexcept { return rules::opcodes[opcode]; }
  [[nodiscard]] bool has(ibv_send_flags flag) const noexcept { return (flags & flag) != 0; }
  /// False if nothing comes of its success.
  [[nodiscard]] bool is_reported() const noexcept {
    return has(IBV_SEND_SIGNALED) || origin != Origin::application;
  }
  /// True if it is the application's, and has not failed.
  [[nodiscard]] bool is_plain() const noexcept {
    return origin == Origin::application && status == IBV_WC_SUCCESS;
  }
  [[nodiscard]] bool has_response() const noexcept { return info().has_response(); }
  /// True if it sends no packet.
  [[nodiscard]] bool is_local() const noexcept { return info().packet == PacketType::none; }

  [[nodiscard]] std::uint8_t header_flags() const noexcept {
    using Extra = rules::Opcode::Extra;
    std::uint8_t result = has(IBV_SEND_SOLICITED) ? Header::solicited : 0;
    if (info().extra == Extra::immediate) result |= Header::with_immediate;
    if (info().extra == Extra::key_to_invalidate) result |= Header::with_invalidate;
    if (is_reported()) result |= Header::ack_request;
    return result;
  }

  [[nodiscard]] std::byte* data() noexcept { return reinterpret_cast<std::byte*>(this + 1); }
  [[nodiscard]] std::span<const ibv_sge> entries() noexcept {
    return {reinterpret_cast<const ibv_sge*>(data()), count};
  }
  [[nodiscard]] ScatterList list(const MemoryAccess& memory) noexcept { return {entries(), memory}; }

  /// A part of the payload where it lies, if it is one piece that cannot fault; or else null.
  [[nodiscard]] const std::byte* in_place(const MemoryAccess& memory, std::uint32_t offset,
                                          std::uint32_t size) noexcept {
    return has(IBV_SEND_INLINE) ? data() + offset : list(memory).in_place(offset, size);
  }

  /// Copies a part of the payload. False on a protection error.
  [[nodiscard]] bool gather(const MemoryAccess& memory, std::uint32_t offset,
                            std::span<std::byte> to) noexcept {
    if (!has(IBV_SEND_INLINE)) return list(memory).gather(offset, to);
    std::memcpy(to.data(), data() + offset, to.size());
    return true;
  }

  std::uint64_t id;
  std::uint64_t remote_address;
  std::array<std::uint64_t, 2> operands;
  std::uint32_t length;
  std::uint32_t remote_key;
  std::uint32_t remote_number;
  std::uint32_t immediate;
  std::uint32_t first_psn;
  std::uint32_t psn_count;
  std::uint32_t opcode;  ///< an index of rules::opcodes
  ibv_wc_status status;  ///< a failure waits here for the requests before it to complete
  std::uint16_t header_size;
  std::uint16_t mss;
  std::uint8_t flags;
  std::uint8_t count;
  Origin origin;
  bool has_injected_status;  ///< a fault rule set its status
};

class SendQueue {
 public:
  /// The slots that only the device's own requests use.
  static constexpr std::uint32_t device_slots = 64;

  SendQueue() = default;

  /// Without the engine's lock. `data_size` must be a multiple of 8.
  SendQueue(const Allocator& allocator, std::uint32_t slots, std::uint32_t data_size,
            std::uint32_t extra_size)
      : memory_(allocator, QueueKind::send, slots, sizeof(SendRequest) + data_size + extra_size),
        data_size_(data_size) {}

  // Positions, which count on for ever.
  [[nodiscard]] std::uint32_t posted() const noexcept { return posted_; }
  [[nodiscard]] std::uint32_t completed() const noexcept { return completed_; }

  [[nodiscard]] SendRequest& at(std::uint32_t position) const noexcept {
    return memory_.at<SendRequest>(position);
  }
  [[nodiscard]] SendRequest& front() const noexcept { return at(completed_); }
  [[nodiscard]] bool empty() const noexcept { return completed_ == posted_; }

  template <typename Extra>
  [[nodiscard]] Extra& extra(SendRequest& request) const noexcept {
    return *reinterpret_cast<Extra*>(request.data() + data_size_);
  }

  template <typename Extra>
  [[nodiscard]] const Extra& extra(const SendRequest& request) const noexcept {
    return *reinterpret_cast<const Extra*>(reinterpret_cast<const std::byte*>(&request + 1) + data_size_);
  }

  /// The application's requests that are posted, or whose completion has not been polled.
  [[nodiscard]] std::uint32_t slots_in_use() const noexcept { return slots_in_use_; }

  /// The slot for the application's next request.
  [[nodiscard]] SendRequest& push() noexcept {
    ++slots_in_use_;
    return at(posted_++);
  }

  [[nodiscard]] bool has_device_slots(std::uint32_t count) const noexcept {
    return device_slots_in_use_ + count <= device_slots;
  }
  [[nodiscard]] SendRequest& push_own() noexcept {
    ++device_slots_in_use_;
    return at(posted_++);
  }

  /// Takes the oldest request off the queue. It stays readable until the next push.
  const SendRequest& pop() noexcept {
    const SendRequest& request = at(completed_++);
    request.origin == SendRequest::Origin::application ? ++unreported_ : --device_slots_in_use_;
    return request;
  }

  /// Takes off the requests before `position`, which must all be the application's and unsignaled.
  void pop_unreported(std::uint32_t position) noexcept {
    unreported_ += position - std::exchange(completed_, position);
  }

  /// A completion that, when it is polled, frees the slots of all requests that were popped since the last
  /// one.
  [[nodiscard]] Completion completion(const ibv_wc& plain) noexcept {
    return {.plain = plain, .slots_in_use = &slots_in_use_, .slots = std::exchange(unreported_, 0)};
  }

  /// The same in place: see Cq::prepare.
  [[nodiscard]] ibv_wc& prepare_completion(Cq& cq) noexcept {
    return cq.prepare(&slots_in_use_, std::exchange(unreported_, 0));
  }

  /// Forgets all requests. Their completions must have been purged.
  void clear() noexcept {
    posted_ = completed_ = first_position;
    slots_in_use_ = unreported_ = device_slots_in_use_ = 0;
  }

  QueueMemory release_memory() noexcept { return std::move(memory_); }

 private:
  std::uint32_t posted_ = first_position;
  std::uint32_t completed_ = first_position;
  std::uint32_t slots_in_use_ = 0;
  std::uint32_t unreported_ = 0;
  std::uint32_t device_slots_in_use_ = 0;
  QueueMemory memory_;
  std::uint32_t data_size_ = 0;
};

}  // namespace verbsmith::soft
