// The ibv_wr_* calls one at a time, for bindings and for code ported from C. In new code prefer Batch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "verbsmith/queue_pair.hpp"

namespace verbsmith {

namespace detail {
struct DirectRequests;
}

/// Tracks the batch, so that a call out of order throws instead of reaching the device. Immediate data is in
/// network byte order. A request's data follows it in a `set_` call, and one that gets none is empty. Keep
/// one builder for a QP. It keeps the QP alive, and aborts an open batch when destroyed.
/// Throws: EINVAL for a call out of order.
/// Threads: one at a time.
/// Man: ibv_wr_post(3).
class RequestBuilder {
 public:
  /// A builder with no open batch.
  /// Throws: EINVAL unless `qp` is an extended QP. EBADF if it is empty.
  explicit RequestBuilder(QueuePair qp);
  RequestBuilder(const RequestBuilder&) = delete;
  RequestBuilder& operator=(const RequestBuilder&) = delete;
  ~RequestBuilder() { abort(); }

  /// `wr_id` and `wr_flags` of the next request are set here.
  [[nodiscard]] ibv_qp_ex* native() const noexcept { return ex_; }
  /// Whether `start` has been called, and neither `complete` nor `abort` since.
  [[nodiscard]] bool in_batch() const noexcept { return open_; }

  /// Whether the open batch has a request that a `set_` call would complete.
  [[nodiscard]] bool has_request() const noexcept { return open_ && has_request_; }

  /// Opens a batch. Devices lock the send queue until it is over, so post to the QP in no other way.
  void start();
  /// Posts all of the requests, or throws and posts none. Either way the batch is over.
  /// Throws: the driver's errno if it refuses the batch. EINVAL if a request lacks the destination or the SRQ
  /// that its QP needs.
  void complete();
  /// Drops the batch, and posts nothing. Harmless outside a batch.
  void abort() noexcept;

  /// Adds a send.
  /// Throws: EOPNOTSUPP if the QP was not created with that operation.
  void send();
  /// Adds a send with immediate data.
  /// Throws: EOPNOTSUPP if the QP was not created with that operation.
  void send_with_immediate(std::uint32_t immediate);
  /// Adds a send that also invalidates the peer's key `rkey`.
  /// Throws: EOPNOTSUPP if the QP was not created with that operation.
  void send_with_invalidate(std::uint32_t rkey);
  /// Adds a TCP payload that the device cuts into frames.
  /// Throws: EOPNOTSUPP if the QP was not created with that operation. EINVAL for an MSS of 0 or a header
  /// over 65535 bytes.
  void send_tso(const Segmentation& segmentation);
  /// Adds an RDMA write.
  /// Throws: EOPNOTSUPP if the QP was not created with that operation.
  void write(std::uint32_t rkey, std::uint64_t address);
  /// Adds an RDMA write with immediate data, which consumes one of the peer's receives.
  /// Throws: EOPNOTSUPP if the QP was not created with that operation.
  void write_with_immediate(std::uint32_t rkey, std::uint64_t address, std::uint32_t immediate);
  /// Adds an RDMA read.
  /// Throws: EOPNOTSUPP if the QP was not created with that operation.
  void read(std::uint32_t rkey, std::uint64_t address);
  /// Adds an atomic addition to 8 aligned bytes. Its slice gets the old value.
  /// Throws: EOPNOTSUPP if the QP was not created with that operation.
  void fetch_add(std::uint32_t rkey, std::uint64_t address, std::uint64_t addend);
  /// Adds an atomic compare-and-swap of 8 aligned bytes. Its slice gets the old value.
  /// Throws: EOPNOTSUPP if the QP was not created with that operation.
  void compare_swap(std::uint32_t rkey, std::uint64_t address, std::uint64_t expected, std::uint64_t desired);
  /// Adds a write of the 8 bytes at `value`, which the peer sees all at once. It takes no slices.
  /// Throws: EOPNOTSUPP if the QP was not created with that operation.
  void atomic_write(std::uint32_t rkey, std::uint64_t address, const void* value);
  /// Adds a FLUSH of the peer's memory, which takes no slices.
  /// Throws: EOPNOTSUPP if the QP was not created with that operation.
  /// Man: ibv_wr_flush(3).
  void flush(std::uint32_t rkey, std::uint64_t address, std::size_t length, std::uint8_t placement,
             std::uint8_t selectivity);
  /// Adds the binding of a type 2 window under `rkey`. Follow it with `MemoryWindow::keep_alive`, since it
  /// does not hold the region.
  /// Throws: EOPNOTSUPP if the QP was not created with that operation. EBADF if the window is empty or the
  /// region null.
  void bind(const MemoryWindow& window, std::uint32_t rkey, const ibv_mw_bind_info& binding);
  /// Adds a local invalidation of `rkey`.
  /// Throws: EOPNOTSUPP if the QP was not created with that operation.
  void invalidate(std::uint32_t rkey);

  // Each of these completes the latest request. One that gets no data is an empty one.
  /// Gives the latest request its memory. On mlx5 a request takes its data once.
  void set_slices(std::span<const ibv_sge> slices);
  /// Gives the latest request bytes that are copied now, at most `max_inline_data` of them. On mlx5 a request
  /// takes its data once.
  void set_inline_data(std::span<const ibv_data_buf> buffers);
  /// Addresses the latest request. Required on a UD or SRD QP.
  /// Throws: EINVAL on any other QP. EBADF if `destination` has no address handle.
  void set_destination(const Destination& destination);
  /// Names the target of the latest request. Required on a DC initiator.
  /// Throws: EINVAL on any other QP, or for a stream that it lacks.
  /// Man: mlx5dv_wr_post(3).
  void set_target(const DcDestination& target);
  /// Names the receiver's SRQ for the latest request. Required on an XRC QP, except to bind or invalidate.
  /// Throws: EINVAL on any other QP.
  void set_remote_srq(std::uint32_t number);

 private:
  friend struct detail::DirectRequests;

  /// What an operation takes after its own arguments.
  enum class Takes : char { nothing, address, address_and_data };

  template <Takes takes = Takes::address_and_data, typename Builder, typename... Arguments>
  void add(Builder builder, const char* operation, Arguments... arguments);
  /// Whether the provider may be given the request.
  bool begin_request(Takes takes);
  void finish_request();
  void check_open() const;
  void check_request() const;

  QueuePair qp_;
  ibv_qp_ex* ex_;
  bool has_addresses_;
  bool posts_take_cq_lock_;
  bool open_ = false;
  bool has_request_ = false;
  bool needs_data_ = false;
  bool needs_address_ = false;
  bool unaddressed_ = false;
  bool unconfigured_ = false;
  std::uint8_t missing_setters_ = 0;  ///< of the key that the latest request configures
  bool overflowed_ = false;           ///< the provider has not seen the requests
};

}  // namespace verbsmith
