#include "verbsmith/mlx5/crypto.hpp"

#include "mlx5/library.hpp"

namespace verbsmith::detail {

VERBSMITH_DECLARE_MLX5_KIND(mlx5dv_crypto_login_obj, "crypto login", mlx5dv_crypto_login_destroy)
VERBSMITH_DECLARE_MLX5_KIND(mlx5dv_dek, "DEK", mlx5dv_dek_destroy)
VERBSMITH_DEFINE_KIND(mlx5dv_crypto_login_obj)
VERBSMITH_DEFINE_KIND(mlx5dv_dek)

}  // namespace verbsmith::detail

namespace verbsmith::mlx5 {

using namespace detail;

CryptoLogin create_crypto_login(const Context& context, const CryptoLoginOptions& options) {
  ibv_context* const native = live(context);
  const auto create = VERBSMITH_MLX5(native, mlx5dv_crypto_login_create);
  // libmlx5 would copy it over the end of its command.
  if (options.credential.size() > max_credential_size) {
    throw Error(EINVAL, format("the credential has {} bytes, but may have at most {}",
                               options.credential.size(), max_credential_size));
  }
  mlx5dv_crypto_login_attr_ex attributes{.credential_id = options.credential_id,
                                         .import_kek_id = options.import_kek_id,
                                         .credential = options.credential.data(),
                                         .credential_len = options.credential.size()};
  return CryptoLogin::adopt(check(create(native, &attributes), native, "create a crypto login"), {context});
}

mlx5dv_crypto_login_state CryptoLogin::state() const {
  mlx5dv_crypto_login_obj* const login = live(*this);
  mlx5dv_crypto_login_query_attr result{};
  check(VERBSMITH_MLX5(nullptr, mlx5dv_crypto_login_query)(login, &result), nullptr, "query a crypto login");
  return result.state;
}

void crypto_login(const Context& context, mlx5dv_crypto_login_attr attributes) {
  ibv_context* const native = live(context);
  check(VERBSMITH_MLX5(native, mlx5dv_crypto_login)(native, &attributes), native, "log in for crypto");
}

mlx5dv_crypto_login_state crypto_login_state(const Context& context) {
  ibv_context* const native = live(context);
  mlx5dv_crypto_login_state state{};
  check(VERBSMITH_MLX5(native, mlx5dv_crypto_login_query_state)(native, &state), native,
        "query the crypto login");
  return state;
}

void crypto_logout(const Context& context) {
  ibv_context* const native = live(context);
  check(VERBSMITH_MLX5(native, mlx5dv_crypto_logout)(native), native, "log out of crypto");
}

Dek create_dek(const ProtectionDomain& pd, mlx5dv_dek_init_attr attributes, const CryptoLogin& login) {
  attributes.pd = live(pd);
  attributes.crypto_login = login.native();
  ibv_context* const context = attributes.pd->context;
  mlx5dv_dek* const created = VERBSMITH_MLX5(context, mlx5dv_dek_create)(context, &attributes);
  return Dek::adopt(check(created, context, "create a DEK"), {pd});
}

mlx5dv_dek_attr Dek::query() const {
  mlx5dv_dek* const dek = live(*this);
  mlx5dv_dek_attr result{};
  check(VERBSMITH_MLX5(nullptr, mlx5dv_dek_query)(dek, &result), nullptr, "query a DEK");
  return result;
}

}  // namespace verbsmith::mlx5
