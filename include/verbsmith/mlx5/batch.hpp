// A batch that also takes mlx5's own requests: key layouts, copies and hand-made entries.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "verbsmith/mlx5/memory_key.hpp"
#include "verbsmith/mlx5/queues.hpp"

namespace verbsmith::detail {
/// Throws EINVAL unless `mlx5::create_qp` made it an extended QP.
BatchState& direct_state(const QueuePair& qp);

/// Each throws for what libmlx5 would crash on, cut short, or refuse without a reason.
void check_copy_request(const BatchState& state, std::uint64_t length);
void check_raw_entry(const BatchState& state, std::span<const std::byte> entry);
/// This also records the key's new size.
void admit_configuration(const BatchState& state, const mlx5::MemoryKey& key,
                         const mlx5::KeyConfiguration& configuration);

void build_configuration(ibv_qp_ex* qp, mlx5dv_qp_ex* direct, mlx5dv_mkey* key,
                         const mlx5::KeyConfiguration& configuration) noexcept;
}  // namespace verbsmith::detail

namespace verbsmith::mlx5 {

/// Requests run in order, so a key may be used by the request after the one that gives it its layout.
///
///     mlx5::Batch batch(qp);
///     batch.map_list(key, Access::local_write, {header, payload});
///     batch.write(key.slice(), remote).signaled();
///     batch.submit();
///
/// Throws: EOPNOTSUPP if the QP was not created with that member of Requests.
/// Threads: one at a time.
/// Man: mlx5dv_wr_post(3).
class Batch : public verbsmith::Batch {
 public:
  /// Opens a batch, as `QueuePair::batch` does.
  /// Throws: EINVAL unless `create_qp` or `create_dc_initiator` made it an extended QP. EBADF if it is empty.
  explicit Batch(const QueuePair& qp) : Batch(qp, detail::direct_state(qp)) {}

  /// Adds a change of a key's rights, layout, signature or encryption.
  /// Throws: EINVAL for two layouts, for more pieces than the key or the QP has room for, or for a stride
  /// that is too long. ERANGE if a stride's memory is too short. EBADF if the key is empty.
  /// Man: mlx5dv_wr_mkey_configure(3).
  auto configure(const MemoryKey& key, const KeyConfiguration& configuration) {
    detail::admit_configuration(state_, key, configuration);
    return add(detail::Local{}, &detail::build_configuration, "configure_key", direct(), key.native(),
               configuration);
  }
  /// Adds a layout of `pieces`, one after the other. They must total less than 2 GiB.
  /// Throws: as `configure`.
  template <SliceList Pieces = Slices>
  auto map_list(const MemoryKey& key, Access access, const Pieces& pieces) {
    const Slices& slices = pieces;
    const std::span list(reinterpret_cast<const Slice*>(slices.native()), slices.count());
    return configure(key, {.access = access, .list = list});
  }
  /// Adds a layout that takes from each of `strides` in turn, `rounds` times.
  /// Throws: as `configure`.
  auto map_interleaved(const MemoryKey& key, Access access, std::span<const Stride> strides,
                       std::uint32_t rounds) {
    return configure(key, {.access = access, .interleaved = strides, .rounds = rounds});
  }

  /// Adds a copy by the card from `source` to the start of `destination`. A later request that reads the copy
  /// needs `SendFlags::fence`.
  /// Throws: ERANGE if `destination` is too short. EINVAL if `source` is empty.
  auto copy(const Slice& destination, const Slice& source) {
    detail::check_copy_request(state_, source.size());
    detail::check_range(0, source.size(), destination.size());
    return add(detail::Local{}, &build_copy, "copy", direct(), destination, source);
  }

  /// Adds an entry that the program has built, and fills in its index. Only `id` applies to it, since its
  /// flags lie within. It must be no larger than the QP's largest own entry.
  /// Throws: EINVAL if `entry` is shorter than its control segment says.
  /// Man: mlx5dv_wr_post(3).
  auto raw(std::span<const std::byte> entry) {
    detail::check_raw_entry(state_, entry);
    return add(detail::Local{}, &build_raw, "raw", direct(), entry.data());
  }

 private:
  Batch(const QueuePair& qp, detail::BatchState& state)
      : verbsmith::Batch(qp.native_ex(), &state), state_(state) {}

  [[nodiscard]] mlx5dv_qp_ex* direct() const noexcept { return state_.direct_verbs; }
  static void build_copy(ibv_qp_ex*, mlx5dv_qp_ex* direct, const Slice& to, const Slice& from) noexcept {
    mlx5dv_wr_memcpy(direct, to.lkey(), to.address(), from.lkey(), from.address(), from.size());
  }
  static void build_raw(ibv_qp_ex*, mlx5dv_qp_ex* direct, const std::byte* entry) noexcept {
    mlx5dv_wr_raw_wqe(direct, entry);
  }

  const detail::BatchState& state_;
};

}  // namespace verbsmith::mlx5
