// A QP with its two rings, of any type that has them; or a DCT, which has none.
#pragma once

#include "card/mlx5/receive_ring.hpp"
#include "card/mlx5/send_decoder.hpp"

namespace verbsmith::card::mlx5 {

class QueuePair : public CardQp, private ReceiveSource, private LocalWork {
 public:
  struct Layout {
    Ring sends{};
    Ring receives{};
    std::uint64_t record = 0;
    std::uint32_t user_index = 0;
    bool scatters_to_completion = false;
  };

  /// The request's `max_send_sge` is the most that an entry may have. The rings decide the rest of its
  /// capacity.
  QueuePair(Session& session, QpRequest request, const Layout& layout);
  ~QueuePair() override;

  bool take_sends() noexcept final;
  bool take_receives() noexcept final;
  void note_receives() noexcept final;

  /// A DCT gets its number on the way to RTR.
  [[nodiscard]] std::uint32_t first_number() const noexcept final {
    return qp().dynamic().is_target ? 0 : qp().number();
  }
  void modify(const ibv_qp_attr& wanted, int mask, Command& command) override;

  /// For a firmware command, which has rules of its own for the transitions.
  void configure(const ibv_qp_attr& wanted, int mask);

  /// The blocks of its send ring, and the entries of its receive ring. Either may be 0.
  [[nodiscard]] std::uint32_t send_blocks() const noexcept { return sends_.count(); }
  [[nodiscard]] std::uint32_t receive_entries() const noexcept { return receives_.count(); }

  /// What firmware commands set and read back. Nothing depends on it.
  struct Notes {
    std::uint16_t udp_source_port = 0;
    std::uint8_t lag_port = 1;
  } notes;

 private:
  /// To be called after each change of state.
  void follow_state() noexcept;
  void fetch_receives() noexcept final;
  bool fetch() noexcept;
  ibv_wc_status execute(std::uint64_t id) noexcept final;
  /// Each hands the next entry to the engine. `posted` is the count of the doorbell record.
  bool enqueue_fast() noexcept;
  [[gnu::noinline]] void enqueue(std::uint16_t posted) noexcept;
  ibv_wc_status status_of(const Wqe& wqe, auto work) noexcept;

  Ring sends_;
  Doorbell send_doorbell_;
  std::uint16_t fetched_ = 0;  ///< in blocks
  std::shared_ptr<Region> send_region_;
  std::optional<SendDecoder> decoder_;
  ReceiveRing receives_;
  WorkRequest fast_request_;         ///< kept, since a new one is cleared with a slow string instruction
  bool has_noted_receives_ = false;  ///< and not fetched them yet
};

}  // namespace verbsmith::card::mlx5
