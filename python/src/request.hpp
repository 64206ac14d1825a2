// SendWR, RecvWR and OpsWr: work requests that own their scatter list and keep their chain alive.
#pragma once

#include <infiniband/verbs.h>

#include <vector>

#include "framework/convert.hpp"
#include "verbsmith/error.hpp"

namespace verbsmith::python {

/// The pointers in its C struct are only good during a post: `link` sets them from the objects held here.
struct Request : Struct {
  enum Reference : std::uint8_t { next, route, window, region, header, reference_count };

  std::array<PyObject*, reference_count> references;
  std::array<ibv_sge, 2> few_entries;
  ibv_sge* many_entries;
  int entry_count;

  ibv_sge* entries() { return many_entries ? many_entries : few_entries.data(); }
  void set_entries(nb::handle list);
  /// Null or None drops the reference.
  void refer(Reference which, nb::handle object);
  /// Makes this a copy of one request, without its successors.
  void assign(Request& other);
};

extern PyTypeObject* request_type;

/// A parameter that is a request whose C struct is a `Native`.
template <typename Native>
struct RequestOf : Request {
  Native& native() { return *reinterpret_cast<Native*>(data); }
  RequestOf* successor() { return reinterpret_cast<RequestOf*>(references[next]); }
};

template <typename Native>
class Argument<RequestOf<Native>&> {
 public:
  Argument(PyObject* object, const Parameter& parameter)
      : request_(static_cast<RequestOf<Native>&>(to_struct(object, parameter, &layout_of<Native>()))) {}
  RequestOf<Native>& get() { return request_; }

 private:
  RequestOf<Native>& request_;
};

using SendRequest = RequestOf<ibv_send_wr>;
using RecvRequest = RequestOf<ibv_recv_wr>;
using TagRequest = RequestOf<ibv_ops_wr>;

/// From None, an SGE or an iterable of them.
std::vector<ibv_sge> to_entries(nb::handle list);

/// Checks each request of a chain, and sets its pointers. Only a datagram needs an address handle.
void link(SendRequest& first, bool is_datagram);
void link(RecvRequest& first);
void link(TagRequest& first);

/// Posts a linked chain. A request that the device refuses is copied to `refused`.
template <typename Queue, typename Native>
void post_chain(const Queue& queue, RequestOf<Native>& first, RequestOf<Native>* refused) {
  try {
    queue.post(first.native());
  } catch (const PostError& error) {
    auto* request = &first;
    for (std::size_t skipped = 0; request && skipped < error.position(); ++skipped)
      request = request->successor();
    if (refused && request) refused->assign(*request);
    throw;
  }
}

}  // namespace verbsmith::python
