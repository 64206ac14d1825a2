// The `ibv_wr_*` calls stage requests, which `ibv_wr_complete` posts: all of them, or none.
#include "soft/frontend/ibverbs/send_batch.hpp"

#include "soft/engine/qp_posting.hpp"
#include "soft/frontend/ibverbs/call.hpp"
#include "soft/frontend/ibverbs/operations.hpp"
#include "soft/strict/strict.hpp"

namespace verbsmith::soft {
namespace {

/// One staged request: the request, its SGEs, its inline data, then its bind or its TSO header.
class Staged {
 public:
  static std::size_t size(const ibv_qp_cap& capacity, std::uint32_t max_tso_header) noexcept {
    return sizeof(WorkRequest) + capacity.max_send_sge * sizeof(ibv_sge) + data_room(capacity) +
           std::max<std::size_t>(max_tso_header, sizeof(WindowBind));
  }

  /// The latest request. Calls that have none to go to, or come after an error, write to a spare one.
  explicit Staged(ibv_qp_ex* handle) noexcept
      : qp_(*QpHandle::of(handle).qp),
        batch_(*QpHandle::of(handle).batch),
        request(batch_.memory.at<WorkRequest>(batch_.error != 0 ? 0 : batch_.count)) {
    if (batch_.count == 0) fail(EINVAL, "a request's data or address was set before its operation");
  }

  template <unsigned opcode>
  static Staged add(ibv_qp_ex* handle) noexcept {
    constexpr rules::Opcode info = rules::opcode_info(opcode);
    SendBatch& batch = *QpHandle::of(handle).batch;
    if (batch.count == QpHandle::of(handle).qp->attributes().cap.max_send_wr) {
      fail(batch, ENOMEM, "the send queue is full: the batch has more than max_send_wr = {} requests",
           batch.count);
    }
    if ((batch.operations & info.send_ops_flag) == 0) {
      fail(batch, EINVAL, "the QP's send_ops_flags lack IBV_QP_EX_WITH_{}", info.name);
    }
    if (batch.error == 0) ++batch.count;
    Staged staged(handle);
    // By member, since the compiler clears the whole with a slow string instruction. What is left out is read
    // only for the opcodes whose calls set it.
    WorkRequest& request = staged.request;
    request.id = handle->wr_id;
    request.opcode = opcode;
    request.flags = handle->wr_flags & ~unsigned{IBV_SEND_INLINE};
    request.entries = {};
    request.remote_address = 0;
    request.immediate = request.remote_key = request.remote_number = 0;
    request.address = nullptr;
    return staged;
  }

  WorkRequest& aim(std::uint32_t key, std::uint64_t address) noexcept {
    request.remote_key = key;
    request.remote_address = address;
    return request;
  }

  void set_bind(const ibv_mw* window, std::uint32_t key, const ibv_mw_bind_info& info) noexcept {
    const auto set = [&] {
      request.bind = new (extra()) WindowBind(window_bind_of(window, IBV_MW_TYPE_2, key, info));
    };
    if (batch_.error == 0) batch_.error = errno_result("ibv_wr_complete", set);
  }

  void set_entries(std::span<const ibv_sge> entries) noexcept {
    if (entries.size() > capacity().max_send_sge) {
      return fail(EINVAL, "a request has {} SGEs, and max_send_sge is {}", entries.size(),
                  capacity().max_send_sge);
    }
    std::ranges::copy(entries, this->entries());
    request.entries = {this->entries(), entries.size()};
    request.flags &= ~unsigned{IBV_SEND_INLINE};
  }

  // The buffers are the application's again as soon as this returns.
  void set_inline(std::span<const ibv_data_buf> buffers) noexcept {
    std::uint32_t length = 0;
    for (const auto& buffer : buffers) {
      if (buffer.length > capacity().max_inline_data - length) {
        return fail(EINVAL, "a request is too long for inline: max_inline_data is {}",
                    capacity().max_inline_data);
      }
      std::copy_n(static_cast<const std::byte*>(buffer.addr), buffer.length, inline_data() + length);
      length += static_cast<std::uint32_t>(buffer.length);
    }
    *entries() = {reinterpret_cast<std::uintptr_t>(inline_data()), length, 0};
    request.entries = {entries(), 1};
    request.flags |= IBV_SEND_INLINE;
  }

  // A header that is missing or too long is not copied; posting refuses it by its size.
  void set_tso(const void* header, std::uint16_t size, std::uint16_t mss) noexcept {
    std::byte* copy = header == nullptr ? nullptr : extra();
    if (copy != nullptr && size <= qp_.max_tso_header()) std::memcpy(copy, header, size);
    request.tso = {copy, size, mss};
  }

 private:
  template <typename... Arguments>
  static void fail(SendBatch& batch, int code, fmt::format_string<Arguments...> why,
                   Arguments&&... arguments) noexcept {
    if (batch.error == 0)
      batch.error =
          errno_result("ibv_wr_complete", [&] { refuse(code, why, std::forward<Arguments>(arguments)...); });
  }

  template <typename... Arguments>
  void fail(int code, fmt::format_string<Arguments...> why, Arguments&&... arguments) noexcept {
    fail(batch_, code, why, std::forward<Arguments>(arguments)...);
  }

  [[nodiscard]] const ibv_qp_cap& capacity() const noexcept { return qp_.attributes().cap; }
  [[nodiscard]] ibv_sge* entries() const noexcept { return reinterpret_cast<ibv_sge*>(&request + 1); }
  [[nodiscard]] std::byte* inline_data() const noexcept {
    return reinterpret_cast<std::byte*>(entries() + capacity().max_send_sge);
  }

  [[nodiscard]] std::byte* extra() const noexcept { return inline_data() + data_room(capacity()); }

  const Qp& qp_;
  SendBatch& batch_;

 public:
  WorkRequest& request;
};

SendBatch& batch_of(ibv_qp_ex* qp) noexcept { return *QpHandle::of(qp).batch; }

// A batch within a batch spoils both.
void start_batch(ibv_qp_ex* qp) {
  SendBatch& batch = batch_of(qp);
  if (batch.lock.lock()) return;
  ++batch.nested;
  batch.error = errno_result("ibv_wr_start",
                             [] { refuse(EDEADLK, "this thread began a batch on the QP within another"); });
}

void end_batch(ibv_qp_ex* qp) {
  SendBatch& batch = batch_of(qp);
  if (batch.nested != 0) {
    --batch.nested;
    return;
  }
  batch.count = 0;
  batch.error = 0;
  batch.lock.unlock();
}

[[gnu::flatten]] int post_all_or_none(ibv_qp_ex* handle) noexcept {
  constexpr const char* call = "ibv_wr_complete";
  Runtime::get().fabric().prefetch_reply_slot();
  if (const int error = injected_error(handle->qp_base.context, call)) return error;
  Qp& qp = *QpHandle::of(handle).qp;
  const SendBatch& batch = batch_of(handle);
  const PostGuard guard(qp);
  if (guard.is_nested()) return interrupted(call);
  try {
    const std::uint32_t count = batch.count;
    qp.check_can_send();
    for (std::uint32_t index = 0; index < count; ++index) {
      if (!qp.check_send(batch.memory.at<WorkRequest>(index + 1), index))
        return report_full_send_queue(call, qp.attributes().cap.max_send_wr);
    }
    for (std::uint32_t index = 0; index < count; ++index)
      qp.enqueue_send(batch.memory.at<WorkRequest>(index + 1));
    qp.start_sending();
    return 0;
  } catch (...) {
    return record_current_failure(call);
  }
}

int complete_batch(ibv_qp_ex* qp) {
  const SendBatch& batch = batch_of(qp);
  int error = batch.error;
  if (error == 0 && batch.count != 0) error = post_all_or_none(qp);
  end_batch(qp);
  return error;
}

int complete_batch_strictly(ibv_qp_ex* handle) {
  const SendBatch& batch = batch_of(handle);
  const Qp& qp = *QpHandle::of(handle).qp;
  for (std::uint32_t index = 1; batch.error == 0 && index <= batch.count; ++index) {
    // Even a setter of no SGEs gives them a place.
    const auto& request = batch.memory.at<WorkRequest>(index);
    if (request.entries.data() != nullptr || request.info().list == rules::Opcode::List::none) continue;
    if (const LockGuard guard; !guard.is_nested())
      strict::report_request(strict::Rule::batch_without_data, qp, request,
                             "a request of a batch has had no call that sets its data");
  }
  const int error = complete_batch(handle);
  if (error == ENOMEM) check_full_queue(qp, true);
  return error;
}

/// True if a read or an atomic that comes before the latest request of the batch will write to `data`.
bool will_batch_fill(const SendBatch& batch, const ibv_data_buf& data) noexcept {
  const auto start = reinterpret_cast<std::uintptr_t>(data.addr);
  const auto overlaps = [&](const ibv_sge& entry) {
    return std::max<std::uint64_t>(start, entry.addr) <
           std::min(start + data.length, entry.addr + entry.length);
  };
  for (std::uint32_t index = 1; index < batch.count; ++index) {
    const auto& earlier = batch.memory.at<WorkRequest>(index);
    if (earlier.info().has_response() && std::ranges::any_of(earlier.entries, overlaps)) return true;
  }
  return false;
}

void set_inline_strictly(ibv_qp_ex* handle, std::size_t count, const ibv_data_buf* buffers) {
  Staged staged(handle);
  staged.set_inline({buffers, count});
  const SendBatch& batch = batch_of(handle);
  const Qp& qp = *QpHandle::of(handle).qp;
  const LockGuard guard;
  if (batch.error != 0 || guard.is_nested()) return;
  for (const ibv_data_buf& data : std::span(buffers, count)) {
    strict::check_inline_data(qp, staged.request, data);
    if (will_batch_fill(batch, data))
      strict::report_request(
          strict::Rule::missing_fence, qp, staged.request,
          "the inline data overlaps the local bytes of an earlier read or atomic of the batch");
  }
}

template <ibv_wr_opcode opcode>
void add_rdma(ibv_qp_ex* qp, std::uint32_t key, std::uint64_t address) {
  Staged::add<opcode>(qp).aim(key, address);
}

// The key to invalidate shares its place with the immediate data.
template <ibv_wr_opcode opcode>
void add_with_word(ibv_qp_ex* qp, std::uint32_t word) {
  Staged::add<opcode>(qp).request.immediate = word;
}

void offer_operations(QpHandle& table) {
  using std::uint32_t, std::uint64_t;
  table.wr_send = [](ibv_qp_ex* qp) { Staged::add<IBV_WR_SEND>(qp); };
  table.wr_send_imm = add_with_word<IBV_WR_SEND_WITH_IMM>;
  table.wr_send_inv = add_with_word<IBV_WR_SEND_WITH_INV>;
  table.wr_local_inv = add_with_word<IBV_WR_LOCAL_INV>;
  table.wr_rdma_read = add_rdma<IBV_WR_RDMA_READ>;
  table.wr_rdma_write = add_rdma<IBV_WR_RDMA_WRITE>;
  table.wr_rdma_write_imm = [](ibv_qp_ex* qp, uint32_t key, uint64_t address, __be32 immediate) {
    Staged::add<IBV_WR_RDMA_WRITE_WITH_IMM>(qp).aim(key, address).immediate = immediate;
  };
  table.wr_atomic_write = [](ibv_qp_ex* qp, uint32_t key, uint64_t address, const void* word) {
    add_rdma<IBV_WR_ATOMIC_WRITE>(qp, key, address);
    const ibv_data_buf buffer{const_cast<void*>(word), sizeof(uint64_t)};
    Staged(qp).set_inline({&buffer, 1});
  };
  table.wr_atomic_cmp_swp = [](ibv_qp_ex* qp, uint32_t key, uint64_t address, uint64_t compare,
                               uint64_t swap) {
    Staged::add<IBV_WR_ATOMIC_CMP_AND_SWP>(qp).aim(key, address).operands = {compare, swap};
  };
  table.wr_atomic_fetch_add = [](ibv_qp_ex* qp, uint32_t key, uint64_t address, uint64_t addend) {
    Staged::add<IBV_WR_ATOMIC_FETCH_AND_ADD>(qp).aim(key, address).operands = {addend, 0};
  };
  const newer::FlushBuilder flush = [](ibv_qp_ex* qp, uint32_t key, uint64_t address, std::size_t length,
                                       std::uint8_t placement, std::uint8_t selectivity) {
    Staged::add<newer::IBV_WR_FLUSH>(qp).aim(key, address).operands = {
        length, uint64_t{selectivity} << 4 | (placement & 0xfU)};
  };
  std::memcpy(reinterpret_cast<std::byte*>(static_cast<ibv_qp_ex*>(&table)) + newer::wr_flush_offset,
              static_cast<const void*>(&flush), sizeof flush);
  table.wr_bind_mw = [](ibv_qp_ex* qp, ibv_mw* window, uint32_t key, const ibv_mw_bind_info* info) {
    Staged::add<IBV_WR_BIND_MW>(qp).set_bind(window, key, *info);
  };
  table.wr_send_tso = [](ibv_qp_ex* qp, void* header, std::uint16_t size, std::uint16_t mss) {
    Staged::add<IBV_WR_TSO>(qp).set_tso(header, size, mss);
  };
}

void offer_setters(ibv_qp_ex& table) {
  using std::size_t, std::uint32_t;
  table.wr_set_ud_addr = [](ibv_qp_ex* qp, ibv_ah* address, uint32_t qp_number, uint32_t key) {
    WorkRequest& request = Staged(qp).aim(key, 0);
    request.address = address != nullptr ? &static_cast<const AhHandle*>(address)->address : nullptr;
    request.remote_number = qp_number;
  };
  table.wr_set_xrc_srqn = [](ibv_qp_ex* qp, uint32_t number) { Staged(qp).request.remote_number = number; };
  table.wr_set_sge = [](ibv_qp_ex* qp, uint32_t key, std::uint64_t address, uint32_t length) {
    const ibv_sge entry{address, length, key};
    Staged(qp).set_entries({&entry, 1});
  };
  table.wr_set_sge_list = [](ibv_qp_ex* qp, size_t count, const ibv_sge* entries) {
    Staged(qp).set_entries({entries, count});
  };
  table.wr_set_inline_data = [](ibv_qp_ex* qp, void* address, size_t length) {
    const ibv_data_buf buffer{address, length};
    Staged(qp).set_inline({&buffer, 1});
  };
  table.wr_set_inline_data_list = [](ibv_qp_ex* qp, size_t count, const ibv_data_buf* buffers) {
    Staged(qp).set_inline({buffers, count});
  };
}

}  // namespace

std::unique_ptr<SendBatch> make_send_batch(const Allocator& allocator, const QpOptions& granted,
                                           std::uint64_t operations) {
  std::uint64_t supported = 0;
  for (const rules::Opcode& opcode : rules::opcodes) {
    if (opcode.is_for(granted.type)) supported |= opcode.send_ops_flag;
  }
  refuse_unknown(operations, supported, "on this type of QP the send_ops_flags");
  auto batch = std::make_unique<SendBatch>();
  batch->operations = operations;
  // Entry 0 is the spare one.
  batch->memory = {allocator, QueueKind::send, granted.capacity.max_send_wr + 1,
                   Staged::size(granted.capacity, granted.max_tso_header.value_or(0))};
  return batch;
}

void offer_send_batch(QpHandle& qp) {
  qp.wr_start = start_batch;
  qp.wr_complete = strict::is_in_force() ? complete_batch_strictly : complete_batch;
  qp.wr_abort = end_batch;
  offer_operations(qp);
  offer_setters(qp);
  if (!strict::is_in_force()) return;
  qp.wr_set_inline_data_list = set_inline_strictly;
  qp.wr_set_inline_data = [](ibv_qp_ex* handle, void* address, std::size_t length) {
    const ibv_data_buf buffer{address, length};
    set_inline_strictly(handle, 1, &buffer);
  };
}

}  // namespace verbsmith::soft
