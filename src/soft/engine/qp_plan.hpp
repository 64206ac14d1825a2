// What a QP is to be made of: options that have been checked against the device, and the memory of its
// queues.
#pragma once

#include <algorithm>
#include <optional>

#include "soft/engine/decoded_request.hpp"
#include "soft/engine/send_queue.hpp"
#include "soft/engine/shared_receive_queue.hpp"
#include "soft/engine/work_queue.hpp"

namespace verbsmith::soft {

/// What the type of QP has no use for is ignored.
struct QpOptions {
  ibv_qp_type type = IBV_QPT_RC;
  ibv_qp_cap capacity{};
  const Domain* domain = nullptr;
  Cq* send_cq = nullptr;
  Cq* receive_cq = nullptr;
  Srq* srq = nullptr;
  std::shared_ptr<const XrcDomain> xrc_domain{};
  bool signals_all = false;
  std::uint32_t create_flags = 0;
  std::optional<std::uint32_t> max_tso_header{};
  /// Receive-side scaling needs both.
  IndirectionTable* table = nullptr;
  std::optional<ibv_rx_hash_conf> hash{};

  // For a card.

  /// `capacity` is that of the card's own queues, and is granted whatever the device reports.
  bool is_sized_by_card = false;
  /// A send of up to this size goes to CompletionSink::stage, and not to its receive.
  std::uint8_t most_bytes_in_completion = 0;
  std::uint32_t user_index = 0;
  LocalWork* local_work = nullptr;
  DynamicOptions dynamic{};  ///< for IBV_QPT_DRIVER
};

/// The bytes that a request's inline data or its SGEs take, so that what follows them is aligned.
constexpr std::uint32_t data_room(const ibv_qp_cap& capacity) noexcept {
  return std::max<std::uint32_t>((capacity.max_inline_data + 7) & ~7U,
                                 capacity.max_send_sge * sizeof(ibv_sge));
}

/// Make and destroy it without the engine's lock, since it calls the allocator.
class QpPlan {
 public:
  static constexpr std::size_t hash_key_size = 40;

  /// Refuses options that contradict each other, or that the device does not have.
  QpPlan(const Device& device, QpOptions options, const Allocator& allocator);

  /// As they are granted.
  [[nodiscard]] const QpOptions& options() const noexcept { return options_; }

 private:
  friend class Qp;

  [[nodiscard]] bool has_receive_queue() const noexcept {
    return options_.receive_cq != nullptr && options_.srq == nullptr;
  }
  [[nodiscard]] bool matches_tags() const noexcept {
    return options_.srq != nullptr && options_.srq->tags() != nullptr;
  }

  void drop_unused() noexcept;
  void check_features(const Device& device) const;
  void check_parents() const;
  void grant_capacity(const Device& device);
  void allocate(const Allocator& allocator);

  QpOptions options_;
  SendQueue sends_;
  ReceiveQueue::Storage receives_;
};

}  // namespace verbsmith::soft
