// The posts and completions of a CMID.
#include "cm.hpp"
#include "framework/function.hpp"
#include "framework/threads.hpp"
#include "verbsmith/memory_region.hpp"

namespace verbsmith::python {
namespace {

using Length = std::optional<std::uint32_t>;

enum class Direction : bool { send, receive };

/// An open CMID that has a QP.
class Posting {
 public:
  explicit Posting(nb::handle self) : self_(self), endpoint_(self.ptr(), parameter()) {
    if (!endpoint_.get().pair)
      throw std::invalid_argument("The CMID has no QP: pass qp_init_attr, or call create_qp");
  }

  Endpoint* operator->() { return &endpoint_.get(); }

  /// Keeps what a request uses from being collected. Closing it still works.
  void keep(Direction direction, nb::handle used) {
    checked(PyObject_CallMethodOneArg(posted(direction).ptr(), names().append, used.ptr()));
  }

  ibv_wc complete(Direction direction, Timeout timeout) {
    Endpoint& endpoint = endpoint_.get();
    const bool sends = direction == Direction::send;
    const Endpoint::Queue& queue = sends ? endpoint.sends : endpoint.receives;
    // Devices hold the CQ's lock during a batch, so the poll would deadlock.
    if (queue.extended && queue.extended.in_batch())
      throw std::invalid_argument("A batch is open on the CMID's CQ: call end_poll first");
    std::optional<Completion> completion = queue.cq.poll_one();
    if (!completion) {
      completion = blocking({&endpoint}, timeout, [&](const Wait& wait) {
        return sends ? endpoint.wait_send(wait) : endpoint.wait_recv(wait);
      });
    }
    // Requests complete in order, so each completion proves that at least the oldest is over.
    if (const nb::object kept = posted(direction);
        queue.is_private && (sends || !endpoint.srq) && nb::len(kept) > 0) {
      checked(PyObject_CallMethodNoArgs(kept.ptr(), names().popleft));
    }
    return completion->native();
  }

 private:
  struct Names {
    PyObject* sends = PyUnicode_InternFromString("_sends_");
    PyObject* receives = PyUnicode_InternFromString("_receives_");
    PyObject* append = PyUnicode_InternFromString("append");
    PyObject* popleft = PyUnicode_InternFromString("popleft");
  };

  static const Names& names() {
    static const Names interned;
    return interned;
  }

  static const Parameter& parameter() {
    static const Parameter self{"", "self", "CMID"};
    return self;
  }

  nb::object posted(Direction direction) {
    return checked(
        PyObject_GetAttr(self_.ptr(), direction == Direction::send ? names().sends : names().receives));
  }

  nb::handle self_;
  Argument<Endpoint&> endpoint_;
};

Slice start_of(nb::handle mr, Length length) {
  static const Parameter parameter{"CMID: ", "mr", "MR"};
  Argument<MemoryRegion&> region(mr.ptr(), parameter);
  return length ? region.get().slice(0, *length) : region.get().slice();
}

/// Some releases of pyverbs spell "the whole MR" as 0.
Slice message_in(nb::handle mr, Length length) { return start_of(mr, length == 0U ? Length() : length); }

const Binder cm_data_path_binder([] {
  def("CMID.post_recv", [](nb::handle self, nb::handle mr, Length length) {
    Posting id(self);
    const Slice slice = message_in(mr, length);
    id->srq ? id->srq.post_recv(slice) : id->pair.post_recv(slice);
    id.keep(Direction::receive, mr);
  });
  def("CMID.post_send", [](nb::handle self, nb::handle mr, SendFlags flags, Length length) {
    Posting id(self);
    id->pair.post_send(message_in(mr, length), {.flags = flags});
    id.keep(Direction::send, mr);
  });
  def("CMID.post_ud_send", [](nb::handle self, nb::handle mr, nb::handle ah, std::uint32_t qp_num,
                              SendFlags flags, Length length) {
    static const Parameter parameter{"CMID: ", "ah", "AH"};
    Posting id(self);
    if (id->pair.type() != QpType::ud) throw std::invalid_argument("The CMID's QP is not a UD QP");
    Argument<AddressHandle&> route(ah.ptr(), parameter);
    id->pair.post_send_to(message_in(mr, length), route.get().to(qp_num, RDMA_UDP_QKEY), {.flags = flags});
    id.keep(Direction::send, nb::make_tuple(mr, ah));
  });
  def("CMID.post_read", [](nb::handle self, nb::handle mr, std::uint32_t length, std::uint64_t address,
                           std::uint32_t rkey, SendFlags flags) {
    Posting id(self);
    id->pair.post_read(start_of(mr, length), {address, length, rkey}, {.flags = flags});
    id.keep(Direction::send, mr);
  });
  def("CMID.post_write", [](nb::handle self, nb::handle mr, std::uint32_t length, std::uint64_t address,
                            std::uint32_t rkey, SendFlags flags) {
    Posting id(self);
    id->pair.post_write(start_of(mr, length), {address, length, rkey}, {.flags = flags});
    id.keep(Direction::send, mr);
  });
  def("CMID.get_send_comp",
      [](nb::handle self, Timeout timeout) { return Posting(self).complete(Direction::send, timeout); });
  def("CMID.get_recv_comp",
      [](nb::handle self, Timeout timeout) { return Posting(self).complete(Direction::receive, timeout); });
});

}  // namespace
}  // namespace verbsmith::python
