#include "verbsmith/mlx5/memory_key.hpp"

#include "mlx5/requests.hpp"

namespace verbsmith {

using namespace detail;

template <>
std::shared_ptr<Resource> detail::wrap(mlx5dv_mkey* native, Ownership ownership, Parents parents) {
  return wrap_as<KeyState>(native, ownership, std::move(parents));
}

namespace mlx5 {
namespace {

Problem key_problem(const Context& context, const KeyOptions& options) {
  if (options.flags == KeyFlags::none) return "it needs at least one flag, such as `indirect`";
  const mlx5dv_context device = query_device(context, Capabilities::signatures | Capabilities::crypto);
  if (has(options.flags, KeyFlags::block_signature) && device.sig_caps.block_prot == 0)
    return "the device has no signature offload";
  if (has(options.flags, KeyFlags::crypto) && device.crypto_caps.crypto_engines == 0)
    return "the device has no crypto offload";
  return std::nullopt;
}

}  // namespace

MemoryKey create_key(const ProtectionDomain& pd, const KeyOptions& options) {
  ibv_context* context = live(pd)->context;
  const auto create = VERBSMITH_MLX5(context, mlx5dv_create_mkey);
  // libmlx5 rounds it up to a multiple of 4, in 16 bits.
  if (options.max_entries > UINT16_MAX - 3)
    throw Error(EINVAL, format("a memory key cannot have {} entries", options.max_entries));
  mlx5dv_mkey_init_attr attributes{pd.native(), to_native(options.flags), options.max_entries};
  mlx5dv_mkey* native = create(&attributes);
  if (native == nullptr) {
    throw Failure(see_errno).explained(context, "create a memory key",
                                       [&] { return key_problem(pd.context(), options); });
  }
  MemoryKey key = MemoryKey::adopt(native, {pd});
  Internals::state<KeyState>(key).max_entries = attributes.max_entries;
  return key;
}

std::uint16_t MemoryKey::max_entries() const {
  live(*this);
  return Internals::state<KeyState>(*this).max_entries;
}

std::uint64_t MemoryKey::size() const {
  live(*this);
  return Internals::state<KeyState>(*this).size;
}

Slice MemoryKey::slice(std::uint64_t offset, std::uint64_t length) const {
  check_range(offset, length, size());
  if (length > UINT32_MAX) throw_bad_slice(offset, length, size());
  return Slice({offset, static_cast<std::uint32_t>(length), lkey()});
}

mlx5dv_mkey_err MemoryKey::check_signature() const {
  mlx5dv_mkey* key = live(*this);
  mlx5dv_mkey_err found{};
  const int result = VERBSMITH_MLX5(nullptr, _mlx5dv_mkey_check)(key, &found, sizeof found);
  if (result == 0) return found;
  throw Failure(result).error(nullptr, "check a memory key",
                              "it has no block signature, or the card reported an unknown error");
}

}  // namespace mlx5
}  // namespace verbsmith
