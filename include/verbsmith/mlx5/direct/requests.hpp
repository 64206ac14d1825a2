// The requests of the direct data path, which a DirectQp posts at once and a DirectBatch together.
// Man: mlx5dv_init_obj(3), ibv_post_send(3).
#pragma once

#include <concepts>

#include "verbsmith/mlx5/dc.hpp"
#include "verbsmith/mlx5/direct/send_ring.hpp"

namespace verbsmith::mlx5 {

/// The way to one DC target, in the form that a queue entry has. Make it once, and use it for many requests.
/// Threads: any.
class DirectRoute {
 public:
  /// Keeps the route's address handle alive. `stream` is one of the initiator's.
  /// Throws: EBADF if the route is empty. EINVAL if the target's number does not fit 24 bits.
  explicit DirectRoute(const DcRoute& route, std::uint16_t stream = 0);

 private:
  template <typename>
  friend class DirectRequests;

  detail::direct::Address address_;
  AddressHandle port_;
};

/// What a request of the direct data path sends: one slice, several in braces, a contiguous range of them,
/// `{}` for none, or bytes, which are copied inline and need no region.
/// Threads: any.
class DirectPayload {
 public:
  constexpr DirectPayload() noexcept = default;
  /// Refers to its argument without copying it, so it must not outlive the statement that names a temporary.
  constexpr DirectPayload(std::initializer_list<Slice> slices) noexcept : slices_(slices) {}
  template <std::convertible_to<Slices> Local>
  constexpr DirectPayload(const Local& slices) noexcept : slices_(slices) {}
  template <std::convertible_to<std::span<const std::byte>> Range>
    requires(!std::convertible_to<Range, Slices>)
  DirectPayload(const Range& range) noexcept : is_bytes_(true) {
    const std::span<const std::byte> bytes(range);
    // A length that does not fit is beyond any QP's limit all the same.
    bytes_ = Slice({reinterpret_cast<std::uintptr_t>(bytes.data()),
                    static_cast<std::uint32_t>(std::min<std::size_t>(bytes.size(), UINT32_MAX)), 0});
  }

 private:
  template <typename>
  friend class DirectRequests;

  [[nodiscard]] Slices slices() const noexcept { return is_bytes_ ? Slices(bytes_) : slices_; }

  Slices slices_{};
  Slice bytes_{};
  bool is_bytes_ = false;
};

/// The calls that DirectQp and DirectBatch share. Those that begin with a DirectRoute are for DC initiators,
/// and the others for RC. They check what QueuePair's calls of the same names do, and a refused one changes
/// nothing.
/// Throws: PostError, with ENOMEM for a full queue. ERANGE if `remote` is too short. EINVAL for a route on RC
/// or none on DC. EFAULT for inline data whose memory went with its region. EBADF if the handle is empty.
/// Threads: as for the QP's DirectCq.
template <typename Derived>
class DirectRequests {
 public:
  /// Posts a send.
  [[gnu::always_inline]] void post_send(const DirectPayload& local, const SendOptions& options = {}) const {
    send(nullptr, local, options);
  }
  [[gnu::always_inline]] void post_send(const DirectRoute& route, const DirectPayload& local,
                                        const SendOptions& options = {}) const {
    send(&route.address_, local, options);
  }
  /// Posts an RDMA write to the start of `remote`. With immediate data it consumes one of the peer's
  /// receives.
  [[gnu::always_inline]] void post_write(const DirectPayload& local, const RemoteSlice& remote,
                                         const SendOptions& options = {}) const {
    write(nullptr, local, remote, options);
  }
  [[gnu::always_inline]] void post_write(const DirectRoute& route, const DirectPayload& local,
                                         const RemoteSlice& remote, const SendOptions& options = {}) const {
    write(&route.address_, local, remote, options);
  }
  /// Posts an RDMA read that fills `local` from the start of `remote`.
  [[gnu::always_inline]] void post_read(Slices local, const RemoteSlice& remote,
                                        const PostOptions& options = {}) const {
    fetch(nullptr, IBV_WR_RDMA_READ, local, remote, options);
  }
  [[gnu::always_inline]] void post_read(const DirectRoute& route, Slices local, const RemoteSlice& remote,
                                        const PostOptions& options = {}) const {
    fetch(&route.address_, IBV_WR_RDMA_READ, local, remote, options);
  }
  /// Posts an atomic addition to 8 aligned bytes at `remote`. The 8 bytes of `previous` get the old value.
  [[gnu::always_inline]] void post_fetch_add(const Slice& previous, const RemoteSlice& remote,
                                             std::uint64_t addend, const PostOptions& options = {}) const {
    fetch(nullptr, IBV_WR_ATOMIC_FETCH_AND_ADD, previous, remote, options, addend);
  }
  [[gnu::always_inline]] void post_fetch_add(const DirectRoute& route, const Slice& previous,
                                             const RemoteSlice& remote, std::uint64_t addend,
                                             const PostOptions& options = {}) const {
    fetch(&route.address_, IBV_WR_ATOMIC_FETCH_AND_ADD, previous, remote, options, addend);
  }
  /// Posts an atomic compare-and-swap of 8 aligned bytes at `remote`. The 8 bytes of `previous` get the old
  /// value.
  [[gnu::always_inline]] void post_compare_swap(const Slice& previous, const RemoteSlice& remote,
                                                std::uint64_t expected, std::uint64_t desired,
                                                const PostOptions& options = {}) const {
    fetch(nullptr, IBV_WR_ATOMIC_CMP_AND_SWP, previous, remote, options, desired, expected);
  }
  [[gnu::always_inline]] void post_compare_swap(const DirectRoute& route, const Slice& previous,
                                                const RemoteSlice& remote, std::uint64_t expected,
                                                std::uint64_t desired,
                                                const PostOptions& options = {}) const {
    fetch(&route.address_, IBV_WR_ATOMIC_CMP_AND_SWP, previous, remote, options, desired, expected);
  }

 private:
  using Address = detail::direct::Address;
  using Request = detail::direct::Request;

  friend Derived;
  DirectRequests() noexcept = default;

  [[gnu::always_inline]] void send(const Address* target, const DirectPayload& local,
                                   const SendOptions& options) const {
    push(target, options.immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND, local, {}, options);
  }
  [[gnu::always_inline]] void write(const Address* target, const DirectPayload& local,
                                    const RemoteSlice& remote, const SendOptions& options) const {
    detail::check_fits(local.slices().size(), remote);
    push(target, options.immediate ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE, local, remote, options);
  }
  [[gnu::always_inline]] void push(const Address* target, ibv_wr_opcode opcode, const DirectPayload& local,
                                   const RemoteSlice& remote, const SendOptions& options) const {
    if (!local.is_bytes_ && has(options.flags, SendFlags::inline_data))
      detail::check_inline(local.slices_.native(), local.slices_.count());
    static_cast<const Derived&>(*this).add(
        Request{.opcode = opcode,
                .id = options.id,
                .flags = to_native(local.is_bytes_ ? options.flags | SendFlags::inline_data : options.flags),
                .local = local.slices(),
                .immediate = htobe32(options.immediate.value_or(0)),
                .remote_address = remote.address,
                .remote_key = remote.rkey,
                .target = target});
  }
  [[gnu::always_inline]] void fetch(const Address* target, ibv_wr_opcode opcode, Slices local,
                                    const RemoteSlice& remote, const PostOptions& options,
                                    std::uint64_t swap_or_add = 0, std::uint64_t compare = 0) const {
    const bool is_read = opcode == IBV_WR_RDMA_READ;
    detail::check_fits(is_read ? local.size() : sizeof(std::uint64_t), remote);
    // The card would write all 8 bytes, whatever lies behind the slice.
    if (!is_read) detail::check_range(0, sizeof(std::uint64_t), local.size());
    static_cast<const Derived&>(*this).add(Request{.opcode = opcode,
                                                   .id = options.id,
                                                   .flags = to_native(options.flags),
                                                   .local = local,
                                                   .remote_address = remote.address,
                                                   .remote_key = remote.rkey,
                                                   .swap_or_add = swap_or_add,
                                                   .compare = compare,
                                                   .target = target});
  }
};

}  // namespace verbsmith::mlx5
