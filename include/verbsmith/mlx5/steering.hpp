// Software steering ("direct rules"), in which libmlx5 writes the card's tables itself. No card has run these
// calls. A domain has tables, a table has matchers, and a matcher has rules, each with its actions.
// Masks, values and commands are the bytes that the card's programming manual defines.
// Threads: any.
// Man: mlx5dv_dr_flow(3).
#pragma once

#include <infiniband/mlx5dv.h>

#include <cstddef>
#include <cstdint>
#include <span>
#include <string>

#include "verbsmith/mlx5/flow.hpp"

namespace verbsmith::mlx5::dr {

class Domain;
class Table;
struct Branch;
struct MeterOptions;
struct SamplerOptions;

/// What a rule does with its packets. Rules may share one, and keep it alive, as it does what it names.
class Action : public Handle<Action, mlx5dv_dr_action> {
 public:
  using Handle::Handle;

  /// Discards them.
  /// Throws: EOPNOTSUPP without the real libmlx5 or for an object of another vendor, EBADF for an empty
  /// handle, or the driver's errno if it refuses.
  [[nodiscard]] static Action drop();
  /// Sends them where the domain's packets go that match nothing.
  /// Throws: as `drop`.
  [[nodiscard]] static Action default_miss();
  /// Puts `tag` in their completions.
  /// Throws: as `drop`.
  [[nodiscard]] static Action tag(std::uint32_t tag);
  /// Counts them in a DevX flow counter, or in the one at `offset` of a bulk.
  /// Throws: as `drop`.
  [[nodiscard]] static Action count(const DevxObject& counter, std::uint32_t offset = 0);

  /// Delivers them to a raw packet QP.
  /// Throws: as `drop`.
  [[nodiscard]] static Action to_qp(const QueuePair& qp);
  /// Delivers them to a DevX TIR.
  /// Throws: as `drop`.
  [[nodiscard]] static Action to_tir(const DevxObject& tir);
  /// Goes on in another table, which is not the root.
  /// Throws: as `drop`.
  [[nodiscard]] static Action to_table(const Table& table);
  /// Goes on at that priority of the root table.
  /// Throws: as `drop`.
  [[nodiscard]] static Action to_root_table(const Table& table, std::uint16_t priority);
  /// Sends them to a virtual port of an FDB domain.
  /// Throws: as `drop`.
  [[nodiscard]] static Action to_vport(const Domain& domain, std::uint32_t vport);
  /// The same by the number of the device's port that represents it.
  /// Throws: as `drop`.
  [[nodiscard]] static Action to_ib_port(const Domain& domain, std::uint32_t port);
  /// Sends a copy to each of two or more destinations.
  /// Throws: as `drop`.
  [[nodiscard]] static Action to_all(const Domain& domain, std::span<const Branch> branches);

  /// Takes the outer VLAN tag off.
  /// Throws: as `drop`.
  [[nodiscard]] static Action pop_vlan();
  /// Adds a VLAN tag: the EtherType and the TCI, in network byte order.
  /// Throws: as `drop`.
  [[nodiscard]] static Action push_vlan(const Domain& domain, std::uint32_t header);
  /// Sets, adds to or copies fields of their headers. `flags` are `mlx5dv_dr_action_flags`.
  /// Throws: EINVAL unless `commands` is a multiple of 8 bytes, the size of each, and otherwise as `drop`.
  [[nodiscard]] static Action modify_header(const Domain& domain, std::span<const std::byte> commands,
                                            std::uint32_t flags = 0);
  /// Puts them into a tunnel, or takes them out. `header` is what it adds, if anything.
  /// Throws: as `drop`.
  [[nodiscard]] static Action reformat(const Domain& domain, mlx5dv_flow_action_packet_reformat_type type,
                                       std::span<const std::byte> header = {}, std::uint32_t flags = 0);

  /// Applies further actions to a copy of some of them.
  /// Throws: as `drop`.
  [[nodiscard]] static Action sample(const SamplerOptions& options);
  /// Gives each a colour by the flow's rate.
  /// Throws: as `drop`.
  [[nodiscard]] static Action meter(const MeterOptions& options);
  /// Runs an advanced steering operation (ASO) on the entry at `offset` of a DevX object, and leaves the
  /// result in the register `reg_c_index`.
  /// Throws: as `drop`.
  [[nodiscard]] static Action aso(const Domain& domain, const DevxObject& object, std::uint32_t offset,
                                  std::uint32_t flags, std::uint8_t reg_c_index);

  /// Changes those parameters of a meter that `fields` selects, a mask in network byte order.
  /// Throws: EINVAL if it is another kind of action.
  void modify_meter(const MeterOptions& options, std::uint64_t fields) const;
  /// Changes an ASO action, for the rules that are created from now on.
  /// Throws: EINVAL if it is another kind of action.
  void modify_aso(std::uint32_t offset, std::uint32_t flags, std::uint8_t reg_c_index) const;
};

/// A value under its matcher's mask, with actions. It is in force until its last handle goes.
class Rule : public Handle<Rule, mlx5dv_dr_rule> {
 public:
  using Handle::Handle;

  /// Its entries, as the comma-separated text of libmlx5's debugging tools.
  /// Man: mlx5dv_dump(3).
  [[nodiscard]] std::string dump() const;
};

/// A mask that rules share.
class Matcher : public Handle<Matcher, mlx5dv_dr_matcher> {
 public:
  using Handle::Handle;

  /// A rule for the packets that equal `value` under the mask. The actions run in their order.
  /// Throws: EINVAL for a value over `max_match_size`.
  [[nodiscard]] Rule create_rule(std::span<const std::byte> value, std::span<const Action> actions) const;
  /// Says how many rules to expect, and whether the matcher may grow.
  void set_layout(mlx5dv_dr_matcher_layout layout) const;
  /// It and its rules, as in `Rule::dump`.
  /// Man: mlx5dv_dump(3).
  [[nodiscard]] std::string dump() const;
};

/// A flow table.
class Table : public Handle<Table, mlx5dv_dr_table> {
 public:
  using Handle::Handle;

  /// A matcher. The lowest `priority` wins, and `match_criteria_enable` is as in FlowMatcherOptions.
  /// Throws: EINVAL for a mask over `max_match_size`.
  [[nodiscard]] Matcher create_matcher(std::uint16_t priority, std::uint8_t match_criteria_enable,
                                       std::span<const std::byte> mask) const;
  /// It and all that it holds, as in `Rule::dump`.
  /// Man: mlx5dv_dump(3).
  [[nodiscard]] std::string dump() const;
};

/// The tables for what a NIC receives, for what it sends, or for its switch (FDB).
class Domain : public Handle<Domain, mlx5dv_dr_domain> {
 public:
  using Handle::Handle;

  /// A table. Packets begin at level 0, the root, which the kernel manages.
  [[nodiscard]] Table create_table(std::uint32_t level) const;
  /// Waits until earlier changes are in force. `flags` are `mlx5dv_dr_domain_sync_flags`.
  void sync(std::uint32_t flags = MLX5DV_DR_DOMAIN_SYNC_FLAGS_SW | MLX5DV_DR_DOMAIN_SYNC_FLAGS_HW) const;
  /// Whether a rule may equal an earlier one, as it may at first.
  void allow_duplicate_rules(bool allow) const;
  /// Whether the card's memory that rules no longer need goes back to the system. At first it is kept.
  void reclaim_device_memory(bool reclaim) const;
  /// It and all that it holds, as in `Rule::dump`.
  /// Man: mlx5dv_dump(3).
  [[nodiscard]] std::string dump() const;
};

/// One destination of `Action::to_all`.
struct Branch {
  Action destination{};  ///< an action that delivers or forwards
  Action reformat{};     ///< if set, is applied to this copy first
};

/// For `Action::sample`.
struct SamplerOptions {
  std::uint32_t ratio = 1;            ///< one packet in so many is copied
  Table next_table{};                 ///< where all of the originals go on
  std::span<const Action> actions{};  ///< for the copies
  std::uint64_t set_command = 0;      ///< 8 bytes that restore a register in the originals, or zeros
};

/// For `Action::meter`.
struct MeterOptions {
  Table next_table{};                       ///< where the packets go on; not the root
  bool active = true;                       ///< false lets every packet through unmeasured
  std::uint8_t reg_c_index = 0;             ///< the register that gets the colour
  std::span<const std::byte> parameters{};  ///< the rates and the burst sizes
};

/// Creates a domain.
/// Throws: EOPNOTSUPP if the device is not mlx5 or lacks the feature, EBADF if `context` is empty, or the
/// driver's errno if it refuses.
[[nodiscard]] Domain create_domain(const Context& context, mlx5dv_dr_domain_type type);

}  // namespace verbsmith::mlx5::dr
