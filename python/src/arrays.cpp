// Posting from arrays and polling into one, with no Python object for each request.
#include <algorithm>
#include <cstring>

#include "array_view.hpp"
#include "framework/function.hpp"
#include "live_memory.hpp"
#include "queue_pair.hpp"
#include "verbsmith/mlx5/direct.hpp"
#include "verbsmith/shared_receive_queue.hpp"

namespace verbsmith::python {
namespace {

/// One field of every row: an array of integers of any width and stride, or one integer for all.
class Column {
 public:
  Column(PyObject* object, const Parameter& parameter) : object_(object), parameter_(parameter) {
    if (PyLong_Check(object) || !PyObject_CheckBuffer(object)) return;
    const ArrayView& view = view_.emplace(object, PyBUF_RECORDS_RO);
    if (view->ndim == 0) {  // a scalar of numpy
      view_.reset();
      return;
    }
    const char code = view.integer_code();
    if (code == 0) {
      raise(PyExc_TypeError, parameter.subject() + " must be a one-dimensional array of native integers");
    }
    is_signed_ = code >= 'a';
  }

  /// Checks that this column agrees with those before it.
  void count_rows(std::optional<std::size_t>& rows) const {
    if (!view_) return;
    const auto size = static_cast<std::size_t>((*view_)->shape[0]);
    if (rows.value_or(size) != size) {
      raise(PyExc_ValueError, parameter_.subject() + " has " + std::to_string(size) +
                                  " rows, but the columns before it have " + std::to_string(*rows));
    }
    rows = size;
  }

  /// Stores the column in `rows`, in the member that `field` picks.
  template <typename Row, typename Pick>
  void fill(std::span<Row> rows, Pick field) const {
    using Value = std::remove_reference_t<decltype(field(rows[0]))>;
    if (!view_) {
      const Value value = Argument<Value>(object_, parameter_).get();
      if (value == Value{}) return;  // the rows begin as zeros
      for (Row& row : rows) field(row) = value;
      return;
    }
    switch ((*view_)->itemsize) {
      case 1: return copy<std::uint8_t>(rows, field);
      case 2: return copy<std::uint16_t>(rows, field);
      case 4: return copy<std::uint32_t>(rows, field);
      default: return copy<std::uint64_t>(rows, field);
    }
  }

 private:
  template <typename Item, typename Row, typename Pick>
  void copy(std::span<Row> rows, Pick field) const {
    using Value = std::remove_reference_t<decltype(field(rows[0]))>;
    constexpr std::uint64_t largest = ~std::uint64_t{0} >> (64 - 8 * sizeof(Value));
    const std::uint64_t limit =
        std::min<std::uint64_t>(largest, std::numeric_limits<Item>::max() >> is_signed_);
    const auto* items = static_cast<const std::byte*>((*view_)->buf);
    const Py_ssize_t stride = view_->stride();
    for (Py_ssize_t index = 0; index < std::ssize(rows); ++index) {
      Item item;
      std::memcpy(&item, items + index * stride, sizeof item);
      if (item > limit) refuse_row(index, largest);
      field(rows[index]) = static_cast<Value>(item);
    }
  }

  [[noreturn]] void refuse_row(Py_ssize_t index, std::uint64_t largest) const {
    raise(PyExc_OverflowError, parameter_.subject() + "[" + std::to_string(index) + "] must be from 0 to " +
                                   std::to_string(largest));
  }

  PyObject* object_;
  const Parameter& parameter_;
  std::optional<ArrayView> view_;
  bool is_signed_ = false;
};

}  // namespace

template <>
class Argument<const Column&> : Column {
 public:
  using Column::Column;
  const Column& get() { return *this; }
};

namespace {

using In = const Column&;

template <typename Native>
struct Row {
  Native request;
  ibv_sge entry;
};

/// A chain of requests with their memory and ids. The `others` only count towards the number of rows.
template <typename Native, typename... Others>
std::vector<Row<Native>> make_chain(In address, In length, In lkey, In id, const Others&... others) {
  std::optional<std::size_t> count;
  for (const Column* column : {&address, &length, &lkey, &id, &others...}) column->count_rows(count);
  std::vector<Row<Native>> chain(count.value_or(1));
  const std::span rows(chain);
  address.fill(rows, [](auto& row) -> auto& { return row.entry.addr; });
  length.fill(rows, [](auto& row) -> auto& { return row.entry.length; });
  lkey.fill(rows, [](auto& row) -> auto& { return row.entry.lkey; });
  id.fill(rows, [](auto& row) -> auto& { return row.request.wr_id; });
  for (Row<Native>& row : rows) {
    row.request.sg_list = &row.entry;
    row.request.num_sge = 1;
    if (&row != &rows.back()) row.request.next = &(&row + 1)->request;
  }
  return chain;
}

template <typename Queue>
std::size_t post_receives(const Queue& queue, In address, In length, In lkey, In id) {
  const auto chain = make_chain<ibv_recv_wr>(address, length, lkey, id);
  if (!chain.empty()) queue.post(chain.front().request);
  return chain.size();
}

void check_send(const Row<ibv_send_wr>& row) {
  if (row.request.opcode > IBV_WR_RDMA_READ) {
    throw std::invalid_argument("post_send_many takes sends, writes and reads, not the opcode " +
                                std::to_string(row.request.opcode));
  }
  if (row.request.send_flags & IBV_SEND_INLINE) check_readable(row.entry);
}

void post_to_targets(const QueuePair& initiator, std::span<Row<ibv_send_wr>> rows, const AddressHandle& route,
                     In number, In key, In stream) {
  std::vector<DcDestination> targets(rows.size(), {.route = route.native()});
  number.fill(std::span(targets), [](auto& row) -> auto& { return row.target; });
  key.fill(std::span(targets), [](auto& row) -> auto& { return row.key; });
  stream.fill(std::span(targets), [](auto& row) -> auto& { return row.stream; });
  mlx5::DirectQp(initiator).post_to(rows.front().request, targets);
}

std::size_t poll_into(const CompletionQueue& cq, nb::handle entries) {
  const ArrayView view(entries.ptr(), PyBUF_WRITABLE | PyBUF_C_CONTIGUOUS);
  const auto size = static_cast<std::size_t>(view->len);
  const bool items_fit = view->itemsize == sizeof(ibv_wc) || view->itemsize == 1;
  if (!items_fit || size % sizeof(ibv_wc) != 0 ||
      reinterpret_cast<std::uintptr_t>(view->buf) % alignof(ibv_wc) != 0) {
    raise(PyExc_TypeError, "CQ.poll_into(): entries must be an aligned array of WC_DTYPE");
  }
  const std::size_t wanted = std::min<std::size_t>(size / sizeof(ibv_wc), cq.capacity());
  return cq.poll(std::span(static_cast<ibv_wc*>(view->buf), wanted)).size();
}

const Binder arrays_binder([] {
  def("CQ.poll_into", [](CompletionQueue& self, nb::handle entries) { return poll_into(self, entries); });
  def("SRQ.post_recv_many", [](SharedReceiveQueue& self, In address, In length, In lkey, In id) {
    return post_receives(self, address, length, lkey, id);
  });
  def("QP.post_recv_many", [](Pair& self, In address, In length, In lkey, In id) {
    self.check_receives();
    return post_receives(self, address, length, lkey, id);
  });
  def("QP.post_send_many", [](Pair& self, In address, In length, In lkey, In id, In opcode, In flags,
                              In immediate, In remote_address, In rkey, AddressHandle* route, In qp_num,
                              In qkey, In srq_num, In dc_key, In dc_stream) {
    auto chain = make_chain<ibv_send_wr>(address, length, lkey, id, opcode, flags, immediate, remote_address,
                                         rkey, qp_num, qkey, srq_num, dc_key, dc_stream);
    const std::span rows(chain);
    opcode.fill(rows, [](auto& row) -> auto& { return row.request.opcode; });
    flags.fill(rows, [](auto& row) -> auto& { return row.request.send_flags; });
    immediate.fill(rows, [](auto& row) -> auto& { return row.request.imm_data; });
    srq_num.fill(rows, [](auto& row) -> auto& { return row.request.qp_type.xrc.remote_srqn; });
    if (self.sends_datagrams()) {
      if (!route) throw std::invalid_argument("A datagram needs a destination: pass ah");
      self.keep_route(*route);
      for (auto& row : rows) row.request.wr.ud.ah = route->native();
      qp_num.fill(rows, [](auto& row) -> auto& { return row.request.wr.ud.remote_qpn; });
      qkey.fill(rows, [](auto& row) -> auto& { return row.request.wr.ud.remote_qkey; });
    } else {
      remote_address.fill(rows, [](auto& row) -> auto& { return row.request.wr.rdma.remote_addr; });
      rkey.fill(rows, [](auto& row) -> auto& { return row.request.wr.rdma.rkey; });
    }
    std::ranges::for_each(rows, check_send);
    self.check_no_batch();
    if (rows.empty()) return rows.size();
    if (self.type() == QpType::driver && !self.sends_datagrams() && route != nullptr) {
      post_to_targets(self, rows, *route, qp_num, dc_key, dc_stream);
    } else {
      self.post(rows.front().request);
    }
    return rows.size();
  });
});

}  // namespace
}  // namespace verbsmith::python
