// The mlx5dv_wr_* calls one at a time, for bindings and for code ported from C. In new code prefer
// mlx5::Batch. `RequestBuilder::set_target` gives a request its DC address.
// Throws: EINVAL for a call out of order, or for what `mlx5::Batch` refuses. EOPNOTSUPP if the QP was not
// created with that member of Requests.
// Threads: one at a time.
// Man: mlx5dv_wr_post(3).
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "verbsmith/mlx5/memory_key.hpp"
#include "verbsmith/request_builder.hpp"

namespace verbsmith::mlx5 {

/// Adds a copy by the card of `length` bytes.
void add_copy(RequestBuilder& builder, std::uint32_t destination_key, std::uint64_t destination,
              std::uint32_t source_key, std::uint64_t source, std::size_t length);
/// Adds an entry that the program has built.
void add_raw(RequestBuilder& builder, std::span<const std::byte> entry);

/// Adds a change of a key's rights and its layout, to `pieces` one after the other. If it throws, the batch
/// is as it was. The request's `wr_flags` need IBV_SEND_INLINE.
void add_list(RequestBuilder& builder, const MemoryKey& key, Access access, std::span<const ibv_sge> pieces);
/// The same for a layout that takes from each of `strides` in turn.
void add_interleaved(RequestBuilder& builder, const MemoryKey& key, Access access,
                     std::span<const mlx5dv_mr_interleaved> strides, std::uint32_t rounds);

/// Adds a change of a key, which exactly `setters` of the calls below must follow. The request's `wr_flags`
/// need IBV_SEND_INLINE.
/// Man: mlx5dv_wr_mkey_configure(3).
void add_configuration(RequestBuilder& builder, const MemoryKey& key, std::uint8_t setters,
                       mlx5dv_mkey_conf_attr attributes = {});
/// Sets the key's rights.
/// Man: mlx5dv_wr_mkey_configure(3).
void set_key_access(RequestBuilder& builder, Access access);
/// Gives the key a layout of pieces, one after the other.
/// Man: mlx5dv_wr_mkey_configure(3).
void set_key_list(RequestBuilder& builder, std::span<const ibv_sge> pieces);
/// Gives the key a layout that takes from each of `strides` in turn.
/// Man: mlx5dv_wr_mkey_configure(3).
void set_key_interleaved(RequestBuilder& builder, std::span<const mlx5dv_mr_interleaved> strides,
                         std::uint32_t rounds);
/// Has the key add, check or strip a signature for each block.
/// Man: mlx5dv_wr_mkey_configure(3).
void set_key_signature(RequestBuilder& builder, const mlx5dv_sig_block_attr& signature);
/// Has the key encrypt or decrypt.
/// Man: mlx5dv_wr_set_mkey_crypto(3).
void set_key_crypto(RequestBuilder& builder, const mlx5dv_crypto_attr& crypto);

}  // namespace verbsmith::mlx5
