// Of pyverbs.providers.mlx5: queue entries that a program builds or reads itself.
#include "mlx5/entries.hpp"

#include <endian.h>
#include <infiniband/mlx5dv.h>

#include <algorithm>

#include "framework/function.hpp"

namespace verbsmith::python {
namespace {

using std::uint32_t;
using std::uint64_t;
using std::uint8_t;

template <typename Word>
Word swap_with_big_endian(Word word) {
  return static_cast<Word>(sizeof word == 4 ? be32toh(word) : be64toh(word));
}

// A macro, since a packed member has no pointer to it.
#define VERBSMITH_BIG_ENDIAN(Class, Segment, member)                                       \
  def_property(                                                                            \
      Class "." #member, [](Segment& self) { return swap_with_big_endian(+self.member); }, \
      [](Segment& self, decltype(Segment::member) value) { self.member = swap_with_big_endian(value); })

/// Both a constructor and a method, and each definition needs a lambda of its own.
template <int instance>
void def_control_setter(const char* name) {
  def(name, [](mlx5_wqe_ctrl_seg& self, uint64_t index, uint8_t opcode, uint8_t modifier, uint32_t qp_num,
               uint8_t flags, uint8_t segments, uint8_t signature, uint32_t immediate) {
    if (qp_num > 0xffffff) raise(PyExc_OverflowError, "WqeCtrlSeg: qp_num must fit 24 bits");
    mlx5dv_set_ctrl_seg(&self, index & UINT16_MAX, opcode, modifier, qp_num, flags, segments, signature,
                        immediate);
  });
}

template <int instance>
void def_data_setter(const char* name) {
  def(name, [](mlx5_wqe_data_seg& self, uint32_t length, uint32_t lkey, uint64_t address) {
    mlx5dv_set_data_seg(&self, length, lkey, address);
  });
}

void bind_segments() {
  def_control_setter<0>("WqeCtrlSeg.__init__");
  def_control_setter<1>("WqeCtrlSeg.set_ctrl_seg");
  VERBSMITH_BIG_ENDIAN("WqeCtrlSeg", mlx5_wqe_ctrl_seg, opmod_idx_opcode);
  VERBSMITH_BIG_ENDIAN("WqeCtrlSeg", mlx5_wqe_ctrl_seg, qpn_ds);
  VERBSMITH_BIG_ENDIAN("WqeCtrlSeg", mlx5_wqe_ctrl_seg, imm);
  def_property("WqeCtrlSeg.addr",
               [](mlx5_wqe_ctrl_seg& self) { return reinterpret_cast<std::uintptr_t>(&self); });

  def_data_setter<0>("WqeDataSeg.__init__");
  def_data_setter<1>("WqeDataSeg.set_data_seg");
  VERBSMITH_BIG_ENDIAN("WqeDataSeg", mlx5_wqe_data_seg, byte_count);
  VERBSMITH_BIG_ENDIAN("WqeDataSeg", mlx5_wqe_data_seg, lkey);
  VERBSMITH_BIG_ENDIAN("WqeDataSeg", mlx5_wqe_data_seg, addr);
}
#undef VERBSMITH_BIG_ENDIAN

void append_segment(std::vector<std::byte>& entry, nb::handle segment) {
  static const Parameter parameter{"Wqe: ", "a segment", "a WqeSeg or bytes"};
  const auto append = [&](Bytes bytes) { entry.insert(entry.end(), bytes.begin(), bytes.end()); };
  if (PyObject_TypeCheck(segment.ptr(), struct_type)) {
    const Struct& given = to_struct(segment.ptr(), parameter, nullptr);
    if (given.layout != &layout_of<mlx5_wqe_ctrl_seg>() && given.layout != &layout_of<mlx5_wqe_data_seg>())
      parameter.refuse(segment.ptr());
    return append({given.data, given.size});
  }
  if (PyUnicode_Check(segment.ptr())) parameter.refuse(segment.ptr());
  const bool converts = PyObject_CheckBuffer(segment.ptr()) == 0 && nb::hasattr(segment, "__bytes__");
  const nb::object bytes = converts ? checked(PyObject_Bytes(segment.ptr())) : nb::borrow(segment);
  append(Argument<Bytes>(bytes.ptr(), parameter).get());
}

void bind_work_entry() {
  def("Wqe.__init__", [](Resource& self, nb::handle segments, std::uintptr_t address) {
    HandMadeEntry entry;
    entry.own.reserve(MLX5_SEND_WQE_BB);
    for (const nb::handle segment : segments) append_segment(entry.own, segment);
    if (address != 0) {
      entry.placed = mapped_at(address, entry.own.size());
      entry.placed.check(Access::local_write);
    }
    const HandMadeEntry& held = hold(self, std::move(entry));
    if (address != 0) std::ranges::copy(held.own, held.placed.bytes.begin());
  });
  def_property("Wqe.address",
               [](HandMadeEntry& self) { return reinterpret_cast<std::uintptr_t>(self.bytes().data()); });
  def("Wqe._bytes_", [](HandMadeEntry& self) { return self.bytes(); });
}

struct CompletionEntry {
  HostMemory memory;

  [[nodiscard]] mlx5_cqe64* native() const { return reinterpret_cast<mlx5_cqe64*>(memory.bytes.data()); }
};

void bind_completion_entry() {
  using Entry = Brief<CompletionEntry>;
  def("Mlx5Cqe64.__init__", [](Resource& self, std::uintptr_t address) {
    if (address == 0 || address % alignof(mlx5_cqe64) != 0)
      throw std::invalid_argument("The address of a completion entry is 0, or is not aligned to 8 bytes");
    hold(self, CompletionEntry{mapped_at(address, sizeof(mlx5_cqe64))});
  });
  def("Mlx5Cqe64.is_empty", [](Entry self) {
    return std::ranges::all_of(self->memory.bytes, [](std::byte byte) { return byte == std::byte{0}; });
  });
  def("Mlx5Cqe64._bytes_", [](Entry self) { return Bytes(self->memory.bytes); });
  def_property(
      "Mlx5Cqe64.owner", [](Entry self) { return mlx5dv_get_cqe_owner(self->native()); },
      [](Entry self, uint8_t owner) {
        self->memory.check(Access::local_write);
        mlx5dv_set_cqe_owner(self->native(), owner);
      });
  def_property("Mlx5Cqe64.opcode", [](Entry self) { return mlx5dv_get_cqe_opcode(self->native()); });
  def_property("Mlx5Cqe64.se", [](Entry self) { return mlx5dv_get_cqe_se(self->native()); });
  def_property("Mlx5Cqe64.format", [](Entry self) { return mlx5dv_get_cqe_format(self->native()); });
  def_property("Mlx5Cqe64.imm_inval_pkey",
               [](Entry self) { return be32toh(self->native()->imm_inval_pkey); });
  def_property("Mlx5Cqe64.wqe_id", [](Entry self) { return be16toh(self->native()->wqe_id); });
  def_property("Mlx5Cqe64.byte_cnt", [](Entry self) { return be32toh(self->native()->byte_cnt); });
  def_property("Mlx5Cqe64.timestamp", [](Entry self) { return be64toh(self->native()->timestamp); });
  def_property("Mlx5Cqe64.wqe_counter", [](Entry self) { return be16toh(self->native()->wqe_counter); });
}

const Binder mlx5_entries_binder([] {
  bind_segments();
  bind_work_entry();
  bind_completion_entry();
});

}  // namespace
}  // namespace verbsmith::python
