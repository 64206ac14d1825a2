// Between a QP's context, as commands have it, and the attributes of ordinary verbs.
#pragma once

#include "card/mlx5/devx/layouts.hpp"

namespace verbsmith::card::mlx5::devx {

enum class Service : std::uint8_t { rc = 0, uc = 1, ud = 2, xrc = 3, dci = 5 };

/// The only state of the path, since there is no alternate one.
inline constexpr std::uint32_t path_is_migrated = 3;
/// The highest atomic mode that the card has: masked atomics of up to 8 bytes.
inline constexpr std::uint32_t widest_atomic_mode = 3;

/// The bits for reading, writing and atomics follow each other, from `first` on.
unsigned read_remote_access(Inbox& in, Field first);

/// Reads all the attributes in the context at the bit `start`. Each transition uses some of them.
ibv_qp_attr read_qp_context(Inbox& in, std::uint32_t start, bool is_ethernet);
void write_qp_context(Outbox& out, std::uint32_t start, const ibv_qp_attr& attributes, bool is_ethernet);

}  // namespace verbsmith::card::mlx5::devx
