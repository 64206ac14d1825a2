// pyverbs.wr, and OpsWr of pyverbs.srq.
#include "request.hpp"

#include <algorithm>
#include <cstring>

#include "framework/function.hpp"
#include "live_memory.hpp"
#include "verbsmith/address_handle.hpp"
#include "verbsmith/memory_window.hpp"

namespace verbsmith::python {

PyTypeObject* request_type = nullptr;

namespace {

const ibv_sge& to_entry(PyObject* object) {
  static const Parameter item{"", "An item of a scatter list", "an SGE"};
  return Argument<ibv_sge&>(object, item).get();
}

int traverse(PyObject* self, visitproc visit, void* arg) {
  Py_VISIT(Py_TYPE(self));
  for (PyObject* reference : reinterpret_cast<Request*>(self)->references) Py_VISIT(reference);
  return 0;
}

int clear(PyObject* self) {
  for (PyObject*& reference : reinterpret_cast<Request*>(self)->references) Py_CLEAR(reference);
  return 0;
}

void deallocate(PyObject* self) {
  PyObject_GC_UnTrack(self);
  clear(self);
  PyMem_Free(reinterpret_cast<Request*>(self)->many_entries);
  deallocate_struct(self);
}

void store_entries(Request& self, std::span<const ibv_sge> entries) {
  ibv_sge* many = nullptr;
  if (entries.size() > self.few_entries.size()) {
    many = static_cast<ibv_sge*>(PyMem_Malloc(entries.size_bytes()));
    if (!many) throw std::bad_alloc();
  }
  std::ranges::copy(entries, many ? many : self.few_entries.data());
  PyMem_Free(std::exchange(self.many_entries, many));
  self.entry_count = static_cast<int>(entries.size());
}

void check_count(const Request& request, int count) {
  if (count < 0 || count > request.entry_count) [[unlikely]] {
    throw std::invalid_argument("num_sge is " + std::to_string(count) + ", but the request has " +
                                std::to_string(request.entry_count) + " SGEs");
  }
}

/// Stores the scatter list, and returns num_sge: the whole list if `count` is 0.
int fill_entries(Request& self, nb::handle list, int count) {
  self.set_entries(list);
  check_count(self, count);
  return count == 0 ? self.entry_count : count;
}

template <typename Native>
void set_successor(RequestOf<Native>& self, RequestOf<Native>* successor) {
  self.refer(Request::next, successor ? successor->python() : nullptr);
}

/// The C struct of a resource that the request cannot do without.
template <typename Native>
Native* needed(Request& request, Request::Reference which, const char* fault) {
  auto* object = reinterpret_cast<Object*>(request.references[which]);
  if (!object) throw std::invalid_argument(fault);
  if (object->size == 0) raise_closed(object->python());
  return reinterpret_cast<Native*>(object->data);
}

template <typename Native, typename Prepare>
void link_each(RequestOf<Native>& first, Prepare prepare) {
  const Request* marker = nullptr;  // Brent's way of finding a cycle
  std::size_t position = 0;
  for (auto* request = &first; request; request = request->successor()) {
    if (request == marker) throw std::invalid_argument("The chain of requests leads back into itself");
    if (++position; (position & (position - 1)) == 0) marker = request;
    if (request->size == 0) raise_closed(request->python());
    prepare(*request, request->native());
    request->native().next = request->successor() ? &request->successor()->native() : nullptr;
  }
}

void construct_send(SendRequest& self, std::uint64_t id, std::uint32_t opcode, int count,
                    nb::handle immediate, nb::handle list, nb::handle flags, nb::handle successor) {
  static const Parameter immediate_parameter{"SendWR(): ", "imm_data", "int"};
  static const Parameter flags_parameter{"SendWR(): ", "send_flags", "int"};
  static const Parameter successor_parameter{"SendWR(): ", "next_wr", "SendWR | None"};
  ibv_send_wr& request = self.native();
  request = {.wr_id = id, .opcode = ibv_wr_opcode(opcode)};
  if (immediate.is_none() || PyList_Check(immediate.ptr()) || PyTuple_Check(immediate.ptr())) {
    // Before rdma-core 31 there was no imm_data, and the later parameters came one place earlier.
    if (!list.is_none()) {
      if (!PyLong_Check(flags.ptr())) successor = flags;
      flags = list;
    }
    list = immediate;
  } else {
    request.imm_data = Argument<std::uint32_t>(immediate.ptr(), immediate_parameter).get();
  }
  request.send_flags = Argument<std::uint32_t>(flags.ptr(), flags_parameter).get();
  request.num_sge = fill_entries(self, list, count);
  set_successor(self, Argument<SendRequest*>(successor.ptr(), successor_parameter).get());
}

template <typename Native>
void def_chain(const char* name) {
  def_property(
      name,
      [](RequestOf<Native>& self) {
        return nb::handle(self.successor() ? self.successor()->python() : Py_None);
      },
      [](RequestOf<Native>& self, RequestOf<Native>* successor) { set_successor(self, successor); });
}

template <typename Native>
void def_entries(const char* name) {
  def_property(
      name,
      [](RequestOf<Native>& self) { return std::vector(self.entries(), self.entries() + self.entry_count); },
      [](RequestOf<Native>& self, nb::handle list) { self.native().num_sge = fill_entries(self, list, 0); });
}

void bind_send() {
  def("SendWR.__init__", [](SendRequest& self, std::uint64_t id, std::uint32_t opcode, int count,
                            nb::handle immediate, nb::handle list, nb::handle flags, nb::handle successor) {
    self.refer(Request::route, nullptr);
    self.refer(Request::header, nullptr);
    construct_send(self, id, opcode, count, immediate, list, flags, successor);
  });
  def_chain<ibv_send_wr>("SendWR.next_wr");
  def_entries<ibv_send_wr>("SendWR.sg_list");

  // The addresses share a union, and so do the window and the header: each setter drops what it overwrites.
  def("SendWR.set_wr_ud", [](SendRequest& self, nb::handle route, std::uint32_t qp_num, std::uint32_t qkey) {
    static const Parameter parameter{"SendWR.set_wr_ud(): ", "ah", "AH"};
    self.native().wr.ud = {Argument<AddressHandle&>(route.ptr(), parameter).get().native(), qp_num, qkey};
    self.refer(Request::route, route);
  });
  def("SendWR.set_wr_rdma", [](SendRequest& self, std::uint32_t rkey, std::uint64_t address) {
    self.native().wr.rdma = {address, rkey};
    self.refer(Request::route, nullptr);
  });
  def("SendWR.set_wr_atomic", [](SendRequest& self, std::uint32_t rkey, std::uint64_t address,
                                 std::uint64_t operand, std::uint64_t swap) {
    self.native().wr.atomic = {address, operand, swap, rkey};
    self.refer(Request::route, nullptr);
  });
  def("SendWR.set_qp_type_xrc",
      [](ibv_send_wr& self, std::uint32_t number) { self.qp_type.xrc.remote_srqn = number; });
  def("SendWR._set_binding_", [](SendRequest& self, nb::handle window, ibv_mw_bind_info& binding,
                                 nb::handle region) {
    const std::uint32_t rkey = Argument<MemoryWindow&>(window.ptr(), {"SendWR: ", "mw", "MW"}).get().rkey();
    const Argument<MemoryRegion&> is_open(region.ptr(), {"MWBindInfo: ", "mr", "MR"});
    self.native().bind_mw = {nullptr, ibv_inc_rkey(rkey), binding};
    self.refer(Request::header, nullptr);
    self.refer(Request::window, window);
    self.refer(Request::region, region);
  });
  def("SendWR._set_header_", [](SendRequest& self, Bytes header, std::uint16_t mss) {
    const nb::bytes copy(header.data(), header.size());
    self.native().tso.mss = mss;
    self.refer(Request::window, nullptr);
    self.refer(Request::header, copy);
  });
  def("_capsule_of", [](Bytes header) {
    auto* copy = new std::byte[header.size()];
    std::ranges::copy(header, copy);
    return nb::capsule(copy, [](void* bytes) noexcept { delete[] static_cast<std::byte*>(bytes); });
  });
}

void bind_others() {
  def("SGE.__init__", [](ibv_sge& self, std::uint64_t address, std::uint32_t length, std::uint32_t lkey) {
    self = {address, length, lkey};
  });
  def("SGE.read", [](ibv_sge& self, std::uint32_t length, std::uint32_t offset) {
    if (std::uint64_t{offset} + length > self.length) {
      throw std::out_of_range(std::to_string(length) + " bytes at offset " + std::to_string(offset) +
                              " do not lie within the SGE's " + std::to_string(self.length) + " bytes");
    }
    check_readable({self.addr + offset, length, self.lkey});
    return Bytes(reinterpret_cast<const std::byte*>(self.addr + offset), length);
  });

  def("RecvWR.__init__",
      [](RecvRequest& self, std::uint64_t id, int count, nb::handle list, RecvRequest* successor) {
        self.native() = {.wr_id = id, .num_sge = fill_entries(self, list, count)};
        set_successor(self, successor);
      });
  def_chain<ibv_recv_wr>("RecvWR.next_wr");
  def_entries<ibv_recv_wr>("RecvWR.sg_list");

  def("OpsWr._set_entries_", [](TagRequest& self, nb::handle list, int count) {
    self.native().tm.add.num_sge = fill_entries(self, list, count);
  });
  def_chain<ibv_ops_wr>("OpsWr.next_wr");
}

const Binder request_binder([](nb::module_& module) {
  request_type = add_type(module, "pyverbs._native.Request", struct_type, sizeof(Request),
                          {{Py_tp_traverse, reinterpret_cast<void*>(traverse)},
                           {Py_tp_clear, reinterpret_cast<void*>(clear)},
                           {Py_tp_dealloc, reinterpret_cast<void*>(deallocate)}},
                          Py_TPFLAGS_HAVE_GC);
  bind_send();
  bind_others();
});

}  // namespace

std::vector<ibv_sge> to_entries(nb::handle list) {
  if (list.is_none()) return {};
  if (PyObject_TypeCheck(list.ptr(), struct_type)) return {to_entry(list.ptr())};
  std::vector<ibv_sge> entries;
  for (const nb::handle item : list) entries.push_back(to_entry(item.ptr()));
  return entries;
}

void Request::set_entries(nb::handle list) {
  if (PyList_CheckExact(list.ptr()) && PyList_GET_SIZE(list.ptr()) == 1) [[likely]] {
    store_entries(*this, {&to_entry(PyList_GET_ITEM(list.ptr(), 0)), 1});
  } else {
    store_entries(*this, to_entries(list));
  }
}

void Request::refer(Reference which, nb::handle object) {
  Py_XDECREF(std::exchange(references[which], object.is_none() ? nullptr : Py_XNewRef(object.ptr())));
}

void Request::assign(Request& other) {
  if (&other == this) return;
  const nb::object keep = nb::borrow(other.python());  // it may be one of this request's successors
  std::memcpy(data, other.data, layout->size);
  store_entries(*this, {other.entries(), static_cast<std::size_t>(other.entry_count)});
  for (const Reference which : {route, window, region, header}) refer(which, other.references[which]);
  refer(next, nullptr);
}

void link(SendRequest& first, bool is_datagram) {
  link_each(first, [&](Request& request, ibv_send_wr& native) {
    check_count(request, native.num_sge);
    native.sg_list = request.entries();
    if (native.send_flags & IBV_SEND_INLINE) std::for_each_n(native.sg_list, native.num_sge, check_readable);
    if (is_datagram || request.references[Request::route]) {
      native.wr.ud.ah =
          needed<ibv_ah>(request, Request::route, "A datagram needs a destination: call set_wr_ud");
    }
    if (native.opcode == IBV_WR_BIND_MW) {
      const char* fault = "IBV_WR_BIND_MW needs a window: call set_bind_wr";
      native.bind_mw.mw = needed<ibv_mw>(request, Request::window, fault);
      native.bind_mw.bind_info.mr = needed<ibv_mr>(request, Request::region, fault);
    } else if (native.opcode == IBV_WR_TSO) {
      PyObject* header = request.references[Request::header];
      if (!header) throw std::invalid_argument("IBV_WR_TSO needs a header: call set_tso");
      native.tso.hdr = PyBytes_AS_STRING(header);
      native.tso.hdr_sz = static_cast<std::uint16_t>(PyBytes_GET_SIZE(header));
    }
  });
}

void link(RecvRequest& first) {
  link_each(first, [](Request& request, ibv_recv_wr& native) {
    check_count(request, native.num_sge);
    native.sg_list = request.entries();
  });
}

void link(TagRequest& first) {
  link_each(first, [](Request& request, ibv_ops_wr& native) { native.tm.add.sg_list = request.entries(); });
}

}  // namespace verbsmith::python
