// The arguments of a Peer's calls, from Python's objects.
#pragma once

#include <list>
#include <vector>

#include "array_view.hpp"
#include "host_memory.hpp"
#include "verbsmith/cm/peer.hpp"

namespace verbsmith::python {

RemoteSlice to_slice(nb::handle remote);

/// Only bytes travel, so the other side would take an array in Fortran order for the transposed one.
HostMemory in_order(HostMemory memory);

/// Converts arguments, and keeps their memory in place for as long as it lives.
class Borrowed {
 public:
  ConstBuffer source(nb::handle memory);
  MutableBuffer target(nb::handle memory);
  Notice notice(nb::handle message) { return message.is_none() ? Notice() : source(message); }
  /// An array is used where it lies. Any other sequence is copied into one.
  verbsmith::Column column(nb::handle values, const char* name);
  std::vector<WritePair> write_pairs(nb::handle pairs);
  std::vector<ReadPair> read_pairs(nb::handle pairs);

 private:
  /// An MR comes with its region.
  std::pair<HostMemory, MemoryRegion> hold_memory(nb::handle memory);

  std::vector<std::shared_ptr<PyObject>> owners_;
  std::list<ArrayView> arrays_;
  std::list<std::vector<std::int64_t>> sequences_;
};

}  // namespace verbsmith::python
