// Indirect memory keys, which show pieces of registered memory as one range that starts at 0.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "verbsmith/mlx5/device.hpp"
#include "verbsmith/slice.hpp"

namespace verbsmith::mlx5 {

#define VERBSMITH_MLX5_KEY_FLAGS_MEMBERS(X)                       \
  X(indirect, MLX5DV_MKEY_INIT_ATTR_FLAGS_INDIRECT)               \
  X(block_signature, MLX5DV_MKEY_INIT_ATTR_FLAGS_BLOCK_SIGNATURE) \
  X(crypto, MLX5DV_MKEY_INIT_ATTR_FLAGS_CRYPTO)                   \
  X(update_tag, MLX5DV_MKEY_INIT_ATTR_FLAGS_UPDATE_TAG)           \
  X(remote_invalidate, MLX5DV_MKEY_INIT_ATTR_FLAGS_REMOTE_INVALIDATE)
/// What a key can do.
/// Man: mlx5dv_create_mkey(3).
VERBSMITH_FLAGS(KeyFlags, std::uint32_t, VERBSMITH_MLX5_KEY_FLAGS_MEMBERS)

/// For `create_key`.
/// Man: mlx5dv_create_mkey(3).
struct KeyOptions {
  std::uint16_t max_entries = 4;        ///< the pieces of a layout; an interleaved one takes one more
  KeyFlags flags = KeyFlags::indirect;  ///< must not be `none`
};

/// One source of an interleaved layout. Each round takes `length` bytes of `memory`, and passes over `skip`.
/// Together they must be below 65536.
/// Man: mlx5dv_wr_post(3).
struct Stride {
  Slice memory{};            ///< from the first round's bytes to the end of the last one's, or beyond
  std::uint32_t length = 0;  ///< in bytes
  std::uint32_t skip = 0;    ///< in bytes
};

/// For `Batch::configure`. What is left empty stays as it was.
/// Man: mlx5dv_wr_mkey_configure(3).
struct KeyConfiguration {
  std::optional<Access> access{};                    ///< of `local_write` and the three remote rights
  std::span<const Slice> list{};                     ///< a layout of these pieces, one after the other
  std::span<const Stride> interleaved{};             ///< or one that takes from each of these in turn
  std::uint32_t rounds = 1;                          ///< how often it does
  const mlx5dv_sig_block_attr* signature = nullptr;  ///< needs `KeyFlags::block_signature`
  bool reset_signature = false;                      ///< drops the signature that it has
  const mlx5dv_crypto_attr* crypto = nullptr;        ///< needs `KeyFlags::crypto`
};

/// A key, which `create_key` makes and an `mlx5::Batch` gives its layout. Like a slice, a layout does not
/// keep its regions alive: a request that reaches one that is gone fails with a protection error.
/// Threads: any, while no other configures the key.
/// Man: mlx5dv_create_mkey(3).
class MemoryKey : public Handle<MemoryKey, mlx5dv_mkey> {
 public:
  using Handle::Handle;

  /// What local requests name it by.
  [[nodiscard]] std::uint32_t lkey() const { return checked()->lkey; }
  /// What peers, and an invalidation, name it by.
  [[nodiscard]] std::uint32_t rkey() const { return checked()->rkey; }
  /// What the device granted, which may be more than was asked for.
  [[nodiscard]] std::uint16_t max_entries() const;
  /// The bytes of the layout that was last added to a batch; 0 before the first. A batch that is dropped or
  /// refused does not take its size back, so give the key a layout anew before `slice` or `remote`.
  [[nodiscard]] std::uint64_t size() const;

  /// Part of the layout, for a local request; without a length, all from `offset` on.
  /// Throws: ERANGE unless it lies within `size()`, and is shorter than 4 GiB.
  [[nodiscard]] Slice slice(std::uint64_t offset, std::uint64_t length) const;
  [[nodiscard]] Slice slice(std::uint64_t offset = 0) const { return slice(offset, size() - offset); }
  /// All of the layout, for a peer.
  [[nodiscard]] RemoteSlice remote() const { return {0, size(), rkey()}; }

  /// The first signature error since the last call, or MLX5DV_MKEY_NO_ERR.
  /// Throws: EINVAL for a key without `KeyFlags::block_signature`.
  /// Man: mlx5dv_mkey_check(3).
  [[nodiscard]] mlx5dv_mkey_err check_signature() const;
};

/// Creates a key without a layout.
/// Throws: EOPNOTSUPP for a device that is not mlx5 or lacks one of the flags, EBADF if `pd` is empty, or the
/// driver's errno if it refuses.
/// Threads: any.
/// Man: mlx5dv_create_mkey(3).
[[nodiscard]] MemoryKey create_key(const ProtectionDomain& pd, const KeyOptions& options = {});

}  // namespace verbsmith::mlx5
