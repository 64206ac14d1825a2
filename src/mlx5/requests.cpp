// mlx5's own requests, for its Batch and for a RequestBuilder.
#include "mlx5/requests.hpp"

#include <algorithm>
#include <array>
#include <climits>
#include <cstring>

#include "verbs/qp_resource.hpp"
#include "verbsmith/mlx5/batch.hpp"
#include "verbsmith/mlx5/request_builder.hpp"

namespace verbsmith::detail {
namespace {

using mlx5::Requests;

/// An entry counts its 16-byte segments in 6 bits.
constexpr std::size_t segment_size = 16;
constexpr std::size_t max_segments = 63;

[[noreturn, gnu::cold]] void refuse_request(const std::string& problem) {
  throw Error(EINVAL, "cannot add the request to the batch: " + problem);
}

void require_requests(const BatchState& state, Requests any_of, const char* name) {
  if ((state.direct_operations & to_native(any_of)) == 0) throw_missing_operation(name);
}

void check_key_access(Access access) {
  const Access allowed =
      Access::local_write | Access::remote_write | Access::remote_read | Access::remote_atomic;
  if (!has(allowed, access))
    refuse_request(format("a key cannot have the access {}", to_string(access & ~allowed)));
}

/// The checks that come before those of a layout, for a request that must not be begun unless it is good.
const KeyState& key_to_configure(const BatchState& state, const mlx5::MemoryKey& key, Access access) {
  require_requests(state, key_requests, "configure_key");
  live(key);
  check_key_access(access);
  return Internals::state<KeyState>(key);
}

void check_room(const BatchState& state, const KeyState& key, std::size_t entries) {
  if (entries > key.max_entries)
    refuse_request(format("the layout takes {} entries, but the key has {}", entries, key.max_entries));
  const std::size_t room =
      std::min(max_segments, (state.max_inline_data + sizeof(mlx5_wqe_inl_data_seg)) / segment_size);
  if (entries > room) {
    refuse_request(
        format("the layout takes {} entries, but the QP has room for {}: it needs a max_inline_data "
               "of {}",
               entries, room, inline_bytes_for(entries)));
  }
}

/// These two return the size of the layout.
std::uint64_t check_list(const BatchState& state, const KeyState& key, std::span<const ibv_sge> pieces) {
  check_room(state, key, pieces.size());
  std::uint64_t size = 0;
  for (const ibv_sge& piece : pieces) size += piece.length;
  // libmlx5 adds them up in an int.
  if (size > INT_MAX) refuse_request(format("a list must total less than 2 GiB, but has {} bytes", size));
  return size;
}

std::uint64_t check_strides(const BatchState& state, const KeyState& key,
                            std::span<const mlx5dv_mr_interleaved> strides, std::uint32_t rounds) {
  check_room(state, key, strides.size() + 1);
  if (strides.empty() || rounds == 0) refuse_request("an interleaved layout needs a stride and a round");
  std::uint64_t size = 0;
  for (const mlx5dv_mr_interleaved& stride : strides) {
    // libmlx5 would drop the higher bits.
    if (std::uint64_t{stride.bytes_count} + stride.bytes_skip > UINT16_MAX) {
      refuse_request(
          format("a stride of {} bytes that skips {} is too long: together they must be below 65536",
                 stride.bytes_count, stride.bytes_skip));
    }
    size += stride.bytes_count;
  }
  return size * rounds;
}

void check_signature(const mlx5dv_sig_block_attr& signature) {
  for (const mlx5dv_sig_block_domain* domain : {signature.mem, signature.wire}) {
    if (domain != nullptr && domain->sig.dif == nullptr)
      refuse_request("a signature domain needs the attributes of its T10-DIF or its CRC");
  }
}

void check_crypto(const mlx5dv_crypto_attr& crypto) {
  if (crypto.dek == nullptr) refuse_request("the crypto attributes need a DEK");
}

std::span<const ibv_sge> entries_of(std::span<const Slice> slices) {
  return {Slices(slices).native(), slices.size()};
}

/// rdma-core's form of strides that `check_room` has passed.
class NativeStrides {
 public:
  explicit NativeStrides(std::span<const mlx5::Stride> strides) : count_(strides.size()) {
    std::ranges::transform(strides, strides_.begin(), [](const mlx5::Stride& stride) {
      return mlx5dv_mr_interleaved{stride.memory.address(), stride.length, stride.skip, stride.memory.lkey()};
    });
  }
  [[nodiscard]] std::span<const mlx5dv_mr_interleaved> all() const { return {strides_.data(), count_}; }

 private:
  std::array<mlx5dv_mr_interleaved, max_segments> strides_;
  std::size_t count_;
};

}  // namespace

BatchState& direct_state(const QueuePair& qp) {
  live(qp);
  BatchState& state = Internals::state<QpResource>(qp).batches;
  if (state.direct_verbs != nullptr) return state;
  VERBSMITH_MLX5(qp.native()->context, mlx5dv_create_qp);
  throw Error(EINVAL, format("QP {} takes none of mlx5's requests: create it through the direct verbs, as an "
                             "extended QP",
                             qp.number()));
}

void check_copy_request(const BatchState& state, std::uint64_t length) {
  require_requests(state, Requests::copy, "copy");
  if (length == 0) refuse_request("a copy needs at least one byte");
}

void check_raw_entry(const BatchState& state, std::span<const std::byte> entry) {
  require_requests(state, Requests::raw, "raw");
  mlx5_wqe_ctrl_seg control{};
  if (entry.size() < sizeof control)
    refuse_request(format("an entry of {} bytes lacks a control segment", entry.size()));
  std::memcpy(&control, entry.data(), sizeof control);
  const std::size_t size = (be32toh(control.qpn_ds) & max_segments) * segment_size;
  if (size == 0 || size > entry.size())
    refuse_request(format("the entry has {} bytes, but its control segment says {}", entry.size(), size));
}

void admit_configuration(const BatchState& state, const mlx5::MemoryKey& handle,
                         const mlx5::KeyConfiguration& configuration) {
  require_requests(state, key_requests, "configure_key");
  std::uint64_t size = handle.size();
  auto& key = Internals::state<KeyState>(handle);
  if (configuration.access) check_key_access(*configuration.access);
  if (configuration.signature != nullptr) check_signature(*configuration.signature);
  if (configuration.crypto != nullptr) check_crypto(*configuration.crypto);
  if (!configuration.list.empty()) {
    if (!configuration.interleaved.empty()) refuse_request("a key has a list or strides, but not both");
    size = check_list(state, key, entries_of(configuration.list));
  }
  if (const auto strides = configuration.interleaved; !strides.empty()) {
    check_room(state, key, strides.size() + 1);
    size = check_strides(state, key, NativeStrides(strides).all(), configuration.rounds);
    for (const mlx5::Stride& stride : strides) {
      const std::uint64_t last = std::uint64_t{configuration.rounds - 1} * (stride.length + stride.skip);
      check_range(last, stride.length, stride.memory.size());
    }
  }
  key.size = size;
}

void build_configuration(ibv_qp_ex* qp, mlx5dv_qp_ex* direct, mlx5dv_mkey* key,
                         const mlx5::KeyConfiguration& configuration) noexcept {
  const auto& [access, list, interleaved, rounds, signature, reset_signature, crypto] = configuration;
  const int setters = int{access.has_value()} + int{!list.empty()} + int{!interleaved.empty()} +
                      int{signature != nullptr} + int{crypto != nullptr};
  mlx5dv_mkey_conf_attr attributes{};
  if (reset_signature) attributes.conf_flags = MLX5DV_MKEY_CONF_FLAG_RESET_SIG_ATTR;
  qp->wr_flags |= IBV_SEND_INLINE;  // the only form that libmlx5 builds
  mlx5dv_wr_mkey_configure(direct, key, setters, &attributes);
  if (access) mlx5dv_wr_set_mkey_access_flags(direct, to_native(*access));
  if (!list.empty()) mlx5dv_wr_set_mkey_layout_list(direct, list.size(), entries_of(list).data());
  if (!interleaved.empty()) {
    mlx5dv_wr_set_mkey_layout_interleaved(direct, rounds, interleaved.size(),
                                          NativeStrides(interleaved).all().data());
  }
  if (signature != nullptr) mlx5dv_wr_set_mkey_sig_block(direct, signature);
  if (crypto != nullptr) mlx5dv_wr_set_mkey_crypto(direct, crypto);
}

/// Keeps a RequestBuilder's account of its batch. A null result means that the provider must not be called.
struct DirectRequests {
  static const BatchState& state(const RequestBuilder& builder) {
    builder.check_open();
    return direct_state(builder.qp_);
  }

  static mlx5dv_qp_ex* begin(RequestBuilder& builder, std::uint8_t setters = 0) {
    builder.begin_request(RequestBuilder::Takes::nothing);
    builder.missing_setters_ = setters;
    return direct(builder);
  }

  static AnyHandle& configured_key(const RequestBuilder& builder) {
    return Internals::state<QpResource>(builder.qp_).configured_key;
  }

  /// Runs `check(state, key)`, and then `set(qp)`. libmlx5 would apply one setter too many to the key of an
  /// earlier request, which may be gone.
  template <typename Check, typename Set>
  static void next_setter(RequestBuilder& builder, Check check, Set set) {
    const BatchState& batches = state(builder);
    AnyHandle& key = configured_key(builder);
    if (builder.missing_setters_ == 0 || !key)
      throw_batch_misuse("no key is being configured, or it has all the setters that it announced");
    check(batches, Internals::state<KeyState>(key));
    if (mlx5dv_qp_ex* qp = direct(builder)) set(qp);
    if (--builder.missing_setters_ == 0) key = {};
  }

  static mlx5dv_qp_ex* direct(const RequestBuilder& builder) {
    return builder.overflowed_ ? nullptr : state(builder).direct_verbs;
  }
};

}  // namespace verbsmith::detail

namespace verbsmith::mlx5 {

using namespace detail;

void add_copy(RequestBuilder& builder, std::uint32_t destination_key, std::uint64_t destination,
              std::uint32_t source_key, std::uint64_t source, std::size_t length) {
  detail::check_copy_request(DirectRequests::state(builder), length);
  if (mlx5dv_qp_ex* qp = DirectRequests::begin(builder))
    mlx5dv_wr_memcpy(qp, destination_key, destination, source_key, source, length);
}

void add_raw(RequestBuilder& builder, std::span<const std::byte> entry) {
  check_raw_entry(DirectRequests::state(builder), entry);
  if (mlx5dv_qp_ex* qp = DirectRequests::begin(builder)) mlx5dv_wr_raw_wqe(qp, entry.data());
}

void add_configuration(RequestBuilder& builder, const MemoryKey& key, std::uint8_t setters,
                       mlx5dv_mkey_conf_attr attributes) {
  require_requests(DirectRequests::state(builder), key_requests, "configure_key");
  mlx5dv_mkey* native = live(key);
  if ((builder.native()->wr_flags & IBV_SEND_INLINE) == 0)
    throw Error(EOPNOTSUPP, "cannot configure a key: the request's flags need IBV_SEND_INLINE");
  if (mlx5dv_qp_ex* qp = DirectRequests::begin(builder, setters))
    mlx5dv_wr_mkey_configure(qp, native, setters, &attributes);
  if (setters != 0) DirectRequests::configured_key(builder) = key;
}

void add_list(RequestBuilder& builder, const MemoryKey& key, Access access, std::span<const ibv_sge> pieces) {
  const BatchState& state = DirectRequests::state(builder);
  check_list(state, key_to_configure(state, key, access), pieces);
  add_configuration(builder, key, 2);
  set_key_access(builder, access);
  set_key_list(builder, pieces);
}

void add_interleaved(RequestBuilder& builder, const MemoryKey& key, Access access,
                     std::span<const mlx5dv_mr_interleaved> strides, std::uint32_t rounds) {
  const BatchState& state = DirectRequests::state(builder);
  check_strides(state, key_to_configure(state, key, access), strides, rounds);
  add_configuration(builder, key, 2);
  set_key_access(builder, access);
  set_key_interleaved(builder, strides, rounds);
}

void set_key_access(RequestBuilder& builder, Access access) {
  DirectRequests::next_setter(
      builder, [&](const BatchState&, KeyState&) { check_key_access(access); },
      [&](mlx5dv_qp_ex* qp) { mlx5dv_wr_set_mkey_access_flags(qp, to_native(access)); });
}

void set_key_list(RequestBuilder& builder, std::span<const ibv_sge> pieces) {
  DirectRequests::next_setter(
      builder, [&](const BatchState& state, KeyState& key) { key.size = check_list(state, key, pieces); },
      [&](mlx5dv_qp_ex* qp) { mlx5dv_wr_set_mkey_layout_list(qp, pieces.size(), pieces.data()); });
}

void set_key_interleaved(RequestBuilder& builder, std::span<const mlx5dv_mr_interleaved> strides,
                         std::uint32_t rounds) {
  DirectRequests::next_setter(
      builder,
      [&](const BatchState& state, KeyState& key) { key.size = check_strides(state, key, strides, rounds); },
      [&](mlx5dv_qp_ex* qp) {
        mlx5dv_wr_set_mkey_layout_interleaved(qp, rounds, strides.size(), strides.data());
      });
}

void set_key_signature(RequestBuilder& builder, const mlx5dv_sig_block_attr& signature) {
  DirectRequests::next_setter(
      builder, [&](const BatchState&, KeyState&) { detail::check_signature(signature); },
      [&](mlx5dv_qp_ex* qp) { mlx5dv_wr_set_mkey_sig_block(qp, &signature); });
}

void set_key_crypto(RequestBuilder& builder, const mlx5dv_crypto_attr& crypto) {
  DirectRequests::next_setter(
      builder, [&](const BatchState&, KeyState&) { check_crypto(crypto); },
      [&](mlx5dv_qp_ex* qp) { mlx5dv_wr_set_mkey_crypto(qp, &crypto); });
}

}  // namespace verbsmith::mlx5
