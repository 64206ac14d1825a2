// From an entry of a send queue to the engine's request.
#pragma once

#include <map>

#include "card/mlx5/wqe.hpp"
#include "soft/engine/queue_pair.hpp"

namespace verbsmith::card::mlx5 {

class SendDecoder {
 public:
  /// The most that a request can have: the data segments that a card allows, and inline data on both sides of
  /// the ring's end.
  static constexpr std::uint32_t max_entries = 34;

  /// Inline data is not copied. It becomes an SGE in the ring, which `ring_key` covers, and stays there until
  /// the request is complete.
  SendDecoder(const Ring& ring, std::uint32_t ring_key) noexcept : ring_(ring), ring_key_(ring_key) {}

  /// Fills in all but the id and the flags. The request is good until the next call, and while `wqe` lives.
  /// Throws a BadEntry.
  void decode(const Qp& qp, Wqe& wqe, DecodedRequest& request);

  /// For a QP whose port may change.
  void forget_routes() noexcept { routes_.clear(); }

 private:
  /// An address vector, without its key and its QP number.
  using Address = std::array<std::uint8_t, sizeof(mlx5_wqe_av) - offsetof(mlx5_wqe_av, stat_rate_sl)>;

  void read_address(const Qp& qp, Wqe& wqe, DecodedRequest& request);
  [[nodiscard]] const Route& route_of(const Qp& qp, const mlx5_wqe_av& vector);
  void read_ethernet(const Qp& qp, Wqe& wqe, WorkRequest& work);
  void read_data(const Qp& qp, Wqe& wqe, const WorkRequest& work);
  void add_entry(const Qp& qp, const ibv_sge& entry);
  void add_inline(const Qp& qp, const Wqe& wqe, std::size_t offset, std::size_t length);

  Ring ring_;
  std::uint32_t ring_key_;
  std::array<ibv_sge, max_entries> entries_{};
  std::uint32_t count_ = 0;
  std::map<Address, Route> routes_;
  Route dead_route_{};
};

}  // namespace verbsmith::card::mlx5
