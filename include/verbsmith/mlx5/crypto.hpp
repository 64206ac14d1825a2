// AES-XTS on mlx5 cards: logins, and data encryption keys (DEKs). No card has run these calls.
// Threads: any.
#pragma once

#include <infiniband/mlx5dv.h>

#include <cstddef>
#include <cstdint>
#include <span>

#include "verbsmith/context.hpp"
#include "verbsmith/protection_domain.hpp"

namespace verbsmith::mlx5 {

/// The most bytes that a wrapped credential has.
inline constexpr std::size_t max_credential_size = sizeof(mlx5dv_crypto_login_attr::credential);

/// For `create_crypto_login`.
/// Man: mlx5dv_crypto_login_create(3).
struct CryptoLoginOptions {
  std::span<const std::byte> credential{};  ///< wrapped with the import key
  std::uint32_t credential_id = 0;          ///< which of the card's credentials it must equal
  std::uint32_t import_kek_id = 0;          ///< which of the card's import keys wraps it, and the DEKs
};

/// A session in which wrapped DEKs can be created. It ends with its last handle, and the DEKs stay.
/// Man: mlx5dv_crypto_login_create(3).
class CryptoLogin : public Handle<CryptoLogin, mlx5dv_crypto_login_obj> {
 public:
  using Handle::Handle;

  /// Whether it is still valid. It is not once its credential or its import key has left the card.
  /// Man: mlx5dv_crypto_login_query(3).
  [[nodiscard]] mlx5dv_crypto_login_state state() const;
};

/// A data encryption key, which memory keys encrypt and decrypt with.
/// Man: mlx5dv_dek_create(3).
class Dek : public Handle<Dek, mlx5dv_dek> {
 public:
  using Handle::Handle;

  /// Its state, and the opaque bytes that it was created with.
  /// Man: mlx5dv_dek_query(3).
  [[nodiscard]] mlx5dv_dek_attr query() const;
};

/// Logs in. The context must have been opened with `OpenFlags::devx`.
/// Throws: EINVAL for a credential over `max_credential_size`, EOPNOTSUPP if the device is not mlx5 or lacks
/// crypto, EBADF if `context` is empty, or the driver's errno if it refuses.
/// Man: mlx5dv_crypto_login_create(3).
[[nodiscard]] CryptoLogin create_crypto_login(const Context& context, const CryptoLoginOptions& options);

/// Logs in the older way, in which the session belongs to the context.
/// Throws: EOPNOTSUPP if the device is not mlx5 or lacks crypto, EBADF if `context` is empty, or the driver's
/// errno if it refuses.
/// Man: mlx5dv_crypto_login(3).
void crypto_login(const Context& context, mlx5dv_crypto_login_attr attributes);
/// The state of the session that `crypto_login` began, if there is one.
/// Throws: as `crypto_login`.
/// Man: mlx5dv_crypto_login_query_state(3).
[[nodiscard]] mlx5dv_crypto_login_state crypto_login_state(const Context& context);
/// Ends the session that `crypto_login` began.
/// Throws: as `crypto_login`.
/// Man: mlx5dv_crypto_logout(3).
void crypto_logout(const Context& context);

/// Creates a DEK in `pd`. The two pointers in `attributes` are set here. `login` counts only with
/// MLX5DV_DEK_INIT_ATTR_CRYPTO_LOGIN in `comp_mask`, and then an empty one means that the key is not wrapped.
/// Throws: EOPNOTSUPP if the device is not mlx5 or lacks crypto, EBADF if `pd` is empty, or the driver's
/// errno if it refuses.
/// Man: mlx5dv_dek_create(3).
[[nodiscard]] Dek create_dek(const ProtectionDomain& pd, mlx5dv_dek_init_attr attributes,
                             const CryptoLogin& login = {});

}  // namespace verbsmith::mlx5
