// What a single posted request may carry besides its memory.
#pragma once

#include <endian.h>

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>

#include "verbsmith/flags.hpp"
#include "verbsmith/slice.hpp"

namespace verbsmith {

/// For one request on a send queue.
/// Man: ibv_post_send(3).
struct PostOptions {
  std::uint64_t id = 0;                   ///< comes back in the completion
  SendFlags flags = SendFlags::signaled;  ///< without `signaled`, only a failure has a completion
  /// The `number()` of the receiver's SRQ; only an `xrc_send` QP uses it.
  std::uint32_t remote_srq = 0;
};

/// For sends and writes, which can also hand the receiver 32 bits, given in host byte order.
struct SendOptions {
  std::uint64_t id = 0;                      ///< comes back in the completion
  SendFlags flags = SendFlags::signaled;     ///< without `signaled`, only a failure has a completion
  std::optional<std::uint32_t> immediate{};  ///< arrives in the receiver's completion
  /// The `number()` of the receiver's SRQ; only an `xrc_send` QP uses it.
  std::uint32_t remote_srq = 0;
};

/// How the device cuts a TCP payload into frames.
struct Segmentation {
  std::span<const std::byte> header{};  ///< Ethernet, IP and TCP; copied in front of each frame
  std::uint16_t mss = 0;                ///< the most payload bytes in a frame
};

/// How much of a chain or a batch went into a queue that may have been full.
/// Threads: any.
/// Man: ibv_post_send(3).
struct [[nodiscard]] Posted {
  std::size_t count = 0;  ///< this many requests were posted, from the first on
  bool all = false;       ///< if not, the queue had no room for the next

  /// Whether all were posted.
  explicit operator bool() const noexcept { return all; }
};

namespace detail {
[[noreturn, gnu::cold]] void throw_bad_segmentation(std::size_t header_size, std::uint16_t mss);

[[noreturn, gnu::cold]] void throw_remote_overrun(std::uint64_t length, std::uint64_t size);

/// The device only knows the bounds of the peer's region, not those of the slice.
inline void check_fits(std::uint64_t length, const RemoteSlice& remote) {
  if (length > remote.size) throw_remote_overrun(length, remote.size);
}

inline void check(const Segmentation& segmentation) {
  if (segmentation.mss == 0 || segmentation.header.size() > UINT16_MAX) {
    throw_bad_segmentation(segmentation.header.size(), segmentation.mss);
  }
}

/// Throws EFAULT for an entry whose memory went with its region, or never was at that address.
void check_inline(const ibv_sge* entries, int count);

/// Reads and atomics ignore the flag.
inline void check_inline(const ibv_send_wr& request) {
  if ((request.send_flags & IBV_SEND_INLINE) == 0 || request.opcode == IBV_WR_RDMA_READ ||
      request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
    return;
  }
  check_inline(request.sg_list, request.num_sge);
}

/// How many regions have slices that do not hold the addresses of their bytes.
extern constinit std::atomic<std::size_t> relocated_regions;
inline bool has_relocated_regions() noexcept {
  return relocated_regions.load(std::memory_order_relaxed) != 0;
}

/// Leaves alone the fields that only some opcodes use: clearing all 128 bytes would cost more than C does.
template <typename Options>
void fill(ibv_send_wr& request, ibv_wr_opcode opcode, Slices local, const Options& options) noexcept {
  request.wr_id = options.id;
  request.next = nullptr;
  request.sg_list = local.native();
  request.num_sge = local.count();
  request.opcode = opcode;
  request.send_flags = to_native(options.flags);
  request.imm_data = 0;
  request.qp_type.xrc.remote_srqn = options.remote_srq;
}

inline void add_immediate(ibv_send_wr& request, ibv_wr_opcode opcode, const SendOptions& options) noexcept {
  if (!options.immediate) return;
  request.opcode = opcode;
  request.imm_data = htobe32(*options.immediate);
}

inline void fill_send(ibv_send_wr& request, Slices local, const SendOptions& options) noexcept {
  fill(request, IBV_WR_SEND, local, options);
  add_immediate(request, IBV_WR_SEND_WITH_IMM, options);
}

inline void fill_write(ibv_send_wr& request, Slices local, const RemoteSlice& remote,
                       const SendOptions& options) {
  fill(request, IBV_WR_RDMA_WRITE, local, options);
  add_immediate(request, IBV_WR_RDMA_WRITE_WITH_IMM, options);
  check_fits(local.size(), remote);
  request.wr.rdma = {remote.address, remote.rkey};
}

inline void fill_read(ibv_send_wr& request, Slices local, const RemoteSlice& remote,
                      const PostOptions& options) {
  fill(request, IBV_WR_RDMA_READ, local, options);
  check_fits(local.size(), remote);
  request.wr.rdma = {remote.address, remote.rkey};
}

/// `operand` is the addend or the expected value.
inline void fill_atomic(ibv_send_wr& request, ibv_wr_opcode opcode, const Slice& previous,
                        const RemoteSlice& remote, std::uint64_t operand, std::uint64_t desired,
                        const PostOptions& options) {
  fill(request, opcode, previous, options);
  check_fits(sizeof(std::uint64_t), remote);
  request.wr.atomic = {remote.address, operand, desired, remote.rkey};
}

/// Memory that is not registered, for a request with `SendFlags::inline_data`.
template <typename Data>
Slice inline_slice(const Data& data) {
  const std::span<const std::byte> bytes = bytes_of(data);
  if (bytes.size() > UINT32_MAX) throw_bad_slice(0, bytes.size(), bytes.size());
  return Slice({reinterpret_cast<std::uintptr_t>(bytes.data()), static_cast<std::uint32_t>(bytes.size()), 0});
}

inline SendOptions inlined(SendOptions options) noexcept {
  options.flags |= SendFlags::inline_data;
  return options;
}

template <typename Request>
Posted all_of_chain(const Request& first) noexcept {
  Posted posted{.all = true};
  for (const Request* request = &first; request != nullptr; request = request->next) ++posted.count;
  return posted;
}

inline ibv_recv_wr receive_request(Slices local, std::uint64_t id) noexcept {
  return {id, nullptr, local.native(), local.count()};
}
}  // namespace detail

}  // namespace verbsmith
