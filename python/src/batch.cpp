// The wr_* calls of QPEx.
#include <endian.h>

#include "framework/function.hpp"
#include "live_memory.hpp"
#include "queue_pair.hpp"
#include "request.hpp"

namespace verbsmith::python {
namespace {

using std::uint32_t;
using std::uint64_t;

/// `length` bytes that a program gives by their address, or as a buffer.
class Data {
 public:
  Data(nb::handle source, uint32_t length) {
    static const Parameter parameter{"", "The data", "an address or a buffer"};
    if (PyIndex_Check(source.ptr()) && !PySequence_Check(source.ptr())) {  // numpy's integers are buffers too
      const std::uintptr_t address = Argument<std::uintptr_t>(source.ptr(), parameter).get();
      check_readable({address, length});
      bytes_ = {reinterpret_cast<const std::byte*>(address), length};
    } else {
      bytes_ = buffer_.emplace(source.ptr(), parameter).get();
      if (bytes_.size() < length) throw std::invalid_argument("The data is shorter than its length");
      bytes_ = bytes_.first(length);
    }
  }
  [[nodiscard]] Bytes bytes() const { return bytes_; }

 private:
  std::optional<Argument<Bytes>> buffer_;
  Bytes bytes_;
};

template <typename Item>
std::span<const Item> first(std::size_t count, const std::vector<Item>& items) {
  if (count > items.size()) {
    throw std::invalid_argument("The count is " + std::to_string(count) + ", but the list has " +
                                std::to_string(items.size()) + " items");
  }
  return {items.data(), count};
}

void bind_batch() {
  def("QPEx.wr_start", [](Pair& self) { self.builder().start(); });
  def("QPEx.wr_complete", [](Pair& self) {
    const std::vector<AnyHandle> used = std::exchange(self.used, {});
    self.builder().complete();
  });
  def("QPEx.wr_abort", [](Pair& self) {
    self.builder().abort();
    self.used.clear();
  });
}

void bind_builders() {
  def("QPEx.wr_send", [](Pair& self) { self.builder().send(); });
  def("QPEx.wr_send_imm",
      [](Pair& self, uint32_t immediate) { self.builder().send_with_immediate(htobe32(immediate)); });
  def("QPEx.wr_send_inv", [](Pair& self, uint32_t rkey) { self.builder().send_with_invalidate(rkey); });
  def("QPEx.wr_send_tso", [](Pair& self, nb::handle header, std::uint16_t size, std::uint16_t mss) {
    self.builder().send_tso({Data(header, size).bytes(), mss});
  });
  def("QPEx.wr_rdma_read",
      [](Pair& self, uint32_t rkey, uint64_t address) { self.builder().read(rkey, address); });
  def("QPEx.wr_rdma_write",
      [](Pair& self, uint32_t rkey, uint64_t address) { self.builder().write(rkey, address); });
  def("QPEx.wr_rdma_write_imm", [](Pair& self, uint32_t rkey, uint64_t address, uint32_t immediate) {
    self.builder().write_with_immediate(rkey, address, htobe32(immediate));
  });
  def("QPEx.wr_atomic_cmp_swp",
      [](Pair& self, uint32_t rkey, uint64_t address, uint64_t expected, uint64_t desired) {
        self.builder().compare_swap(rkey, address, expected, desired);
      });
  def("QPEx.wr_atomic_fetch_add", [](Pair& self, uint32_t rkey, uint64_t address, uint64_t addend) {
    self.builder().fetch_add(rkey, address, addend);
  });
  def("QPEx.wr_atomic_write", [](Pair& self, uint32_t rkey, uint64_t address, Bytes value) {
    if (value.size() != sizeof(uint64_t))
      throw std::invalid_argument("An atomic write takes exactly 8 bytes");
    self.builder().atomic_write(rkey, address, value.data());
  });
  def("QPEx.wr_flush",
      [](Pair& self, uint32_t rkey, uint64_t address, std::size_t length, std::uint8_t placement,
         std::uint8_t selectivity) { self.builder().flush(rkey, address, length, placement, selectivity); });
  def("QPEx.wr_local_inv", [](Pair& self, uint32_t rkey) { self.builder().invalidate(rkey); });
  def("QPEx._wr_bind_mw_",
      [](Pair& self, MemoryWindow& window, uint32_t rkey, ibv_mw_bind_info& given, MemoryRegion& region) {
        ibv_mw_bind_info binding = given;
        binding.mr = region.native();
        self.builder().bind(window, rkey, binding);
        window.keep_alive(region);
        self.used.push_back(window);
      });
}

void bind_setters() {
  def("QPEx.wr_set_ud_addr", [](Pair& self, AddressHandle& route, uint32_t qp_num, uint32_t qkey) {
    self.builder().set_destination(route.to(qp_num, qkey));
    self.keep_route(route);
  });
  def("QPEx.wr_set_xrc_srqn", [](Pair& self, uint32_t number) { self.builder().set_remote_srq(number); });
  def("QPEx.wr_set_sge", [](Pair& self, ibv_sge& entry) { self.builder().set_slices({&entry, 1}); });
  def("QPEx.wr_set_sge_list", [](Pair& self, std::size_t count, nb::handle list) {
    self.builder().set_slices(first(count, to_entries(list)));
  });
  def("QPEx.wr_set_inline_data", [](Pair& self, nb::handle source, uint32_t length) {
    const Data data(source, length);
    const ibv_data_buf buffer{const_cast<std::byte*>(data.bytes().data()), length};
    self.builder().set_inline_data({&buffer, 1});
  });
  def("QPEx.wr_set_inline_data_list", [](Pair& self, std::size_t count, nb::handle list) {
    static const Parameter parameter{"", "An item of buf_list", "a DataBuffer"};
    std::vector<ibv_data_buf> buffers;
    for (const nb::handle item : list) {
      const ibv_data_buf& buffer = buffers.emplace_back(Argument<ibv_data_buf&>(item.ptr(), parameter).get());
      if (buffer.length > UINT32_MAX) throw std::invalid_argument("A DataBuffer must be shorter than 4 GiB");
    }
    for (const ibv_data_buf& buffer : first(count, buffers))
      check_readable({reinterpret_cast<std::uintptr_t>(buffer.addr), static_cast<uint32_t>(buffer.length)});
    self.builder().set_inline_data(first(count, buffers));
  });
}

const Binder batch_binder([] {
  bind_batch();
  bind_builders();
  bind_setters();
});

}  // namespace
}  // namespace verbsmith::python
