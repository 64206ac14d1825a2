// The ibv_wr_* calls one at a time, for bindings and for code ported from C. In new code prefer Batch.
#pragma once

#include <cstddef>
#include <cstdint>
#include <span>

#include "verbsmith/queue_pair.hpp"

namespace verbsmith {

/// Tracks the batch, so that a call out of order throws EINVAL instead of reaching the device. The
/// arguments are those of ibv_wr_post(3), immediate data in network byte order. Keep one for a QP, and
/// use it from one thread at a time. It keeps the QP alive, and aborts an open batch when destroyed.
class RequestBuilder {
 public:
  /// Throws EINVAL unless `qp` is an extended QP.
  explicit RequestBuilder(QueuePair qp);
  RequestBuilder(const RequestBuilder&) = delete;
  RequestBuilder& operator=(const RequestBuilder&) = delete;
  ~RequestBuilder() { abort(); }

  /// `wr_id` and `wr_flags` of the next request are set here.
  [[nodiscard]] ibv_qp_ex* native() const noexcept { return ex_; }
  [[nodiscard]] bool in_batch() const noexcept { return open_; }

  void start();
  /// Posts all of the requests, or throws and posts none. Either way the batch is over.
  void complete();
  /// Harmless outside a batch.
  void abort() noexcept;

  void send();
  void send_with_immediate(std::uint32_t immediate);
  void send_with_invalidate(std::uint32_t rkey);
  void send_tso(const Segmentation& segmentation);
  void write(std::uint32_t rkey, std::uint64_t address);
  void write_with_immediate(std::uint32_t rkey, std::uint64_t address, std::uint32_t immediate);
  void read(std::uint32_t rkey, std::uint64_t address);
  void fetch_add(std::uint32_t rkey, std::uint64_t address, std::uint64_t addend);
  void compare_swap(std::uint32_t rkey, std::uint64_t address, std::uint64_t expected, std::uint64_t desired);
  void atomic_write(std::uint32_t rkey, std::uint64_t address, const void* value);
  /// Throws EOPNOTSUPP in a build against rdma-core 44.
  void flush(std::uint32_t rkey, std::uint64_t address, std::size_t length, std::uint8_t placement,
             std::uint8_t selectivity);
  void bind(const MemoryWindow& window, std::uint32_t rkey, const ibv_mw_bind_info& binding);
  void invalidate(std::uint32_t rkey);

  // Each of these completes the latest request. One that gets no data is an empty one.
  void set_slices(std::span<const ibv_sge> slices);
  void set_inline_data(std::span<const ibv_data_buf> buffers);
  void set_destination(const Destination& destination);
  void set_remote_srq(std::uint32_t number);

 private:
  /// What an operation takes after its own arguments.
  enum class Takes : char { nothing, address, address_and_data };

  template <Takes takes = Takes::address_and_data, typename Builder, typename... Arguments>
  void add(Builder builder, const char* operation, Arguments... arguments);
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
  bool overflowed_ = false;  ///< the provider has not seen the requests
};

}  // namespace verbsmith
